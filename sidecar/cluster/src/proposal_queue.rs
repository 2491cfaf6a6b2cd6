//! Brings this node's commands to a region's leader in order, and again if the leader changes.
//!
//! Every command that goes through here must be safe to apply twice.

use std::collections::VecDeque;

use futures::{StreamExt, stream::FuturesOrdered};
use runnel_catalog::GroupId;
use runnel_consensus::{Encoded, Leadership, Outcome};
use runnel_error::Result;
use tokio::sync::{mpsc::UnboundedReceiver, oneshot};

use crate::{
    replicas::{Propose, Replicas},
    router::Router,
};

/// A message to a remote leader takes no further command once it has this many bytes.
const MESSAGE_TARGET_BYTES: usize = 4 << 20;

pub(crate) struct Queued {
    pub(crate) proposal: Encoded,
    pub(crate) outcome: oneshot::Sender<Result<Outcome>>,
}

pub(crate) struct ProposalQueue {
    group: GroupId,
    incoming: UnboundedReceiver<Queued>,
    /// The commands that have no outcome yet, oldest first.
    pending: VecDeque<Queued>,
}

impl ProposalQueue {
    pub(crate) fn new(region: usize, incoming: UnboundedReceiver<Queued>) -> Self {
        Self { group: GroupId::Region(region), incoming, pending: VecDeque::new() }
    }

    pub(crate) async fn run(mut self, replicas: Replicas, router: Router) {
        while let Some(first) = self.incoming.recv().await {
            self.pending.push_back(first);
            while !self.pending.is_empty() {
                if let Ok(leadership) = replicas.leadership(self.group) {
                    tokio::select! {
                        biased;
                        () = replicas.catalog().cut_off() => {}
                        () = self.submit_locally(&leadership) => {}
                    }
                }
                self.forward(&router).await;
            }
        }
    }

    /// Submits commands as they come, until all have an outcome or the term ends.
    async fn submit_locally(&mut self, leadership: &Leadership) {
        let mut outcomes = FuturesOrdered::new();
        while !self.pending.is_empty() {
            while let Some(next) = self.pending.get(outcomes.len()) {
                outcomes.push_back(leadership.submit(next.proposal.clone()).await);
            }
            tokio::select! {
                Some(next) = self.incoming.recv() => self.pending.push_back(next),
                Some(outcome) = outcomes.next() => match outcome {
                    Ok(outcome) => self.complete_oldest(Ok(outcome)),
                    Err(_) => return,
                },
            }
        }
    }

    /// Sends one message to the leader and waits for it, because a second one could overtake it.
    async fn forward(&mut self, router: &Router) {
        self.take_incoming();
        let mut proposals = Vec::new();
        let mut bytes = 0;
        for Queued { proposal, .. } in &self.pending {
            if bytes >= MESSAGE_TARGET_BYTES {
                break;
            }
            bytes += proposal.bytes();
            proposals.push(proposal.clone());
        }
        if proposals.is_empty() {
            return;
        }
        match router.call_leader(self.group, Propose { group: self.group, proposals }).await {
            Ok(outcomes) => {
                outcomes.into_iter().for_each(|outcome| self.complete_oldest(Ok(outcome)))
            }
            // The commands behind the failed ones fail too, or they would be applied out of order.
            Err(error) => {
                self.take_incoming();
                while !self.pending.is_empty() {
                    self.complete_oldest(Err(error.clone()));
                }
            }
        }
    }

    fn take_incoming(&mut self) {
        self.pending.extend(std::iter::from_fn(|| self.incoming.try_recv().ok()));
    }

    fn complete_oldest(&mut self, outcome: Result<Outcome>) {
        if let Some(oldest) = self.pending.pop_front() {
            // The proposer may have stopped waiting.
            let _ = oldest.outcome.send(outcome);
        }
    }
}
