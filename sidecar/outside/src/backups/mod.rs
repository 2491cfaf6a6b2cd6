//! A folder of backups, in which each holds only what no other does.
//!
//! ```text
//! backups/<time>-<cluster>   the list of one backup's parts
//! parts/<digest>             a part of any number of backups
//! locks/<id>.<purpose>       a command that is under way
//! encryption                 how the key is derived, if there is one
//! ```
//!
//! A list is written after its parts, and removed before them. So a backup that is listed is whole.

mod cipher;
mod framing;
mod locks;
mod prune;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, future::ready, stream};
use jiff::Timestamp;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncBufRead;

use self::{cipher::Cipher, locks::Purpose};

const LISTS: &str = "backups";
const PARTS: &str = "parts";
/// The requests that are under way at once.
const CONCURRENCY: usize = 8;

/// The backups in one folder.
pub struct Backups {
    store: Arc<dyn ObjectStore>,
    cipher: Cipher,
}

/// What [`Backups::add`] has stored.
pub struct Added {
    pub name: String,
    pub bytes: u64,
    /// How much of that the folder did not have.
    pub new_bytes: u64,
}

/// All that is needed to put a backup file together again.
#[derive(Serialize, Deserialize)]
struct List {
    title: String,
    /// The digest of each part, and the checksum that follows it in the file.
    parts: Vec<(String, u64)>,
}

impl Backups {
    /// A folder's first backup decides whether it has a `passphrase`, and which.
    pub async fn open(store: Arc<dyn ObjectStore>, passphrase: Option<&str>) -> Result<Self> {
        let is_new = store.list(Some(&PARTS.into())).try_next().await?.is_none();
        Ok(Self { cipher: Cipher::of(&*store, passphrase, is_new).await?, store })
    }

    /// The names of the backups, oldest first.
    pub async fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::from_iter(self.names_in(LISTS).await?);
        names.sort();
        Ok(names)
    }

    /// Stores the backup `file` of the cluster with this id.
    pub async fn add(&self, cluster: &str, mut file: impl AsyncBufRead + Unpin) -> Result<Added> {
        let name = format!("{}-{cluster}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
        let add = async {
            let mut stored = self.names_in(PARTS).await?;
            let mut list = List { title: framing::read_title(&mut file).await?, parts: Vec::new() };
            let mut added = Added { name, bytes: 0, new_bytes: 0 };
            let new_parts = framing::read_parts(file).try_filter_map(|(part, checksum)| {
                let digest = self.cipher.digest(&part);
                let is_new = stored.insert(digest.clone());
                added.bytes += part.len() as u64;
                added.new_bytes += if is_new { part.len() as u64 } else { 0 };
                list.parts.push((digest.clone(), checksum));
                ready(Ok(is_new.then_some((digest, part))))
            });
            let upload =
                async |(digest, part): (String, Vec<u8>)| self.put(PARTS, &digest, part).await;
            new_parts.try_for_each_concurrent(CONCURRENCY, upload).await?;

            // A process that stood still for long may have lost its lock.
            let stored = self.names_in(PARTS).await?;
            ensure!(
                list.parts.iter().all(|(digest, _)| stored.contains(digest)),
                "parts were removed meanwhile"
            );
            self.put(LISTS, &added.name, serde_json::to_vec(&list)?).await.map(|()| added)
        };
        locks::holding(&*self.store, Purpose::Add, add)
            .await?
            .context("old backups are being removed; try again")
    }

    /// The bytes of a backup's file.
    pub async fn read(&self, name: &str) -> Result<impl Stream<Item = Result<Bytes>>> {
        let List { title, parts } = self.list(name).await?;
        let parts = stream::iter(parts).map(async |(digest, checksum)| {
            let part = self.get(PARTS, &digest).await?;
            ensure!(self.cipher.digest(&part) == digest, "{PARTS}/{digest} is damaged");
            Ok(framing::frame(&part, checksum))
        });
        Ok(stream::once(ready(Ok(title.into()))).chain(parts.buffered(CONCURRENCY)))
    }

    async fn list(&self, name: &str) -> Result<List> {
        serde_json::from_slice(&self.get(LISTS, name).await?)
            .with_context(|| format!("{LISTS}/{name} is damaged"))
    }

    async fn names_in(&self, folder: &str) -> Result<HashSet<String>> {
        let entries = self.store.list(Some(&folder.into()));
        Ok(entries
            .try_filter_map(|entry| ready(Ok(entry.location.filename().map(String::from))))
            .try_collect()
            .await?)
    }

    async fn put(&self, folder: &str, name: &str, bytes: Vec<u8>) -> Result<()> {
        let path = Path::from_iter([folder, name]);
        Ok(self.store.put(&path, self.cipher.seal(&path, bytes)?.into()).await.map(drop)?)
    }

    async fn get(&self, folder: &str, name: &str) -> Result<Vec<u8>> {
        let path = Path::from_iter([folder, name]);
        let sealed = self.store.get(&path).await?.bytes().await?;
        self.cipher.open(&path, sealed.into()).with_context(|| format!("{path} is damaged"))
    }
}
