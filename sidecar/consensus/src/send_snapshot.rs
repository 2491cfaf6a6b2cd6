//! Sends a snapshot to a follower, and resumes it if it is cut off.
//!
//! While the link is down, the step that failed is repeated. If either end restarts, a new transfer
//! begins, which leaves out the payloads that the last one delivered.

use openraft::raft::SnapshotResponse;
use tokio::time::sleep;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    error::{Error, Result, unavailable},
    message::{Request, Response, SnapshotStep},
    network::Network,
    replica_id::ReplicaId,
    snapshot::{Page, Snapshot, SnapshotData},
    types::{Types, Vote},
};

/// How long a step is repeated for a follower that does not answer.
const RESUME_HEARTBEATS: u32 = 120;

/// One snapshot's way to one follower.
pub(crate) struct Transfer<'a> {
    network: &'a Network,
    to: ReplicaId,
    address: &'a str,
    id: Uuid,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(network: &'a Network, to: ReplicaId, address: &'a str) -> Self {
        Self { network, to, address, id: network.host.env().new_uuid() }
    }

    #[tracing::instrument(skip_all, fields(replica = %self.network.from, to = %self.to))]
    pub(crate) async fn send(
        &self,
        vote: Vote,
        Snapshot { meta, snapshot }: Snapshot,
    ) -> Result<SnapshotResponse<Types>> {
        let SnapshotData::Outgoing(mut export) = snapshot else {
            return Err(unavailable("the snapshot has no contents"));
        };
        let mut pages = 0;
        let (first_missing_entry, is_resumed) = match self.call(SnapshotStep::Begin(vote)).await? {
            Response::SnapshotBegun { first_missing_entry, is_resumed } => {
                (first_missing_entry, is_resumed)
            }
            other => return Err(refusal(other)),
        };
        export.skip_payloads_before(first_missing_entry);
        while let Some(mut page) = export.next_page().await? {
            if is_resumed && !page.payloads.is_empty() {
                self.leave_out_delivered(&mut page).await?;
            }
            match self.call_until_answered(SnapshotStep::Page(pages, page)).await? {
                Response::Done => pages += 1,
                other => return Err(refusal(other)),
            }
        }
        match self.call_until_answered(SnapshotStep::End(pages, vote, meta)).await? {
            Response::SnapshotInstalled(response) => Ok(response),
            other => Err(refusal(other)),
        }
    }

    async fn leave_out_delivered(&self, page: &mut Page) -> Result<()> {
        let offer = page.payloads.iter().map(|(key, rows)| (*key, xxh3_64(rows))).collect();
        let mut is_delivered = match self.call_until_answered(SnapshotStep::Offer(offer)).await? {
            Response::SnapshotHas(flags) => flags.into_iter(),
            other => return Err(refusal(other)),
        };
        page.payloads.retain(|_| is_delivered.next() != Some(true));
        Ok(())
    }

    async fn call_until_answered(&self, step: SnapshotStep) -> Result<Response> {
        let host = &self.network.host;
        let deadline = host.env().now() + host.timing.heartbeats(RESUME_HEARTBEATS);
        loop {
            match self.call(step.clone()).await {
                Err(_) if host.env().now() < deadline => sleep(host.timing.heartbeat).await,
                outcome => return outcome,
            }
        }
    }

    async fn call(&self, step: SnapshotStep) -> Result<Response> {
        self.network
            .call(self.to, self.address, Request::Snapshot { transfer: self.id, step })
            .await
    }
}

fn refusal(response: Response) -> Error {
    match response {
        Response::SnapshotRefused(cause) => Error::Unavailable(cause),
        _ => unavailable("the reply is to another request"),
    }
}
