//! Receives a snapshot into the spare side, and installs it.

use openraft::async_runtime::WatchReceiver;
use runnel_storage::{Changes, Durability, Space};
use uuid::Uuid;

use crate::{
    error::{Result, unavailable},
    keys,
    member::Member,
    message::{Response, SnapshotStep},
    snapshot::{Import, IncomingSnapshot, Snapshot, SnapshotData},
};

impl Member {
    #[tracing::instrument(skip_all, fields(replica = %self.id(), %transfer))]
    pub(crate) async fn receive_snapshot(
        &self,
        transfer: Uuid,
        step: SnapshotStep,
    ) -> Result<Response> {
        let store = &self.host().store;
        let mut incoming = self.incoming_snapshot.lock().await;
        if !self.is_running() {
            return Err(unavailable("the replica has stopped"));
        }
        match (step, incoming.as_mut().filter(|current| current.transfer == transfer)) {
            (SnapshotStep::Begin(vote), _) => {
                // Payloads have no spare side, and are written under their final keys. So the
                // replica must already follow the sender, or an earlier leader's entries could
                // overwrite them.
                if self.raft.metrics().borrow_watched().vote != vote {
                    return Err(unavailable("the snapshot is not from this replica's leader"));
                }
                let spare = self.progress.active_side().other();
                // If this is cancelled, no transfer may go on with a side that is half cleared.
                *incoming = None;
                let import = Import::into_side(store, self.id(), spare).await?;
                *incoming = Some(IncomingSnapshot { transfer, import, pages: 0 });
                let is_resumed = self.set_receiving(true).await?;
                Ok(Response::SnapshotBegun { first_missing_entry: self.applied_end(), is_resumed })
            }
            (SnapshotStep::Page(before, _) | SnapshotStep::End(before, ..), Some(current))
                if before > current.pages =>
            {
                Err(unavailable("the snapshot's first pages are missing"))
            }
            (SnapshotStep::Offer(payloads), Some(current)) => {
                current.import.has(payloads).await.map(Response::SnapshotHas)
            }
            (SnapshotStep::Page(before, page), Some(current)) => {
                // A page without rows is accepted even on a full disk, because the snapshot may
                // bring a deletion that frees space.
                if !page.payloads.is_empty() {
                    store.check_space_for_replication()?;
                }
                current.import.add(page).await?;
                current.pages = current.pages.max(before + 1);
                Ok(Response::Done)
            }
            (SnapshotStep::End(_, vote, meta), Some(_)) => {
                *incoming = None;
                let received = Space::State(self.progress.active_side().other());
                let received = store.records(self.id().namespace(), received);
                self.check_history(&self.history_of(received, meta.last_log_id).await?)?;
                let snapshot = Snapshot { meta, snapshot: SnapshotData::InStore };
                let response =
                    self.raft.install_full_snapshot(vote, snapshot).await.map_err(unavailable)?;
                // The spare side now has the old state, or the snapshot if openraft declined it.
                let spare = self.progress.active_side().other();
                store.clear(self.id().namespace(), Space::State(spare)).await?;
                self.set_receiving(false).await?;
                tracing::info!(entries = self.applied_end(), "received a snapshot");
                Ok(Response::SnapshotInstalled(response))
            }
            (_, None) => Err(unavailable("another snapshot has replaced this one")),
        }
    }

    /// Records whether a transfer is under way, and returns whether one was.
    async fn set_receiving(&self, is_receiving: bool) -> Result<bool> {
        let store = &self.host().store;
        let records = store.records(self.id().namespace(), Space::Log);
        let was_receiving = store.env().blocking(move || records.read(keys::RECEIVING_SNAPSHOT));
        let was_receiving = was_receiving.await.map_err(unavailable)??.unwrap_or(false);
        let mut changes = Changes::new(self.id().namespace(), Space::Log);
        changes.write(keys::RECEIVING_SNAPSHOT, &is_receiving)?;
        store.write(changes, Durability::Visible).await?;
        Ok(was_receiving)
    }
}
