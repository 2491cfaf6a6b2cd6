//! Puts each row of a log in exactly one file, with nothing but conditional writes.
//!
//! A writer uploads its files under staging names, which no reader's pattern matches. It then creates the next
//! numbered *commit*, which lists them beside the log's new mark. Only one writer can create it. Whoever loads the
//! ledger next *publishes* that commit's files under their real names, and deletes all that is older.

use anyhow::{Context, Result};
use futures::TryStreamExt;
use itertools::Itertools;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, path::Path};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::sink::marks::Mark;

const COMMIT: &str = "commit";
const STAGED: &str = "staged";

#[derive(Default, Serialize, Deserialize)]
struct Commit {
    mark: Mark,
    /// Each file's staging name in the ledger's folder, and its real path.
    files: Vec<(String, String)>,
}

/// The next commit of one log, while it is being prepared.
pub(super) struct Ledger<'a> {
    store: &'a dyn ObjectStore,
    folder: Path,
    pub(super) number: u64,
    pub(super) mark: Mark,
    files: Vec<(String, String)>,
}

impl<'a> Ledger<'a> {
    pub(super) async fn load(store: &'a dyn ObjectStore, folder: Path) -> Result<Self> {
        let entries = list(store, &folder).await?;
        let commits = entries.iter().filter(|path| path.extension() == Some(COMMIT));
        let Some((number, latest)) =
            commits.filter_map(|path| Some((number_of(path)?, path))).max()
        else {
            return Ok(Self { store, folder, number: 1, mark: Mark::default(), files: Vec::new() });
        };
        let Commit { mark, files } =
            serde_json::from_slice(&store.get(latest).await?.bytes().await?)
                .with_context(|| format!("cannot read {latest}"))?;
        let mut published = Vec::new();
        for (staged, path) in files {
            let staged = folder.clone().join(staged);
            if entries.contains(&staged) {
                unless_missing(store.rename(&staged, &Path::parse(path)?).await)?;
                published.push(staged);
            }
        }
        let is_obsolete = |path: &&Path| {
            *path != latest
                && !published.contains(path)
                && number_of(path).is_some_and(|other| other <= number)
        };
        for path in entries.iter().filter(is_obsolete) {
            unless_missing(store.delete(path).await)?;
        }
        Ok(Self { store, folder, number: number + 1, mark, files: Vec::new() })
    }

    /// Uploads a file that is to be published at `path`.
    pub(super) async fn stage(&mut self, path: Path, file: Vec<u8>) -> Result<()> {
        let name = format!("{}.{}.{STAGED}", self.number, Uuid::new_v4());
        self.store.put(&self.folder.clone().join(&*name), file.into()).await?;
        self.files.push((name, path.into()));
        Ok(())
    }

    /// It has no effect if another writer has come first. Even a writer so late that its number is free again
    /// has none, since only the highest commit counts.
    pub(super) async fn commit(self) -> Result<()> {
        let commit = serde_json::to_vec(&Commit { mark: self.mark, files: self.files })?;
        let path = self.folder.join(format!("{}.{COMMIT}", self.number));
        match self.store.put_opts(&path, commit.into(), PutMode::Create.into()).await {
            Ok(_) | Err(Error::AlreadyExists { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// Publishes what a killed writer has left in any ledger under `folder`. After a reset, its rows do not come again.
pub(super) async fn publish_all(store: &dyn ObjectStore, folder: &Path) -> Result<()> {
    let entries = list(store, folder).await?;
    let staged = entries.iter().filter(|path| path.extension() == Some(STAGED));
    for ledger in staged.filter_map(Path::parent).unique() {
        Ledger::load(store, ledger).await?;
    }
    Ok(())
}

async fn list(store: &dyn ObjectStore, folder: &Path) -> Result<Vec<Path>> {
    Ok(store.list(Some(folder)).map_ok(|entry| entry.location).try_collect().await?)
}

fn number_of(path: &Path) -> Option<u64> {
    path.filename()?.split('.').next()?.parse().ok()
}

/// Another replica may have done the same step.
fn unless_missing(outcome: object_store::Result<()>) -> object_store::Result<()> {
    outcome
        .or_else(|error| if matches!(error, Error::NotFound { .. }) { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    async fn prepared<'a>(store: &'a InMemory, name: &str) -> Ledger<'a> {
        let mut ledger = Ledger::load(store, "_runnel/log".into()).await.unwrap();
        ledger.stage(format!("rows/{name}").into(), Vec::new()).await.unwrap();
        ledger
    }

    #[tokio::test]
    async fn only_the_files_of_a_writer_that_committed_first_are_published() {
        let store = InMemory::new();
        drop(prepared(&store, "killed").await);
        let late = prepared(&store, "late").await;
        let very_late = prepared(&store, "very late").await;
        prepared(&store, "first").await.commit().await.unwrap();
        late.commit().await.unwrap();
        prepared(&store, "second").await.commit().await.unwrap();
        publish_all(&store, &"_runnel".into()).await.unwrap();
        very_late.commit().await.unwrap();
        Ledger::load(&store, "_runnel/log".into()).await.unwrap();

        let left = list(&store, &Path::default()).await.unwrap();
        assert_eq!(left.iter().join(" "), "_runnel/log/2.commit rows/first rows/second");
    }
}
