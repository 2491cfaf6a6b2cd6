//! Copies a replica's state a page at a time, to a backup or to a follower that is behind the log.
//!
//! There is no snapshot file. An [`Export`] streams from the live store, and leaves out the
//! payloads that a follower already has. An [`Import`] writes to the spare side, beside the state
//! in use, and one synced record then switches over.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use openraft::{BasicNode, Membership, StoredMembership, type_config::alias::SnapshotOf};
use parking_lot::Mutex;
use runnel_storage::{
    Changes, Durability, PayloadFilter, PayloadKey, RecordSnapshot, Side, Space, Store,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    active_side,
    erased::PayloadFinder,
    error::{Result, unavailable},
    keys,
    replica_id::ReplicaId,
    term::Term,
    types::{AppliedState, LeaderId, LogId, Types},
};

/// A page ends with the record that brings it to either of these.
const PAGE_BYTES: usize = 1 << 20;
const PAGE_RECORDS: usize = 4_096;
/// The mean size of a stable page. It is cut at four times this.
const STABLE_PAGE_BYTES: usize = 1 << 19;
/// A record counts as at least this large, so that a stable page has a bounded number of them.
const LEAST_RECORD_BYTES: usize = 256;

pub(crate) type Snapshot = SnapshotOf<Types, SnapshotData>;

pub(crate) enum SnapshotData {
    /// A snapshot that is to be sent.
    Outgoing(Export),
    /// A snapshot whose records are already in the store: on the active side if it was built here,
    /// and on the spare side if it was received.
    InStore,
}

/// Some of a state's records, and the payloads that they refer to. Backups store pages.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Page {
    /// Keys and values, in key order.
    pub records: Vec<(Bytes, Bytes)>,
    pub payloads: Vec<(PayloadKey, Bytes)>,
}

/// Reads a state as it was at one moment. Clones share one position.
///
/// The store reclaims none of the state's payloads while an export lives.
#[derive(Clone)]
pub struct Export {
    pub(crate) store: Store,
    pub(crate) replica: ReplicaId,
    pub(crate) records: Arc<Mutex<RecordSnapshot>>,
    pub(crate) find_payload: PayloadFinder,
    /// A record that was left behind may name a payload that the state no longer keeps.
    pub(crate) keeps_payload: Arc<PayloadFilter>,
    /// The payloads of earlier entries are left out.
    pub(crate) first_payload_entry: u64,
    pub(crate) applied_end: u64,
    pub(crate) has_stable_pages: bool,
}

impl Export {
    /// The number of entries that the state had applied.
    pub fn applied_end(&self) -> u64 {
        self.applied_end
    }

    /// Makes the records' keys decide where pages end. Records that have not changed since an earlier export then
    /// mostly make the same pages, which a store of backups keeps only once.
    pub fn with_stable_pages(self) -> Self {
        Self { has_stable_pages: true, ..self }
    }

    pub(crate) fn skip_payloads_before(&mut self, entry: u64) {
        self.first_payload_entry = entry;
    }

    /// The next page, or `None` after the last.
    pub async fn next_page(&self) -> Result<Option<Page>> {
        let export = self.clone();
        self.store.env().blocking(move || export.read_page()).await.map_err(unavailable)?
    }

    fn read_page(&self) -> Result<Option<Page>> {
        let mut page = Page::default();
        let mut bytes = 0;
        for record in &mut *self.records.lock() {
            let (key, value) = record?;
            if key == keys::APPLIED {
                continue;
            }
            let bytes_before = bytes;
            if !key.starts_with(keys::TERM_ENDS)
                && let Some(payload) = (self.find_payload)(&key, &value)?
                && payload.entry >= self.first_payload_entry
                && (self.keeps_payload)(&payload)
            {
                let rows = self.store.payload(self.replica.namespace(), &payload)?;
                bytes += rows.len();
                page.payloads.push((payload, rows));
            }
            bytes += key.len() + value.len();
            let is_last = if self.has_stable_pages {
                bytes = bytes.max(bytes_before + LEAST_RECORD_BYTES);
                xxh3_64(&key) as usize % STABLE_PAGE_BYTES < bytes - bytes_before
                    || bytes >= 4 * STABLE_PAGE_BYTES
            } else {
                bytes >= PAGE_BYTES || page.records.len() + 1 == PAGE_RECORDS
            };
            page.records.push((key, value));
            if is_last {
                break;
            }
        }
        Ok((!page.records.is_empty()).then_some(page))
    }
}

