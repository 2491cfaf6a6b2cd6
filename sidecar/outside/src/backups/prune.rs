//! Removes old backups, and the parts that no other has.

use std::num::NonZeroUsize;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, path::Path};

use super::{
    Backups, CONCURRENCY, LISTS, PARTS,
    locks::{Purpose, holding},
};

impl Backups {
    /// Keeps the cluster's newest `keep` backups. Those of other clusters all stay, or one that has come back empty
    /// would push out the backups that could restore it.
    ///
    /// While a backup is being added, this does nothing.
    pub async fn prune(&self, cluster: &str, keep: NonZeroUsize) -> Result<()> {
        let prune = async {
            let names = self.names().await?;
            let own = names.iter().filter(|name| name.ends_with(cluster));
            let old: Vec<_> = own.rev().skip(keep.get()).cloned().collect();
            let mut unused = self.names_in(PARTS).await?;
            for kept in names.iter().filter(|name| !old.contains(name)) {
                for (digest, _) in self.list(kept).await?.parts {
                    unused.remove(&digest);
                }
            }
            self.delete(LISTS, old).await?;
            self.delete(PARTS, unused).await
        };
        holding(&*self.store, Purpose::Prune, prune).await.map(drop)
    }

    async fn delete(&self, folder: &str, names: impl IntoIterator<Item = String>) -> Result<()> {
        let delete =
            async |name: String| Ok(self.store.delete(&Path::from_iter([folder, &name])).await?);
        stream::iter(names).map(Ok).try_for_each_concurrent(CONCURRENCY, delete).await
    }
}
