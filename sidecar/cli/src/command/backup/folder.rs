//! Backups in a folder of S3 or of a volume.

use std::{io, num::NonZeroUsize, path::Path, pin::pin};

use anyhow::{Context, Result, anyhow, ensure};
use futures::{TryStreamExt, stream};
use itertools::Itertools;
use runnel_outside::{Added, Backups, Secret, open_store};
use runnel_proto::BackupFigures;
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;

use crate::{command::connection::Connection, output::note};

const MESSAGE_BYTES: usize = 1 << 20;

pub(super) struct BackupFolder {
    backups: Backups,
    secret: Secret,
}

impl BackupFolder {
    pub(super) async fn open(
        url: &str,
        endpoint: Option<&str>,
        secret: Option<&Path>,
    ) -> Result<Self> {
        let secret = secret.map(Secret::read).transpose()?.unwrap_or_default();
        let open = async {
            Backups::open(open_store(url, endpoint, &secret)?, secret.get("passphrase")).await
        };
        let backups = open
            .await
            .context("cannot use the folder of backups")
            .map_err(|error| redacted(&secret, error))?;
        Ok(Self { backups, secret })
    }

    pub(super) async fn add(
        &self,
        connection: &Connection,
        keep: Option<NonZeroUsize>,
    ) -> Result<()> {
        let client = connection.open().await?;
        let cluster = client.survey().await?.context("the node is in no cluster")?.id;
        let file = pin!(StreamReader::new(client.backup().await?.map_err(io::Error::other)));
        let Added { name, bytes, new_bytes } = self
            .backups
            .add(&cluster, file)
            .await
            .map_err(|error| redacted(&self.secret, error))?;
        note(format_args!("backed up {bytes} bytes as {name}, of which {new_bytes} were new"));
        client
            .record_backup(BackupFigures { name, bytes, new_bytes, ..BackupFigures::default() })
            .await?;
        let Some(keep) = keep else { return Ok(()) };
        let pruned = self.backups.prune(&cluster, keep).await.context("cannot remove old backups");
        pruned.map_err(|error| redacted(&self.secret, error))
    }

    pub(super) async fn restore(
        &self,
        connection: &Connection,
        name: Option<String>,
    ) -> Result<()> {
        let names = self.backups.names().await.map_err(|error| redacted(&self.secret, error))?;
        let newest = names.last().context("the folder has no backup")?;
        // The newest may be that of a cluster which had come back empty.
        let of_each_cluster = names
            .iter()
            .rev()
            .unique_by(|name| name.split_once('-').map(|(_, cluster)| cluster))
            .collect_vec();
        ensure!(
            name.is_some() || of_each_cluster.len() == 1,
            "the folder has backups of several clusters, so name one; their newest are {}",
            of_each_cluster.iter().format(", ")
        );
        let name = name.as_ref().unwrap_or(newest);
        ensure!(names.contains(name), "the folder has no backup {name}; its newest is {newest}");

        let client = connection.open().await?;
        let (sender, mut messages) = mpsc::channel(2);
        let download = async move {
            let mut parts = pin!(self.backups.read(name).await?);
            while let Some(part) = parts.try_next().await? {
                for message in part.chunks(MESSAGE_BYTES) {
                    // The node has given up, and says why.
                    if sender.send(part.slice_ref(message)).await.is_err() {
                        return Ok(());
                    }
                }
            }
            anyhow::Ok(())
        };
        let upload = client.restore(stream::poll_fn(move |context| messages.poll_recv(context)));
        let (downloaded, restored) = tokio::join!(download, upload);
        downloaded.map_err(|error| redacted(&self.secret, error))?;
        note(format_args!("restored {name} as cluster {}", restored?));
        Ok(())
    }
}

/// A server may quote the key that it refuses.
fn redacted(secret: &Secret, error: anyhow::Error) -> anyhow::Error {
    anyhow!(secret.redact(format!("{error:#}")))
}
