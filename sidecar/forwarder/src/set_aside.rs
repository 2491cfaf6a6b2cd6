//! The batches that the cluster has refused. They stay until a user resends or discards them.

use std::sync::Arc;

use itertools::Itertools;
use runnel_error::{Result, blocking, error};
use runnel_proto::Selection;
use runnel_storage::{Changes, Durability, codec};

use crate::{
    buffer::{Buffer, dequeue, enqueue},
    records::{BufferState, Entry, Refused, SET_ASIDE, Sent, Tally, key},
};

/// The batches in one page of a listing.
const PAGE_BATCHES: usize = 1_000;
/// How much of a refusal is kept. This holds a page under the 4 MiB that gRPC clients accept by
/// default.
const REFUSAL_BYTES: usize = 1_024;

impl Buffer {
    /// Moves the first waiting batch out of the queue.
    ///
    /// `before` is what had been sent before the call in which the batch was refused. It is
    /// recorded again, because the cluster stores nothing that a call sends after a refused batch.
    pub(crate) async fn set_aside(
        &self,
        mut entry: Entry,
        mut refusal: String,
        before: Sent,
    ) -> Result<()> {
        refusal.truncate(refusal.floor_char_boundary(REFUSAL_BYTES));
        entry.may_be_stored |= entry.sequence < before.end;
        tracing::warn!(id = entry.sequence, stream = %entry.stream, rows = entry.size.rows, refusal, "set a batch aside");
        // This is synced. If a crash undid it after a later batch was stored, the cluster would
        // take this batch for a repeat and acknowledge it.
        self.commit(Durability::Synced, |state, changes| {
            dequeue(&entry, state, changes);
            state.set_aside += entry.size;
            state.sent = before;
            Ok(changes.write(key(SET_ASIDE, entry.sequence), &Refused { entry, refusal })?)
        })
        .await
    }

    /// One page of the batches that are set aside, from the one after `after_id`.
    pub(crate) async fn list_set_aside(&self, after_id: u64) -> Result<Vec<Refused>> {
        let records = self.records.clone();
        blocking(self.store.env(), move || {
            let page = records.scan(SET_ASIDE, after_id.saturating_add(1).to_be_bytes().to_vec()..);
            page.take(PAGE_BATCHES).map(|record| Ok(codec::decode(&record?.1)?)).collect()
        })
        .await
    }

    /// Moves batches to the end of the queue. Each gets a new sequence, because the cluster would
    /// take its old one for a repeat.
    pub(crate) async fn resend(self: Arc<Self>, selection: Selection) -> Result<Tally> {
        let _exclusive = self.set_aside_lock.lock().await;
        let mut tally = Tally::default();
        for id in self.selected(selection).await? {
            let buffer = self.clone();
            let read = move || {
                let entry = buffer.refused(id)?;
                let rows = buffer.rows(&entry)?;
                buffer.store.check_space()?;
                Ok((entry, rows))
            };
            let (entry, rows) = blocking(self.store.env(), read).await?;
            tally += entry.size;
            self.commit(Durability::Visible, |state, changes| {
                remove_set_aside(&entry, state, changes);
                enqueue(Entry { writer: Some(self.writer), ..entry }, rows, state, changes)
            })
            .await?;
        }
        self.commit(Durability::Synced, |_, _| Ok(())).await.map(|()| tally)
    }

    /// Deletes batches for good.
    pub(crate) async fn discard(self: Arc<Self>, selection: Selection) -> Result<Tally> {
        let _exclusive = self.set_aside_lock.lock().await;
        let mut tally = Tally::default();
        for id in self.selected(selection).await? {
            let buffer = self.clone();
            let entry = blocking(self.store.env(), move || buffer.refused(id)).await?;
            tally += entry.size;
            self.commit(Durability::Visible, |state, changes| {
                remove_set_aside(&entry, state, changes);
                Ok(())
            })
            .await?;
        }
        self.commit(Durability::Synced, |_, _| Ok(())).await.map(|()| tally)
    }

    /// The ids in a selection, oldest first. Fails if any is missing, so that a mistake changes
    /// nothing.
    async fn selected(self: &Arc<Self>, Selection { ids, all }: Selection) -> Result<Vec<u64>> {
        if all != ids.is_empty() {
            return Err(error!(Invalid, "select either some batches or all"));
        }
        let buffer = self.clone();
        blocking(self.store.env(), move || match all {
            true => buffer
                .records
                .values::<Refused>(SET_ASIDE)
                .map(|refused| Ok(refused?.entry.sequence))
                .collect(),
            false => {
                ids.into_iter().sorted().dedup().map(|id| buffer.refused(id).map(|_| id)).collect()
            }
        })
        .await
    }

    /// Reads the entry of a batch that is set aside. Blocks.
    fn refused(&self, id: u64) -> Result<Entry> {
        let found = self.records.read::<Refused>(&key(SET_ASIDE, id))?;
        found
            .map(|refused| refused.entry)
            .ok_or_else(|| error!(NotFound, "no batch {id} is set aside; see `runnel buffer list`"))
    }
}

fn remove_set_aside(entry: &Entry, state: &mut BufferState, changes: &mut Changes) {
    state.set_aside -= entry.size;
    changes.remove(key(SET_ASIDE, entry.sequence));
}
