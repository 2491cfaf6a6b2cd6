//! A poll, on the node that its consumer is connected to. The coordinator leases the rows, and this
//! node reads them, so that they do not pass through the coordinator.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_proto::{Message, PollResponse};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    MemberId,
    claims::{Claimed, Claims},
    coordinator::Change,
    message::Claim,
};
use crate::{
    Node,
    catalog::GroupId,
    error::{Result, blocking},
    region::Commit,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Poll {
    pub(crate) member: MemberId,
    pub(crate) wait: Duration,
    pub(crate) max_bytes: u64,
    pub(crate) number: u64,
    pub(crate) call: Call,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    /// Tells the consumer's call from a repeat of it, which has the same number.
    pub(super) id: Uuid,
    /// Rises each time that this node asks the coordinator.
    pub(super) attempt: u32,
}

impl Call {
    pub(crate) fn new() -> Self {
        Self { id: Uuid::new_v4(), attempt: 0 }
    }
}

impl Node {
    pub(crate) async fn poll(&self, poll: Poll) -> Result<PollResponse> {
        let (deadline, mut attempt, mut is_first) = (Instant::now() + poll.wait, 0, true);
        loop {
            let ask = || {
                attempt += 1;
                let wait = deadline.saturating_duration_since(Instant::now());
                Claims {
                    poll: Poll { wait, call: Call { attempt, ..poll.call }, ..poll.clone() },
                    is_first,
                }
            };
            let Claimed { claims, catalog_version, has_ended } =
                self.ask_leader_with(GroupId::Catalog, ask).await??;
            let has_claims = !claims.is_empty();

            let by_region = claims.into_iter().into_group_map_by(|claim| claim.region).into_iter();
            let read =
                by_region.map(|(region, claims)| self.read_claims(region, claims, catalog_version));
            let outcomes = try_join_all(read).await?.into_iter().flatten();
            let (messages, passed_over): (Vec<_>, Vec<_>) = outcomes.partition_result();
            if !passed_over.is_empty() {
                self.coordinate(&poll.member, Change::PassOver(passed_over)).await?;
            }
            // Having passed rows over is no proof that there is no data, however long it took.
            if !messages.is_empty() || has_ended || !has_claims {
                return Ok(PollResponse { ended: has_ended && messages.is_empty(), messages });
            }
            is_first = false;
        }
    }

    /// Each claim's message or, if the topic shows none of its rows, what passes it over.
    async fn read_claims(
        &self,
        region: usize,
        claims: Vec<Claim>,
        catalog_version: u64,
    ) -> Result<Vec<Result<Message, (usize, Commit)>>> {
        let catalog = self.catalog_at(catalog_version).await?;
        let payloads =
            self.payloads(region, claims.iter().map(Claim::payload_key).collect()).await?;
        blocking(move || {
            let mut outcomes = Vec::new();
            for (claim, payload) in claims.into_iter().zip(payloads) {
                // Either may have been dropped since the claim.
                if let Some(topic) = catalog.topic_of(claim.reader)
                    && let Some(stream) = catalog.streams.get(claim.partition.stream)
                {
                    let message = claim.message(payload, topic, stream)?;
                    outcomes.push(message.ok_or_else(|| (region, claim.receipt(Vec::new()))));
                }
            }
            Ok(outcomes)
        })
        .await
    }
}
