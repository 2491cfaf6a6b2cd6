//! A replica's state, a page at a time: for a follower that the log cannot catch up, and for backups.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use openraft::{BasicNode, Membership, StoredMembership};
use parking_lot::Mutex;
use runnel_storage::{Changes, Durability, Frozen, PayloadKey, Shelf, Side, Space, Store};
use serde::{Deserialize, Serialize};

use crate::{
    Applied, LeaderId, LogId, SeatId,
    error::{Result, unavailable},
    machine::PayloadFinder,
    state_machine::{APPLIED, put_into_use},
};

const PAGE_BYTES: usize = 1 << 20;
const PAGE_RECORDS: usize = 4_096;

pub(crate) enum Contents {
    Outgoing(Export),
    /// Already in the store: in use if it was built here, and on the spare side if it was received.
    InPlace,
}

/// Some records, and the payloads that they refer to.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Page {
    pub records: Vec<(Bytes, Bytes)>,
    pub payloads: Vec<(PayloadKey, Bytes)>,
}

/// A state as it was at one moment.
#[derive(Clone)]
pub struct Export {
    pub(crate) store: Store,
    pub(crate) shelf: Shelf,
    pub(crate) records: Arc<Mutex<Frozen>>,
    pub(crate) find_payload: PayloadFinder,
    pub(crate) first_payload_entry: u64,
    pub(crate) applied_end: u64,
}

impl Export {
    /// The number of entries that had been applied.
    pub fn applied_end(&self) -> u64 {
        self.applied_end
    }

    pub(crate) fn leave_out_payloads_before(&mut self, entry: u64) {
        self.first_payload_entry = entry;
    }

    pub async fn next_page(&self) -> Result<Option<Page>> {
        let export = self.clone();
        tokio::task::spawn_blocking(move || export.read_page()).await.map_err(unavailable)?
    }

    fn read_page(&self) -> Result<Option<Page>> {
        let (mut page, mut bytes) = (Page::default(), 0);
        for record in &mut *self.records.lock() {
            let (key, value) = record?;
            if key == APPLIED {
                continue;
            }
            if let Some(payload) = (self.find_payload)(&key, &value)?
                && payload.entry >= self.first_payload_entry
            {
                let rows = self.store.payload(self.shelf, &payload)?;
                bytes += rows.len();
                page.payloads.push((payload, rows));
            }
            bytes += key.len() + value.len();
            page.records.push((key, value));
            if bytes >= PAGE_BYTES || page.records.len() == PAGE_RECORDS {
                break;
            }
        }
        Ok((!page.records.is_empty()).then_some(page))
    }
}

/// A state that is arriving on a shelf's spare side. Until it is put into use, a crash forgets it.
pub struct Import {
    store: Store,
    seat: SeatId,
    side: Side,
}

impl Import {
    /// For a seat that has no replica yet.
    pub async fn new(store: &Store, seat: SeatId) -> Result<Self> {
        Self::beside(store, seat, Side::default()).await
    }

    pub(crate) async fn beside(store: &Store, seat: SeatId, in_use: Side) -> Result<Self> {
        store.clear(seat.shelf(), Space::State(in_use.other())).await?;
        Ok(Self { store: store.clone(), seat, side: in_use.other() })
    }

    pub async fn add(&self, Page { records, payloads }: Page) -> Result<()> {
        let mut changes = Changes::new(self.seat.shelf(), Space::State(self.side));
        for (key, rows) in payloads {
            // A transfer that was cut short has left its payloads, and a second copy would never go.
            if self.store.find_payload(self.seat.shelf(), &key)?.as_ref() != Some(&rows) {
                changes.put_payload(key, rows);
            }
        }
        records.into_iter().for_each(|(key, value)| changes.put(key, value));
        Ok(self.store.write(changes, Durability::Visible).await?)
    }

    /// Makes this the state of a new group, whose only member is this seat. Its log goes on after
    /// `applied_end` entries, since payloads are stored under the entries that brought them.
    pub async fn found(self, applied_end: u64, address: &str) -> Result<()> {
        let last = Some(LogId::new(LeaderId { term: 0, node_id: self.seat }, applied_end));
        let nodes = BTreeMap::from([(self.seat, BasicNode::new(address))]);
        let members = Membership::new(vec![[self.seat].into()], nodes).map_err(unavailable)?;
        let applied =
            Applied { last_log_id: last, last_membership: StoredMembership::new(last, members) };
        Ok(put_into_use(&self.store, self.seat.shelf(), self.side, &applied).await?)
    }
}
