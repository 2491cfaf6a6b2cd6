//! The receiving side of the messages between replicas.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use openraft::{
    LogIdOptionExt,
    async_runtime::WatchReceiver,
    raft::{AppendEntriesRequest, AppendEntriesResponse},
};
use runnel_storage::Space;
use uuid::Uuid;

use crate::{
    error::{Result, unavailable},
    member::Member,
    message::{Message, Reply, Request, Response, SnapshotStep},
    snapshot::{Import, Snapshot, SnapshotData},
    types::{Types, proposal},
};

impl Member {
    /// Handles a message that another replica of the group gave to its transport.
    pub fn receive(self: &Arc<Self>, Message(request): Message) -> BoxFuture<'_, Result<Reply>> {
        async move {
            let response = self.respond(request).await?;
            Ok(Reply { health: self.host().health(), response })
        }
        .boxed()
    }

    async fn respond(self: &Arc<Self>, request: Request) -> Result<Response> {
        let raft = &self.raft;
        Ok(match request {
            Request::Append(request) => Response::Append(self.receive_entries(request).await?),
            Request::PreVote(request) => {
                Response::Vote(raft.pre_vote(request).await.map_err(unavailable)?)
            }
            Request::Vote(request) => {
                Response::Vote(raft.vote(request).await.map_err(unavailable)?)
            }
            Request::TransferLeader(request) => Response::TransferLeader(
                raft.handle_transfer_leader(request).await.map_err(unavailable)?,
            ),
            Request::Probe => Response::Done,
            Request::Snapshot { transfer, step } => {
                // The step gets its own task, so that it ends even if the request is cancelled.
                // Otherwise the next transfer could clear the side that is about to become active.
                let member = self.clone();
                let step = async move { member.receive_snapshot(transfer, step).await };
                tokio::spawn(step).await.map_err(unavailable)??
            }
        })
    }

    async fn receive_entries(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> Result<AppendEntriesResponse<Types>> {
        check_consecutive(&request)?;
        let mut proposals = request.entries.iter().filter_map(proposal);
        if proposals.any(|proposal| !proposal.payloads.is_empty()) {
            self.host().store.check_space_for_replication()?;
        }
        let response = self.raft.append_entries(request).await.map_err(unavailable)?;
        if !matches!(response, AppendEntriesResponse::HigherVote(_)) {
            *self.heard_from_leader_at.lock() = Some(self.host().env().now());
        }
        Ok(response)
    }

    #[tracing::instrument(skip_all, fields(replica = %self.id(), %transfer))]
    async fn receive_snapshot(&self, transfer: Uuid, step: SnapshotStep) -> Result<Response> {
        let store = &self.host().store;
        let mut incoming = self.incoming_snapshot.lock().await;
        if !self.is_running() {
            return Err(unavailable("the replica has stopped"));
        }
        match (step, incoming.as_ref().filter(|(current, _)| *current == transfer)) {
            (SnapshotStep::Begin(vote), _) => {
                // Payloads have no spare side, and are written under their final keys. So the
                // replica must already follow the sender, or an earlier leader's entries could
                // overwrite them.
                if self.raft.metrics().borrow_watched().vote != vote {
                    return Err(unavailable("the snapshot is not from this replica's leader"));
                }
                let spare = self.progress.active_side().other();
                *incoming = Some((transfer, Import::into_side(store, self.id(), spare).await?));
                Ok(Response::SnapshotBegun { first_missing_entry: self.applied_end() })
            }
            (SnapshotStep::Page(page), Some((_, import))) => {
                // A page without rows is accepted even on a full disk, because the snapshot may
                // bring a deletion that frees space.
                if !page.payloads.is_empty() {
                    store.check_space_for_replication()?;
                }
                import.add(page).await.map(|()| Response::Done)
            }
            (SnapshotStep::End(vote, meta), Some(_)) => {
                *incoming = None;
                let snapshot = Snapshot { meta, snapshot: SnapshotData::InStore };
                let response =
                    self.raft.install_full_snapshot(vote, snapshot).await.map_err(unavailable)?;
                // The spare side now has the old state, or the snapshot if openraft declined it.
                let spare = self.progress.active_side().other();
                store.clear(self.id().namespace(), Space::State(spare)).await?;
                tracing::info!(entries = self.applied_end(), "received a snapshot");
                Ok(Response::SnapshotInstalled(response))
            }
            (_, None) => Err(unavailable("another snapshot has replaced this one")),
        }
    }
}

/// Refuses entries that do not follow one another. A leader with a damaged log could send such
/// entries, and openraft checks for them only in debug builds.
fn check_consecutive(request: &AppendEntriesRequest<Types>) -> Result<()> {
    for (expected, entry) in (request.prev_log_id.next_index()..).zip(&request.entries) {
        let index = entry.log_id.index;
        if index != expected {
            return Err(unavailable(format!(
                "the leader sent entry {index} in place of {expected}"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use openraft::entry::RaftEntry;

    use super::*;
    use crate::{
        replica_id::ReplicaId,
        types::{Entry, LeaderId, LogId, Vote},
    };

    #[test]
    fn entries_with_a_gap_are_refused() {
        let log_id = |index| LogId::new(LeaderId { term: 1, node_id: ReplicaId(1) }, index);
        let is_accepted = |previous: Option<u64>, indexes: &[u64]| {
            let request = AppendEntriesRequest {
                vote: Vote::new_committed(1, ReplicaId(1)),
                prev_log_id: previous.map(log_id),
                entries: indexes.iter().map(|index| Entry::new_blank(log_id(*index))).collect(),
                leader_commit: None,
            };
            check_consecutive(&request).is_ok()
        };
        assert!(is_accepted(None, &[0, 1]));
        assert!(is_accepted(Some(4), &[]));
        assert!(is_accepted(Some(4), &[5, 6]));
        assert!(!is_accepted(Some(4), &[6]));
        assert!(!is_accepted(Some(4), &[5, 7]));
    }
}
