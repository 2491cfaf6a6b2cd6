use std::{
    fmt::Debug,
    io, mem,
    ops::{Bound, Range, RangeBounds},
    sync::Arc,
};

use futures::{Stream, TryStreamExt, stream};
use openraft::{
    EntryPayload, LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use parking_lot::Mutex;
use runnel_storage::{Changes, Durability, Error, Records, Shelf, Space, Store, codec};

use crate::{Encoded, Entry, LogId, Types, Vote, proposal::Payload, tail::Tail};

const ENTRIES: &[u8] = b"e";
const PURGED: &[u8] = b"p";
const VOTE: &[u8] = b"v";

/// About the most that one message to a follower carries, and that is read at once to be applied.
const PAGE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct LogStore {
    shelf: Shelf,
    records: Records,
    store: Store,
    tail: Arc<Mutex<Tail>>,
}

impl LogStore {
    pub(crate) fn new(store: Store, shelf: Shelf, tail: Arc<Mutex<Tail>>) -> Self {
        Self { shelf, records: store.records(shelf, Space::Log), store, tail }
    }

    pub(crate) fn purged(&self) -> Result<Option<LogId>, Error> {
        self.records.read(PURGED)
    }

    fn changes(&self) -> Changes {
        Changes::new(self.shelf, Space::Log)
    }

    /// The stored entries among `indexes`, without their rows.
    fn stored(&self, indexes: Range<u64>) -> impl DoubleEndedIterator<Item = Result<Entry, Error>> {
        let keys = indexes.start.to_be_bytes().to_vec()..indexes.end.to_be_bytes().to_vec();
        self.records.scan(ENTRIES, keys).map(|record| codec::decode(&record?.1))
    }

    /// The entries among `indexes`. Those that come from the store are passed through `complete`.
    fn entries(
        &self,
        indexes: Range<u64>,
        complete: impl Fn(Entry) -> Result<Entry, Error>,
    ) -> impl Iterator<Item = Result<Entry, Error>> {
        let newest = self.tail.lock().read(indexes.clone());
        let older = indexes.start..newest.first().map_or(indexes.end, |entry| entry.log_id.index);
        let older = (!older.is_empty()).then(|| self.stored(older)).into_iter().flatten();
        older.map(move |entry| complete(entry?)).chain(newest.into_iter().map(Ok))
    }

    fn with_rows(&self, mut entry: Entry) -> Result<Entry, Error> {
        let index = entry.log_id.index;
        for (slot, payload) in (0..).zip(payloads_mut(&mut entry)) {
            payload.rows = self.store.payload(self.shelf, &payload.key(index, slot))?;
        }
        Ok(entry)
    }

    fn removal_of(&self, indexes: Range<u64>) -> Result<Changes, Error> {
        let mut changes = self.changes();
        for entry in self.stored(indexes) {
            changes.remove(entry_key(entry?.log_id.index));
        }
        Ok(changes)
    }

    /// Waits until the store has every entry that was appended.
    async fn settle(&self) -> Result<(), Error> {
        self.store.write(self.changes(), Durability::Synced).await
    }
}

/// Only replication needs an entry's rows. Leaving them out elsewhere spares reading them, and lets
/// a node start although some are damaged.
impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.entries(half_open(&range), Ok).collect::<Result<_, _>>()?)
    }

    /// For replication.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(first_page(self.entries(start..end, |it| self.with_rows(it)))?)
    }

    /// For applying, which may have any number of entries to catch up on.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let pages = stream::try_unfold((&*self, half_open(&range)), |(log, indexes)| async move {
            let page = first_page(log.entries(indexes.clone(), Ok))?;
            let rest = page.last().map(|last| last.log_id.index + 1..indexes.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(page.into_iter().map(Ok)), (log, rest))))
        });
        pages.try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.records.read(VOTE)?)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.purged()?;
        let last = self.stored(0..u64::MAX).next_back().transpose()?;
        let last_log_id = last.map(|entry| entry.log_id).or(last_purged_log_id);
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let mut changes = self.changes();
        changes.write(VOTE, vote)?;
        Ok(self.store.write(changes, Durability::Synced).await?)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut changes = self.changes();
        let mut end = None;
        for mut entry in entries {
            let index = entry.log_id.index;
            self.tail.lock().push(entry.clone());
            for (slot, payload) in (0..).zip(payloads_mut(&mut entry)) {
                changes.put_payload(payload.key(index, slot), mem::take(&mut payload.rows));
            }
            changes.write(entry_key(index), &entry)?;
            end = Some(index + 1);
        }
        let tail = self.tail.clone();
        Ok(self.store.submit(changes, Durability::Synced, move |result| {
            if let (Ok(()), Some(end)) = (&result, end) {
                tail.lock().stored_up_to(end);
            }
            flushed.io_completed(result.map_err(io::Error::from));
        })?)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = last.map_or(0, |last| last.index + 1);
        self.settle().await?;
        self.tail.lock().truncate(end);
        Ok(self.store.write(self.removal_of(end..u64::MAX)?, Durability::Visible).await?)
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        // An entry that is still on its way to the store would be missed, and stay below the purge.
        self.store.write(self.changes(), Durability::Visible).await?;
        self.tail.lock().purge(last.index + 1);
        // Starting at the last purge skips its tombstones.
        let start = self.purged()?.map_or(0, |purged| purged.index + 1);
        let mut changes = self.removal_of(start.min(last.index)..last.index + 1)?;
        changes.write(PURGED, &last)?;
        Ok(self.store.write(changes, Durability::Visible).await?)
    }
}

fn entry_key(index: u64) -> Vec<u8> {
    [ENTRIES, &index.to_be_bytes()].concat()
}

fn first_page(entries: impl Iterator<Item = Result<Entry, Error>>) -> Result<Vec<Entry>, Error> {
    let (mut page, mut bytes) = (Vec::new(), 0);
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

pub(crate) fn proposal(entry: &Entry) -> Option<&Encoded> {
    match &entry.payload {
        EntryPayload::Normal(proposal) => Some(proposal),
        EntryPayload::Blank | EntryPayload::Membership(_) => None,
    }
}

fn payloads_mut(entry: &mut Entry) -> &mut [Payload] {
    match &mut entry.payload {
        EntryPayload::Normal(proposal) => &mut proposal.payloads,
        EntryPayload::Blank | EntryPayload::Membership(_) => &mut [],
    }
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
