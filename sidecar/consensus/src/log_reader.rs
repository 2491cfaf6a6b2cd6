//! Reads a replica's Raft log.
//!
//! Entries in the [`Tail`] are returned on the caller's thread, so a write reaches the followers
//! and the applier without a thread switch. Older entries are read from the store on a blocking
//! thread.

use std::{
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    sync::Arc,
    time::Duration,
};

use futures::{Stream, TryStreamExt, stream};
use openraft::RaftLogReader;
use parking_lot::Mutex;
use runnel_storage::{Records, Result, Space, Store, codec};
use tokio::time::sleep;

use crate::{
    keys,
    proposal::Encoded,
    replica_id::ReplicaId,
    tail::Tail,
    types::{Entry, LogId, Types, Vote, payloads_mut, proposal},
};

/// A page of entries ends once it has this many bytes. One page is sent to a follower in one
/// message, or read at once to be applied.
const PAGE_BYTES: usize = 4 << 20;
const MEND_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether entries from the store get the rows of their payloads back.
///
/// Only replication needs the rows. Leaving them out elsewhere saves reading them, and lets a node
/// start even though some are damaged.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rows {
    Include,
    Omit,
}

#[derive(Clone)]
pub(crate) struct LogReader {
    replica: ReplicaId,
    store: Store,
    records: Records,
    tail: Arc<Mutex<Tail>>,
}

impl LogReader {
    pub(crate) fn new(store: Store, replica: ReplicaId, tail: Arc<Mutex<Tail>>) -> Self {
        Self { replica, records: store.records(replica.namespace(), Space::Log), store, tail }
    }

    /// Runs `read` on a blocking thread.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let log = self.clone();
        Ok(self.store.env().blocking(move || read(&log)).await.map_err(io::Error::other)??)
    }

    /// The id of the last entry that was purged. Blocks.
    pub(crate) fn last_purged(&self) -> Result<Option<LogId>> {
        self.records.read(keys::PURGED)
    }

    /// The id of the log's last entry, even if that was purged. Blocks.
    pub(crate) fn last_log_id(&self) -> Result<Option<LogId>> {
        let last_entry = self.stored(0..u64::MAX).next_back().transpose()?;
        Ok(last_entry.map(|entry| entry.log_id).or(self.last_purged()?))
    }

    /// The stored entries among `indexes`, without their rows. Blocks.
    pub(crate) fn stored(
        &self,
        indexes: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = Result<Entry>> {
        let suffixes = indexes.start.to_be_bytes().to_vec()..indexes.end.to_be_bytes().to_vec();
        self.records.scan(keys::ENTRIES, suffixes).map(|record| codec::decode(&record?.1))
    }

    /// The entries among `indexes`, from the store and then from the tail. Blocks.
    fn entries(&self, indexes: Range<u64>, rows: Rows) -> impl Iterator<Item = Result<Entry>> {
        // The tail is read first, because an entry leaves it only once the store has the entry.
        let newest = self.tail.lock().read(indexes.clone());
        let older = indexes.start..newest.first().map_or(indexes.end, |entry| entry.log_id.index);
        let older = (!older.is_empty()).then(|| self.stored(older)).into_iter().flatten();
        let older = older.map(move |entry| match rows {
            Rows::Include => self.with_rows(entry?),
            Rows::Omit => entry,
        });
        older.chain(newest.into_iter().map(Ok))
    }

    fn with_rows(&self, mut entry: Entry) -> Result<Entry> {
        let index = entry.log_id.index;
        for (slot, payload) in (0..).zip(payloads_mut(&mut entry)) {
            payload.rows =
                self.store.payload(self.replica.namespace(), &payload.key(index, slot))?;
        }
        Ok(entry)
    }

    /// The first page of the entries among `indexes`.
    async fn page(&self, indexes: Range<u64>, rows: Rows) -> io::Result<Vec<Entry>> {
        let in_memory = self.tail.lock().read_all(indexes.clone());
        match in_memory {
            Some(entries) => Ok(first_page(entries.into_iter().map(Ok))?),
            None => self.blocking(move |log| first_page(log.entries(indexes, rows))).await,
        }
    }
}

impl RaftLogReader<Types> for LogReader {
    /// openraft calls this at start-up.
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let indexes = half_open(&range);
        self.blocking(|log| log.entries(indexes, Rows::Omit).collect()).await
    }

    /// openraft calls this to replicate entries. An error stops the replica, so a damaged payload
    /// first gets some time to be mended.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let deadline = self.store.env().now() + MEND_TIMEOUT;
        loop {
            let page = self.page(start..end, Rows::Include).await;
            let cause = page.as_ref().err().and_then(|error| error.get_ref()?.downcast_ref());
            let Some(runnel_storage::Error::Damaged(cause)) = cause else { return page };
            if self.store.env().now() >= deadline {
                self.store.folder().note_damage(cause);
                return page;
            }
            sleep(MEND_TIMEOUT / 20).await;
        }
    }

    /// openraft calls this to apply entries. There may be any number, so they are read in pages.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let pages = stream::try_unfold((&*self, half_open(&range)), |(log, indexes)| async move {
            let page = log.page(indexes.clone(), Rows::Omit).await?;
            let rest = page.last().map(|last| last.log_id.index + 1..indexes.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(page.into_iter().map(Ok)), (log, rest))))
        });
        pages.try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.blocking(|log| log.records.read(keys::VOTE)).await
    }
}

/// Takes entries until they fill a page. A page has at least one entry, however large that is.
pub(crate) fn first_page(entries: impl Iterator<Item = Result<Entry>>) -> Result<Vec<Entry>> {
    let mut page = Vec::new();
    let mut bytes = 0;
    for entry in entries {
        let entry = entry?;
        bytes += size_of::<Entry>() + proposal(&entry).map_or(0, Encoded::bytes);
        page.push(entry);
        if bytes >= PAGE_BYTES {
            break;
        }
    }
    Ok(page)
}

fn half_open(range: &impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(index) => *index,
        Bound::Excluded(index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(index) => index.saturating_add(1),
        Bound::Excluded(index) => *index,
        Bound::Unbounded => u64::MAX,
    };
    start..end.max(start)
}
