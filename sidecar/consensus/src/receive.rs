//! The receiving side of the messages between replicas.

use std::{mem, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use openraft::{
    LogIdOptionExt,
    raft::{AppendEntriesRequest, AppendEntriesResponse},
};
use tokio::time::timeout;

use crate::{
    error::{Result, unavailable},
    member::Member,
    message::{Message, Reply, Request, Response},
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
        self.check_not_diverged()?;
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
            Request::Linger(wait) => match timeout(wait, self.stopped()).await {
                Ok(stopped) => return Err(stopped),
                Err(_) => Response::Leading(self.leadership().is_ok()),
            },
            Request::Snapshot { transfer, step } => {
                // The step gets its own task, so that it ends even if the request is cancelled.
                // Otherwise the next transfer could clear the side that is about to become active.
                let member = self.clone();
                let step = async move { member.receive_snapshot(transfer, step).await };
                let outcome = tokio::spawn(step).await.map_err(unavailable)?;
                outcome.unwrap_or_else(|error| Response::SnapshotRefused(error.to_string()))
            }
        })
    }

    async fn receive_entries(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> Result<AppendEntriesResponse<Types>> {
        check_consecutive(&request)?;
        self.check_entries(&request)?;
        let mut proposals = request.entries.iter().filter_map(proposal);
        if proposals.any(|proposal| !proposal.payloads.is_empty()) {
            self.host().store.check_space_for_replication()?;
        }
        let response = self.raft.append_entries(request).await.map_err(unavailable)?;
        if !matches!(response, AppendEntriesResponse::HigherVote(_)) {
            *self.heard_from_leader_at.lock() = Some(self.host().env().now());
            self.cut_off.send_if_modified(mem::take);
        }
        Ok(response)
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
        let log_id = |index| LogId::new(LeaderId { term: 1.into(), node_id: ReplicaId(1) }, index);
        let is_accepted = |previous: Option<u64>, indexes: &[u64]| {
            let request = AppendEntriesRequest {
                vote: Vote::new_committed(1.into(), ReplicaId(1)),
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