/// A snapshot that a follower is receiving.
pub(crate) struct IncomingSnapshot {
    pub(crate) transfer: Uuid,
    pub(crate) import: Import,
    /// How many of its pages are stored.
    pub(crate) pages: u64,
}

/// Writes a state to a replica's spare side. A crash before the switch to that side discards it.
pub struct Import {
    store: Store,
    replica: ReplicaId,
    side: Side,
    /// Whether the state starts a new log, to which the terms of its old one mean nothing.
    is_new_group: bool,
}

impl Import {
    /// Starts the state of a replica that does not exist yet.
    pub async fn new(store: &Store, replica: ReplicaId) -> Result<Self> {
        let import = Self::into_side(store, replica, Side::default().other()).await?;
        Ok(Self { is_new_group: true, ..import })
    }

    /// Starts an import into `spare`, clearing whatever an earlier one left there.
    pub(crate) async fn into_side(store: &Store, replica: ReplicaId, spare: Side) -> Result<Self> {
        store.clear(replica.namespace(), Space::State(spare)).await?;
        Ok(Self { store: store.clone(), replica, side: spare, is_new_group: false })
    }

    /// Stores a page, without a sync.
    pub async fn add(&self, page: Page) -> Result<()> {
        let import = Self { store: self.store.clone(), ..*self };
        let changes = self.store.env().blocking(move || import.changes_for(page));
        let changes = changes.await.map_err(unavailable)?;
        Ok(self.store.write(changes, Durability::Visible).await?)
    }

    /// Whether each of these payloads is stored already, with rows that have the given hash.
    pub(crate) async fn has(&self, payloads: Vec<(PayloadKey, u64)>) -> Result<Vec<bool>> {
        let import = Self { store: self.store.clone(), ..*self };
        let has = move |(key, hash)| import.stored(&key).is_some_and(|rows| xxh3_64(&rows) == hash);
        self.store
            .env()
            .blocking(move || payloads.into_iter().map(has).collect())
            .await
            .map_err(unavailable)
    }

    /// A payload that cannot be read counts as missing, and is written again. Blocks.
    fn stored(&self, key: &PayloadKey) -> Option<Bytes> {
        self.store.find_payload(self.replica.namespace(), key).ok().flatten()
    }

    fn changes_for(&self, Page { records, payloads }: Page) -> Changes {
        let namespace = self.replica.namespace();
        let mut changes = Changes::new(namespace, Space::State(self.side));
        for (key, rows) in payloads {
            // An interrupted transfer may have stored this payload already. With a second copy,
            // both would count as live, and the space of the first would not be reclaimed.
            if self.stored(&key).as_ref() != Some(&rows) {
                changes.put_payload(key, rows);
            }
        }
        let is_kept = |key: &Bytes| !(self.is_new_group && key.starts_with(keys::TERM_ENDS));
        records
            .into_iter()
            .filter(|(key, _)| is_kept(key))
            .for_each(|(key, value)| changes.put(key, value));
        changes
    }

    /// Makes the imported state that of a new group, whose only member is this replica. A new
    /// cluster imports no page, and a restored one imports the pages of a backup.
    ///
    /// The group's log continues after index `applied_end`. Payloads are keyed by the index of
    /// their entry, so new entries must not reuse the indexes of the imported ones.
    pub async fn bootstrap(self, applied_end: u64, address: &str) -> Result<()> {
        let last = Some(LogId::new(
            LeaderId { term: Term::default(), node_id: self.replica },
            applied_end,
        ));
        let nodes = BTreeMap::from([(self.replica, BasicNode::new(address))]);
        let members = Membership::new(vec![[self.replica].into()], nodes).map_err(unavailable)?;
        let last_membership = StoredMembership::new(last, members);
        let applied = AppliedState { last_log_id: last, last_membership };
        Ok(active_side::switch(&self.store, self.replica, self.side, &applied).await?)
    }
}
