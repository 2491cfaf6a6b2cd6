use std::{
    fs,
    path::{Path, PathBuf},
};

use runnel_model::{Password, credentials, invalid};

use crate::Result;

/// Where a cluster is, how to recognise it, and who is calling.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// A URL like `https://plant.default.svc:7420`. Any node will do. Give several, with commas
    /// between, unless a load balancer stands in front of them.
    pub address: String,
    /// A PEM file of the authorities to trust in place of the system's. It is read for each new
    /// connection.
    pub ca: Option<PathBuf>,
    pub login: Option<Login>,
}

#[derive(Debug, Clone)]
pub struct Login {
    pub user: String,
    pub password: PasswordSource,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum PasswordSource {
    Given(Password),
    /// It is read for each call. If the password stops being right, calls wait for a new one for
    /// as long as they would for a cluster that is down.
    File(PathBuf),
}

impl ConnectOptions {
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), ca: None, login: None }
    }

    /// From the folder where a User's Secret is mounted. The client then follows its rotations.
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

    pub fn with_ca(self, file: impl Into<PathBuf>) -> Self {
        Self { ca: Some(file.into()), ..self }
    }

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
