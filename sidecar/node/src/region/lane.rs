//! Brings this node's commands to a region's leader, in order, and again if the leader changes.
//! All of them are safe to repeat.

use std::collections::VecDeque;

use futures::{FutureExt, StreamExt, stream::FuturesOrdered};
use runnel_consensus::{Encoded, Leadership, Proposal, Verdict};
use tokio::sync::{mpsc::UnboundedReceiver, oneshot};

use super::{Command, Order};
use crate::{
    Node,
    catalog::GroupId,
    cluster::Propose,
    error::{Result, error},
};

/// A message to a leader on another node ends with the command that passes this.
const FORWARD_BYTES: usize = 4 << 20;

/// One that could not be sent to the followers would block its region's log for good.
const COMMAND_BYTES: usize = 192 << 20;

pub(crate) struct Queued {
    proposal: Encoded,
    answer: oneshot::Sender<Result<Verdict>>,
}

impl Node {
    /// Queues a command behind all that this node queued before. Dropping the future does not withdraw it.
    pub(crate) fn submit(
        &self,
        region: usize,
        proposal: impl Into<Proposal<Command>>,
    ) -> Result<impl Future<Output = Result<Verdict>> + Send + 'static> {
        let (answer, verdict) = oneshot::channel();
        // If the lane has ended, the answer is dropped with the command.
        let _ = self.regions[region]
            .lane
            .send(Queued { proposal: self.encode(proposal.into())?, answer });
        Ok(verdict
            .map(|it| it.unwrap_or_else(|_| Err(error!(Unavailable, "the node is stopping")))))
    }

    pub(super) fn encode(
        &self,
        Proposal { command, payloads }: Proposal<Command>,
    ) -> Result<Encoded> {
        let command = Order { catalog_version: self.catalog.state().version(), command };
        match (Proposal { command, payloads }).encode()? {
            encoded if encoded.bytes() <= COMMAND_BYTES => Ok(encoded),
            encoded => Err(error!(
                Invalid,
                "a change of {} bytes is too large to replicate",
                encoded.bytes()
            )),
        }
    }

    pub(crate) async fn run_lane(self, region: usize, queue: UnboundedReceiver<Queued>) {
        let mut lane = Lane { group: GroupId::Region(region), queue, unanswered: VecDeque::new() };
        while let Some(first) = lane.queue.recv().await {
            lane.unanswered.push_back(first);
            while !lane.unanswered.is_empty() {
                if let Ok(leadership) = self.leadership(lane.group) {
                    lane.submit_here(&leadership).await;
                }
                lane.forward(&self).await;
            }
        }
    }
}

struct Lane {
    group: GroupId,
    queue: UnboundedReceiver<Queued>,
    unanswered: VecDeque<Queued>,
}

impl Lane {
    /// Submits commands as they come, until all are answered or one fails.
    async fn submit_here(&mut self, leadership: &Leadership) {
        let mut verdicts = FuturesOrdered::new();
        while !self.unanswered.is_empty() {
            while let Some(next) = self.unanswered.get(verdicts.len()) {
                verdicts.push_back(leadership.submit(next.proposal.clone()).await);
            }
            tokio::select! {
                Some(next) = self.queue.recv() => self.unanswered.push_back(next),
                Some(verdict) = verdicts.next() => match verdict {
                    Ok(verdict) => self.answer(Ok(verdict)),
                    Err(_) => return,
                },
            }
        }
    }

    /// Sends one message, since a second one could overtake it.
    async fn forward(&mut self, node: &Node) {
        self.take_queued();
        let (mut proposals, mut bytes) = (Vec::new(), 0);
        for Queued { proposal, .. } in &self.unanswered {
            if bytes >= FORWARD_BYTES {
                break;
            }
            bytes += proposal.bytes();
            proposals.push(proposal.clone());
        }
        if proposals.is_empty() {
            return;
        }
        match node.ask_leader(self.group, Propose { group: self.group, proposals }).await {
            Ok(verdicts) => verdicts.into_iter().for_each(|verdict| self.answer(Ok(verdict))),
            Err(error) => {
                self.take_queued();
                (0..self.unanswered.len()).for_each(|_| self.answer(Err(error.clone())));
            }
        }
    }

    fn take_queued(&mut self) {
        self.unanswered.extend(std::iter::from_fn(|| self.queue.try_recv().ok()));
    }

    fn answer(&mut self, verdict: Result<Verdict>) {
        if let Some(Queued { answer, .. }) = self.unanswered.pop_front() {
            let _ = answer.send(verdict);
        }
    }
}
