//! The flags by which client commands find a node and log in.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{ArgMatches, Args, Command, parser::ValueSource};
use runnel_client::{Client, ConnectOptions, Error, Login, Password, PasswordSource, Reason};
use runnel_model::ROOT_USER;
use runnel_proto::GRPC_PORT;

/// The password has no flag, because other users of a machine can see a command line.
const PASSWORD_VARIABLE: &str = "RUNNEL_PASSWORD";

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The URL of the node that client commands talk to, or of several with commas between
    /// [default: http://127.0.0.1:7420, or https with --ca]
    #[arg(long, global = true, env = "RUNNEL_ADDRESS")]
    address: Option<String>,
    /// The user, whose password is in RUNNEL_PASSWORD or --password-file [default: root]
    #[arg(long, global = true, env = "RUNNEL_USER")]
    user: Option<String>,
    /// A file with the password, which is read again if that changes
    #[arg(long, global = true, env = "RUNNEL_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// The PEM file of the authorities to trust [default: the system's]
    #[arg(long, global = true, env = "RUNNEL_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The folder where a User's Secret is mounted, which supplies whichever of these is not given
    #[arg(long, global = true, env = "RUNNEL_CREDENTIALS", value_name = "DIR")]
    credentials: Option<PathBuf>,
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
        Client::connect_with(self.options(self.address.as_ref())?).await.map_err(|error| match error {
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

    pub(super) fn options(&self, address: Option<&String>) -> Result<ConnectOptions> {
        let scheme = if self.ca.is_some() { "https" } else { "http" };
        let mut options = match &self.credentials {
            Some(folder) => ConnectOptions::from_credentials(folder)?,
            None => ConnectOptions::new(format!("{scheme}://127.0.0.1:{GRPC_PORT}")),
        };
        options.address = address.cloned().unwrap_or(options.address);
        // The Secret's CA is for the cluster. Drop it for a plain address, since RUNNEL_ADDRESS may
        // point at the pod's sidecar.
        let has_tls = !options.address.starts_with("http://");
        options.ca = self.ca.clone().or(options.ca.filter(|_| has_tls));
        options.login = self.login(options.login)?;
        Ok(options)
    }

    fn login(&self, mounted: Option<Login>) -> Result<Option<Login>> {
        let mounted_user = mounted.as_ref().map(|login| login.user.clone());
        match (self.user.clone(), self.password()?) {
            (user, Some(password)) => {
                let user = user.or(mounted_user).unwrap_or_else(|| ROOT_USER.into());
                Ok(Some(Login { user, password }))
            }
            (Some(user), None) if Some(&user) != mounted_user.as_ref() => Err(anyhow!(
                "there is no password for user {user:?}; set {PASSWORD_VARIABLE}, or give --password-file"
            )),
            (_, None) => Ok(mounted),
        }
    }

    fn password(&self) -> Result<Option<PasswordSource>> {
        if let Some(file) = &self.password_file {
            return Ok(Some(PasswordSource::File(file.clone())));
        }
        let given = env::var_os(PASSWORD_VARIABLE)
            .map(|value| Password::from_bytes(value.as_encoded_bytes()));
        let given = given.transpose().with_context(|| format!("cannot use {PASSWORD_VARIABLE}"))?;
        Ok(given.map(PasswordSource::Given))
    }
}
