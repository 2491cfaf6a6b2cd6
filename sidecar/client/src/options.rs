use std::{
    fs,
    path::{Path, PathBuf},
};

use runnel_model::{Password, credentials, invalid};

use crate::error::Result;

/// Where a cluster is, how to verify its certificate, and how to log in.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// A URL like `https://plant.default.svc:7420`. Any node can take any call. Give several URLs,
    /// separated by commas, unless a load balancer is in front of the nodes.
    pub address: String,
    /// A PEM file of the authorities to trust in place of the system's. It is read for each new
    /// connection.
    pub ca: Option<PathBuf>,
    pub login: Option<Login>,
}

/// A user, and where its password comes from.
#[derive(Debug, Clone)]
pub struct Login {
    pub user: String,
    pub password: PasswordSource,
}

/// Where a password comes from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum PasswordSource {
    Given(Password),
    /// A file that is read for each call. If a password that has worked is refused, calls wait for
    /// the file to change, for as long as they would wait for a cluster that is down.
    File(PathBuf),
}

impl ConnectOptions {
    /// Returns options with no login, which trust the system's authorities.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), ca: None, login: None }
    }

    /// Reads the options from the folder where a User's Secret is mounted. The client then follows
    /// changes to the password and the CA.
    pub fn from_credentials(folder: impl AsRef<Path>) -> Result<Self> {
        let file = |key| folder.as_ref().join(key);
        let line = |key| read_text(&file(key)).map(|text| text.trim().to_owned());
        let password = PasswordSource::File(file(credentials::PASSWORD));
        Ok(Self {
            address: line(credentials::ADDRESS)?,
            ca: Some(file(credentials::CA)).filter(|ca| ca.exists()),
            login: Some(Login { user: line(credentials::USERNAME)?, password }),
        })
    }

    /// Trusts the authorities in this PEM file in place of the system's.
    pub fn with_ca(self, file: impl Into<PathBuf>) -> Self {
        Self { ca: Some(file.into()), ..self }
    }

    /// Logs in with a password that does not change.
    pub fn with_login(self, user: impl Into<String>, password: Password) -> Self {
        let login = Login { user: user.into(), password: PasswordSource::Given(password) };
        Self { login: Some(login), ..self }
    }
}

pub(crate) fn read_text(file: &Path) -> Result<String> {
    let text =
        fs::read_to_string(file).map_err(|cause| invalid!("cannot read {file:?}: {cause}"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
