//! `runnel backup` and `runnel restore`.

mod file;
mod folder;

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use self::{file::BackupFile, folder::BackupFolder};
use super::{connection::Connection, local_path::is_url};

#[derive(Args)]
pub(crate) struct Backup {
    #[command(flatten)]
    place: Place,
    /// With a URL, then remove all but this cluster's newest N backups [default: keep all]
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
}

#[derive(Args)]
pub(crate) struct Restore {
    #[command(flatten)]
    place: Place,
    /// With a URL, the backup's name in its folder `backups` [default: the newest]
    #[arg(long, value_name = "NAME")]
    backup: Option<String>,
}

#[derive(Args)]
struct Place {
    /// One backup's file, - for standard output or input, or a folder of backups as s3://BUCKET/PATH or file:///PATH
    #[arg(value_name = "FILE|-|URL")]
    path: PathBuf,
    /// The URL of an S3 server other than AWS
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// A folder with any of the files passphrase, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and ca.crt
    /// [default: no encryption, and AWS's variables]
    #[arg(long, value_name = "DIR")]
    secret: Option<PathBuf>,
}

impl Place {
    /// `None` for a file. `has_more_flags` says whether the command was given any other flag that needs a folder.
    async fn folder(&self, has_more_flags: bool) -> Result<Option<BackupFolder>> {
        let Self { path, endpoint, secret } = self;
        let url = path.to_string_lossy();
        if is_url(&url) {
            return BackupFolder::open(&url, endpoint.as_deref(), secret.as_deref())
                .await
                .map(Some);
        }
        let has_flags = has_more_flags || endpoint.is_some() || secret.is_some();
        ensure!(!has_flags, "a single file takes no flags; give a URL, like file:///backups");
        Ok(None)
    }
}

impl Backup {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        match self.place.folder(self.keep.is_some()).await? {
            Some(folder) => folder.add(connection, self.keep).await,
            None => BackupFile { path: self.place.path }.save(connection).await,
        }
    }
}

impl Restore {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        match self.place.folder(self.backup.is_some()).await? {
            Some(folder) => folder.restore(connection, self.backup).await,
            None => BackupFile { path: self.place.path }.restore(connection).await,
        }
    }
}
