//! Elects a new leader as soon as the old one's process has ended.
//!
//! Missed heartbeats take seconds to count as a failure, since a busy leader misses some too. But the
//! connections of a process that has ended break at once. So each follower keeps a call open to its
//! leader. If that breaks and the leader cannot be called again, the follower gives up the leader's
//! lease and stands for election. It still needs a majority that has given up the lease as well.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use openraft::{async_runtime::WatchReceiver, raft::TransferLeaderRequest};
use tokio::time::{sleep, timeout};

use crate::{
    error::{Result, unavailable},
    member::Member,
    message::{Message, Request, Response},
    replica_id::ReplicaId,
    timing::Timing,
    types::Vote,
};

/// How long a leader keeps a follower's call open.
const LINGER_HEARTBEATS: u32 = 40;
/// How often a follower stands, before it leaves the election to the usual timeout.
const ATTEMPTS: usize = 4;

/// Starts the watch of a replica. It ends when the replica stops or is dropped.
pub(crate) fn spawn(member: &Arc<Member>) {
    let mut metrics = member.raft.server_metrics();
    let timing = member.host().timing;
    let member = Arc::downgrade(member);
    tokio::spawn(async move {
        while let Ok(following) = metrics
            .wait_until(|metrics| metrics.state.is_follower() && metrics.vote.is_committed())
            .await
        {
            let vote = following.vote;
            let leader = vote.leader_id().node_id;
            let address =
                following.membership_config.get_node(&leader).map(|node| node.addr.clone());
            let watch = LeaderWatch {
                member: member.clone(),
                timing,
                vote,
                leader,
                address: address.unwrap_or_default(),
            };
            tokio::select! {
                changed = metrics.wait_until(|metrics| metrics.vote != vote) => if changed.is_err() { return },
                _ = watch.run() => sleep(timing.heartbeat).await,
            }
        }
    });
}

/// A follower's watch on the leader of one term.
struct LeaderWatch {
    member: Weak<Member>,
    timing: Timing,
    vote: Vote,
    leader: ReplicaId,
    address: String,
}

impl LeaderWatch {
    async fn run(&self) -> Result<()> {
        // A replica that has only just started cannot tell a leader's end from its own slow start.
        if !self.member()?.has_heard_from_leader(self.timing.peer_timeout()) {
            return Ok(());
        }
        while self.is_leading_after(self.timing.heartbeats(LINGER_HEARTBEATS)).await.is_ok() {}
        match timeout(self.timing.heartbeat, self.is_leading_after(Duration::ZERO)).await {
            Ok(Ok(false) | Err(_)) => self.stand_for_election().await,
            Ok(Ok(true)) | Err(_) => Ok(()),
        }
    }

    async fn is_leading_after(&self, wait: Duration) -> Result<bool> {
        let request = Message(Request::Linger(wait));
        let reply = self.member()?.host().transport.send(self.leader, &self.address, request);
        Ok(matches!(reply.await?.response, Response::Leading(true)))
    }

    async fn stand_for_election(&self) -> Result<()> {
        let member = self.member()?;
        member.check_not_diverged()?;
        // A transfer to a replica that does not exist only ends the lease.
        let to_nobody = TransferLeaderRequest::new(self.vote, ReplicaId::NOBODY, None);
        let _ = member.raft.handle_transfer_leader(to_nobody).await.map_err(unavailable)?;
        // The voters take turns, so that one of them has won before the next stands.
        let others: Vec<_> = member.raft.voter_ids().filter(|id| *id != self.leader).collect();
        let earlier = others.iter().filter(|id| **id < member.id()).count();
        drop(member);
        let turn = self.timing.heartbeat / 5;
        sleep(turn / 4 + turn * earlier as u32).await;
        for _ in 0..ATTEMPTS {
            self.member()?.raft.trigger().elect(true).await.map_err(unavailable)?;
            sleep(turn * others.len() as u32).await;
        }
        Ok(())
    }

    fn member(&self) -> Result<Arc<Member>> {
        self.member.upgrade().ok_or_else(|| unavailable("the replica has stopped"))
    }
}
