//! The flags by which client commands find a node and log in.

use anyhow::{Result, anyhow};
use clap::{ArgMatches, Args, Command, parser::ValueSource};
use runnel_client::{Client, ConnectOptions, ConnectSettings, Error, Reason};

#[derive(Args)]
pub(crate) struct Connection {
    #[command(flatten)]
    settings: ConnectSettings,
}

impl Connection {
    /// Returns the name of a connection flag that was given on the command line, and not by its
    /// variable.
    pub(crate) fn any_flag_in(matches: &ArgMatches) -> Option<String> {
        let flags = Self::augment_args(Command::default());
        let mut given = flags.get_arguments().filter(|flag| {
            matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        Some(given.next()?.get_long()?.into())
    }

    pub(super) async fn open(&self) -> Result<Client> {
        Client::connect_with(self.settings.options()?).await.map_err(|error| match error {
            Error::Unreachable { .. } => {
                anyhow!("{error}; start a node with `runnel serve`, or name another with --address or RUNNEL_ADDRESS")
            }
            other => other.into(),
        })
    }

    /// Returns a hint to append to the message of `error`, or an empty string.
    pub(crate) fn advice(error: &anyhow::Error) -> &'static str {
        match error.chain().find_map(|cause| cause.downcast_ref()).map(Error::reason) {
            Some(Reason::Unauthenticated) => "; see --user, RUNNEL_PASSWORD and --credentials",
            _ => "",
        }
    }

    /// The options for connecting to `address`, in place of the one that the flags name.
    pub(super) fn options_for(&self, address: &str) -> Result<ConnectOptions> {
        let mut settings = self.settings.clone();
        settings.address = Some(address.into());
        Ok(settings.options()?)
    }
}
