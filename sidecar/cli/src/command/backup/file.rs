//! A backup as one file.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Read, Write},
    path::{Path, PathBuf},
    pin::pin,
    thread,
};

use anyhow::{Context, Result, ensure};

use futures::{TryStreamExt, stream};
use runnel_client::Client;
use tokio::sync::{mpsc, oneshot};

use crate::{command::connection::Connection, output::note};

const CHUNK_BYTES: u64 = 1 << 20;

pub(super) struct BackupFile {
    /// `-` is standard output or input.
    pub(super) path: PathBuf,
}

impl BackupFile {
    pub(super) async fn save(self, connection: &Connection) -> Result<()> {
        let client = connection.open().await?;
        let bytes = if self.path == Path::new("-") {
            ensure!(
                !io::stdout().is_terminal(),
                "a backup is not text; redirect it to a file, and give kubectl exec no -t"
            );
            copy_backup(&client, &mut io::stdout()).await?
        } else {
            // Write to a temporary file, so that an earlier backup of this name stays until the new
            // one is complete.
            let folder = self
                .path
                .parent()
                .filter(|parent| *parent != Path::new(""))
                .unwrap_or(Path::new("."));
            let unwritable = || format!("cannot write {:?}", self.path);
            ensure!(
                fs::metadata(&self.path).ok().is_none_or(|existing| existing.is_file()),
                "{}: it is not a file",
                unwritable()
            );
            let mut partial = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
            let bytes = copy_backup(&client, &mut partial).await?;
            partial.as_file().sync_all().with_context(unwritable)?;
            partial.persist(&self.path).with_context(unwritable)?;
            File::open(folder).and_then(|folder| folder.sync_all()).with_context(unwritable)?;
            bytes
        };
        note(format_args!("backed up {bytes} bytes"));
        Ok(())
    }

    pub(super) async fn restore(self, connection: &Connection) -> Result<()> {
        let unreadable = || format!("cannot read {:?}", self.path);
        let mut input: Box<dyn Read + Send> = match self.path == Path::new("-") {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(&self.path).with_context(unreadable)?),
        };
        let client = connection.open().await?;
        let (sender, mut chunks) = mpsc::channel(2);
        let (failed, mut failure) = oneshot::channel();
        thread::spawn(move || {
            loop {
                let mut chunk = Vec::new();
                match input.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk) {
                    Ok(1..) if sender.blocking_send(chunk.into()).is_ok() => {}
                    Ok(_) => return,
                    Err(error) => return drop(failed.send(error)),
                }
            }
        });
        let restored =
            client.restore(stream::poll_fn(move |context| chunks.poll_recv(context))).await;
        if let Ok(error) = failure.try_recv() {
            return Err(error).with_context(unreadable);
        }
        note(format_args!("restored the backup as cluster {}", restored?));
        Ok(())
    }
}

async fn copy_backup(client: &Client, output: &mut impl Write) -> Result<u64> {
    let unwritable = "cannot write the backup";
    let mut chunks = pin!(client.backup().await?);
    let mut bytes = 0;
    while let Some(chunk) = chunks.try_next().await? {
        output.write_all(&chunk).context(unwritable)?;
        bytes += chunk.len() as u64;
    }
    output.flush().context(unwritable).map(|()| bytes)
}
