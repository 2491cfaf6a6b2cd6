//! The flags and variables by which every program finds a node and logs in.

use std::{env, path::PathBuf};

use runnel_model::{Password, ROOT_USER, invalid};
use runnel_proto::GRPC_PORT;

use crate::{
    error::Result,
    options::{ConnectOptions, Login, PasswordSource},
};

/// The password has no flag, because other users of a machine can see a command line.
const PASSWORD_VARIABLE: &str = "RUNNEL_PASSWORD";

// Each may be left out. With the feature `clap` they are a program's flags, and these comments its help.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(next_help_heading = "Connection"))]
#[non_exhaustive]
pub struct ConnectSettings {
    /// The URL of the node that client commands talk to, or of several with commas between
    /// [default: http://127.0.0.1:7420, or https with --ca]
    #[cfg_attr(feature = "clap", arg(long, global = true, env = "RUNNEL_ADDRESS"))]
    pub address: Option<String>,
    /// The user, whose password is in RUNNEL_PASSWORD or --password-file [default: root]
    #[cfg_attr(feature = "clap", arg(long, global = true, env = "RUNNEL_USER"))]
    pub user: Option<String>,
    /// A file with the password, which is read again if that changes
    #[cfg_attr(
        feature = "clap",
        arg(long, global = true, env = "RUNNEL_PASSWORD_FILE", value_name = "FILE")
    )]
    pub password_file: Option<PathBuf>,
    /// The PEM file of the authorities to trust [default: the system's]
    #[cfg_attr(feature = "clap", arg(long, global = true, env = "RUNNEL_CA", value_name = "FILE"))]
    pub ca: Option<PathBuf>,
    /// The folder where a User's Secret is mounted, which supplies whichever of these is not given
    #[cfg_attr(
        feature = "clap",
        arg(long, global = true, env = "RUNNEL_CREDENTIALS", value_name = "DIR")
    )]
    pub credentials: Option<PathBuf>,
    /// Takes the place of the password's variable and file.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub password: Option<Password>,
}

impl ConnectSettings {
    /// Reads the variables that the `runnel` command does, such as `RUNNEL_ADDRESS`.
    pub fn from_env() -> Self {
        Self {
            address: env::var("RUNNEL_ADDRESS").ok(),
            user: env::var("RUNNEL_USER").ok(),
            password_file: env::var_os("RUNNEL_PASSWORD_FILE").map(Into::into),
            ca: env::var_os("RUNNEL_CA").map(Into::into),
            credentials: env::var_os("RUNNEL_CREDENTIALS").map(Into::into),
            password: None,
        }
    }

    /// Fills in what is left out from the mounted Secret, `RUNNEL_PASSWORD` and the defaults.
    pub fn options(&self) -> Result<ConnectOptions> {
        let scheme = if self.ca.is_some() { "https" } else { "http" };
        let mut options = match &self.credentials {
            Some(folder) => ConnectOptions::from_credentials(folder)?,
            None => ConnectOptions::new(format!("{scheme}://127.0.0.1:{GRPC_PORT}")),
        };
        options.address = self.address.clone().unwrap_or(options.address);
        // The Secret's CA is for the cluster. Drop it for a plain address, since RUNNEL_ADDRESS may
        // point at the pod's sidecar.
        let has_tls = !options.address.starts_with("http://");
        options.ca = self.ca.clone().or(options.ca.filter(|_| has_tls));
        options.login = self.login(options.login)?;
        Ok(options)
    }

    fn login(&self, mounted: Option<Login>) -> Result<Option<Login>> {
        let mounted_user = mounted.as_ref().map(|login| login.user.clone());
        match (self.user.clone(), self.password_source()?) {
            (user, Some(password)) => {
                let user = user.or(mounted_user).unwrap_or_else(|| ROOT_USER.into());
                Ok(Some(Login { user, password }))
            }
            (Some(user), None) if Some(&user) != mounted_user.as_ref() => Err(invalid!(
                "there is no password for user {user:?}; set {PASSWORD_VARIABLE}, or give --password-file"
            )
            .into()),
            (_, None) => Ok(mounted),
        }
    }

    fn password_source(&self) -> Result<Option<PasswordSource>> {
        Ok(match (&self.password, &self.password_file, env::var_os(PASSWORD_VARIABLE)) {
            (Some(password), ..) => Some(PasswordSource::Given(password.clone())),
            (_, Some(file), _) => Some(PasswordSource::File(file.clone())),
            (.., Some(value)) => Some(PasswordSource::Given(
                Password::from_bytes(value.as_encoded_bytes())
                    .map_err(|cause| invalid!("cannot use {PASSWORD_VARIABLE}: {cause}"))?,
            )),
            _ => None,
        })
    }
}
