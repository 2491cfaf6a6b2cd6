//! The batches that the cluster has refused. They stay until somebody sends them again or discards them.

use std::sync::Arc;

use itertools::Itertools;
use runnel_proto::Selection;
use runnel_storage::{Changes, Durability, codec};

use super::{
    Buffer,
    buffer::{dequeue, enqueue},
    records::{Entry, Ledger, Refused, SET_ASIDE, Sent, Tally, key},
};
use crate::error::{Result, blocking, error};

const PAGE_BATCHES: usize = 1_000;
/// Keeps a page under the 4 MiB that gRPC clients take by default.
const REFUSAL_BYTES: usize = 1_024;

impl Buffer {
    /// `before` is what had been sent before the call in which the entry was refused. Whatever that
    /// call sent after it was not stored.
    pub(super) async fn set_aside(
        &self,
        mut entry: Entry,
        mut refusal: String,
        before: Sent,
    ) -> Result<()> {
        refusal.truncate(refusal.floor_char_boundary(REFUSAL_BYTES));
        entry.may_be_stored |= entry.sequence < before.end;
        tracing::warn!(id = entry.sequence, stream = %entry.stream, rows = entry.size.rows, refusal, "set a batch aside");
        // Were this undone, the cluster would take the batch for a repeat once a later one is stored.
        self.commit(Durability::Synced, |ledger, changes| {
            dequeue(&entry, ledger, changes);
            ledger.set_aside += entry.size;
            ledger.sent = before;
            Ok(changes.write(key(SET_ASIDE, entry.sequence), &Refused { entry, refusal })?)
        })
        .await
    }

    pub(crate) fn set_aside_after(&self, id: u64) -> Result<Vec<Refused>> {
        let records = self.records.scan(SET_ASIDE, id.saturating_add(1).to_be_bytes().to_vec()..);
        records.take(PAGE_BATCHES).map(|record| Ok(codec::decode(&record?.1)?)).collect()
    }

    /// Each gets a new sequence, since the cluster has passed its old one.
    pub(crate) async fn resend(self: Arc<Self>, selection: Selection) -> Result<Tally> {
        let (_turn, mut tally) = (self.sorting.lock().await, Tally::default());
        for id in self.selected(selection).await? {
            let entry = self.refused(id)?;
            let rows = self.rows(&entry)?;
            self.store.check_room()?;
            tally += entry.size;
            self.commit(Durability::Visible, |ledger, changes| {
                take(&entry, ledger, changes);
                enqueue(entry, rows, ledger, changes)
            })
            .await?;
        }
        self.commit(Durability::Synced, |_, _| Ok(())).await.map(|()| tally)
    }

    pub(crate) async fn discard(self: Arc<Self>, selection: Selection) -> Result<Tally> {
        let (_turn, mut tally) = (self.sorting.lock().await, Tally::default());
        for id in self.selected(selection).await? {
            let entry = self.refused(id)?;
            tally += entry.size;
            self.commit(Durability::Visible, |ledger, changes| {
                take(&entry, ledger, changes);
                Ok(())
            })
            .await?;
        }
        self.commit(Durability::Synced, |_, _| Ok(())).await.map(|()| tally)
    }

    /// Oldest first. Fails if any is missing, so that a mistake changes nothing.
    async fn selected(self: &Arc<Self>, Selection { ids, all }: Selection) -> Result<Vec<u64>> {
        if all != ids.is_empty() {
            return Err(error!(Invalid, "select either some batches or all"));
        }
        let buffer = self.clone();
        blocking(move || match all {
            true => buffer
                .records
                .values::<Refused>(SET_ASIDE)
                .map(|it| Ok(it?.entry.sequence))
                .collect(),
            false => {
                ids.into_iter().sorted().dedup().map(|id| buffer.refused(id).map(|_| id)).collect()
            }
        })
        .await
    }

    fn refused(&self, id: u64) -> Result<Entry> {
        let found = self.records.read::<Refused>(&key(SET_ASIDE, id))?;
        found
            .map(|it| it.entry)
            .ok_or_else(|| error!(NotFound, "no batch {id} is set aside; see `runnel buffer list`"))
    }
}

fn take(entry: &Entry, ledger: &mut Ledger, changes: &mut Changes) {
    ledger.set_aside -= entry.size;
    changes.remove(key(SET_ASIDE, entry.sequence));
}
