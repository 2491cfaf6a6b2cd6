//! The interface between a store and what keeps its bytes.

use std::{fmt::Debug, ops::Bound, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    changes::{Changes, Durability},
    damage::BadPayloads,
    error::Result,
    folder::Folder,
    namespace::{Namespace, Space},
    payload::PayloadKey,
};

/// Is told how a write ended.
pub type Callback = Box<dyn FnOnce(Result<()>) + Send>;
/// Keys and values, in key order.
pub type RecordIter = Box<dyn DoubleEndedIterator<Item = Result<(Bytes, Bytes)>> + Send>;
pub type KeyBounds = (Bound<Bytes>, Bound<Bytes>);

/// Whether a payload is still needed, as the caller of [`Engine::reclaim`] judges it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Liveness {
    /// It will never be read again.
    Dead,
    /// It is needed, and its key will never be written with other rows, so it may be moved.
    Live,
    /// It is needed and may not be moved, as while its entry is in a Raft log. Its key may yet be
    /// written with other rows, and a copy could overwrite those.
    Pinned,
}

/// How far a scrub has come. Only its engine knows what the numbers mean.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ScrubPosition {
    pub part: u64,
    /// The last key that was read in that part.
    pub after: Option<Bytes>,
    /// The newest part when the pass began. Without this bound, writers could outrun the pass.
    pub last_part: u64,
}

/// Keeps records and payloads. Its keys are whole, as [`Namespace::key`] makes them.
///
/// Writes become visible, and durable, in the order of their submission and each as a whole. After
/// one has been told of a failure, none succeeds. A write that needs no sync may complete before an
/// earlier one that does.
pub trait Engine: Send + Sync {
    /// Queues a write, and returns at once.
    fn submit(&self, changes: Changes, durability: Durability, done: Callback) -> Result<()>;

    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Bytes>>;

    /// Reads a short range. Both sides of the state are one range of keys.
    fn range(&self, space: Space, keys: KeyBounds) -> RecordIter;

    /// Reads a range as it is now, however slowly the result is read.
    fn snapshot(&self, space: Space, keys: KeyBounds) -> RecordIter;

    fn payload(&self, namespace: Namespace, key: &PayloadKey) -> Result<Option<Bytes>>;

    /// Frees some dead payloads, and returns 0 once it has no more that are worth freeing. The writes
    /// that are visible become durable first.
    fn reclaim(
        &self,
        liveness: &dyn Fn(Namespace, &PayloadKey) -> Liveness,
        bad: &BadPayloads,
    ) -> Result<usize>;

    /// Gives back the space that overwritten and removed records take. It is slow, and holds up writes.
    fn tidy(&self) -> Result<()>;

    /// Reads a page, from the start if no position is given. Returns its size in bytes, and the
    /// position of the next page if there is one.
    fn scrub(
        &self,
        from: Option<ScrubPosition>,
        bad: &BadPayloads,
    ) -> Result<(usize, Option<ScrubPosition>)>;

    fn free_bytes(&self) -> Result<u64>;

    /// How many syncs there have been, including those before it was opened.
    fn synced_commits(&self) -> u64;

    /// The bytes written since it was opened.
    fn written_bytes(&self) -> watch::Receiver<u64>;

    /// Makes the queued writes durable, and refuses later ones.
    fn close(&self);
}

/// Opens an [`Engine`] that stands in for fjall.
pub trait OpenEngine: Debug + Send + Sync {
    /// It must start empty unless the folder [has data](Folder::has_data), and then create
    /// [`Folder::database_path`].
    fn open(&self, folder: &Folder) -> Result<Arc<dyn Engine>>;
}
