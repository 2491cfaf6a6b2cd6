//! Keeps parts from being removed while a backup that counts on them is being added.
//!
//! Each side writes its lock, and then looks for the other's. So at least one of them sees the other, and gives way.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload, path::Path};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

const LOCKS: &str = "locks";
const RENEWAL_INTERVAL: Duration = Duration::from_mins(1);
/// A lock that has not been renewed for this long, by the store's clock, is that of a process which has died.
const LIFETIME_MINUTES: i64 = 10;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Add,
    Prune,
}

/// Does the `work`, unless there is a lock for the other purpose.
pub(super) async fn holding<T>(
    store: &dyn ObjectStore,
    purpose: Purpose,
    work: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    let (own, rival) = match purpose {
        Purpose::Add => ("add", "prune"),
        Purpose::Prune => ("prune", "add"),
    };
    let path = Path::from_iter([LOCKS, &format!("{}.{own}", Uuid::new_v4())]);
    let renew = async || {
        let put =
            timeout(RENEWAL_INTERVAL, store.put(&path, PutPayload::from_static(b"held"))).await;
        anyhow::Ok(put.context("cannot renew the lock")??)
    };
    renew().await?;
    let attempt = async {
        let locks: Vec<ObjectMeta> = store.list(Some(&LOCKS.into())).try_collect().await?;
        let now = locks
            .iter()
            .find(|lock| lock.location == path)
            .context("the lock has gone")?
            .last_modified;
        for lock in &locks {
            if (now - lock.last_modified).num_minutes() >= LIFETIME_MINUTES {
                let _ = store.delete(&lock.location).await;
            } else if lock.location.extension() == Some(rival) {
                return Ok(None);
            }
        }
        work.await.map(Some)
    };
    let keep_renewing = async {
        loop {
            sleep(RENEWAL_INTERVAL).await;
            renew().await?;
        }
    };
    let outcome = tokio::select! {
        outcome = attempt => outcome,
        failure = keep_renewing => failure,
    };
    // If this fails, the lock runs out.
    let _ = store.delete(&path).await;
    outcome
}
