//! The receiving end of the messages between replicas.

use std::{sync::Arc, time::Instant};

use futures::{FutureExt, future::BoxFuture};
use openraft::{async_runtime::WatchReceiver, raft::AppendEntriesResponse};
use runnel_storage::Space;
use uuid::Uuid;

use crate::{
    Import, Member, Message, Reply, Snapshot,
    error::{Result, unavailable},
    log_store::proposal,
    network::{Request, Response, SnapshotStep},
    snapshot::Contents,
};

impl Member {
    pub fn receive(self: &Arc<Self>, Message(request): Message) -> BoxFuture<'_, Result<Reply>> {
        async move {
            let response = self.respond(request).await?;
            Ok(Reply { condition: self.host().condition(), response })
        }
        .boxed()
    }

    async fn respond(self: &Arc<Self>, request: Request) -> Result<Response> {
        let raft = &self.raft;
        Ok(match request {
            Request::Append(request) => {
                if request.entries.iter().filter_map(proposal).any(|it| !it.payloads.is_empty()) {
                    self.host().store.check_room_for_copies()?;
                }
                let response = raft.append_entries(request).await.map_err(unavailable)?;
                if !matches!(response, AppendEntriesResponse::HigherVote(_)) {
                    *self.heard_from_leader.lock() = Some(Instant::now());
                }
                Response::Append(response)
            }
            Request::PreVote(request) => {
                Response::Vote(raft.pre_vote(request).await.map_err(unavailable)?)
            }
            Request::Vote(request) => {
                Response::Vote(raft.vote(request).await.map_err(unavailable)?)
            }
            Request::TakeOver(request) => {
                Response::TakeOver(raft.handle_transfer_leader(request).await.map_err(unavailable)?)
            }
            Request::Probe => Response::Done,
            Request::Snapshot { transfer, step } => {
                // On its own task: were an installation cut short, the next transfer could clear
                // the side that it is about to put into use.
                let member = self.clone();
                let step = async move { member.receive_snapshot(transfer, step).await };
                tokio::spawn(step).await.map_err(unavailable)??
            }
        })
    }

    async fn receive_snapshot(&self, transfer: Uuid, step: SnapshotStep) -> Result<Response> {
        let (store, mut incoming) = (&self.host().store, self.incoming.lock().await);
        if !self.is_running() {
            return Err(unavailable("the replica has stopped"));
        }
        match (step, incoming.as_ref().filter(|(current, _)| *current == transfer)) {
            (SnapshotStep::Begin(vote), _) => {
                // Payloads go straight to their keys, where an earlier leader's entries could overwrite them.
                if self.raft.metrics().borrow_watched().vote != vote {
                    return Err(unavailable("the snapshot is not from this replica's leader"));
                }
                let import = Import::beside(store, self.seat, self.shown.side()).await?;
                *incoming = Some((transfer, import));
                Ok(Response::Begun { first_missing_entry: self.applied_end() })
            }
            (SnapshotStep::Page(page), Some((_, import))) => {
                // Without rows, it may be the news of a deletion that makes room.
                if !page.payloads.is_empty() {
                    store.check_room_for_copies()?;
                }
                import.add(page).await.map(|()| Response::Done)
            }
            (SnapshotStep::End(vote, meta), Some(_)) => {
                *incoming = None;
                let snapshot = Snapshot { meta, snapshot: Contents::InPlace };
                let response =
                    self.raft.install_full_snapshot(vote, snapshot).await.map_err(unavailable)?;
                store.clear(self.seat.shelf(), Space::State(self.shown.side().other())).await?;
                tracing::info!(seat = %self.seat, entries = self.applied_end(), "received a snapshot");
                Ok(Response::Installed(response))
            }
            (_, None) => Err(unavailable("another snapshot has replaced this one")),
        }
    }
}
