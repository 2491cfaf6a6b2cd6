//! A poll, on the node that its consumer is connected to. The coordinator leases the rows, and this
//! node reads them, so that they do not pass through the coordinator.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_proto::{Gap, PollResponse, Reason};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Change, MemberId,
    claim::Claim,
    claims::{Claimed, Claims},
    message::{Packed, Packer},
    receipt,
};
use crate::{
    Node,
    catalog::{Catalog, GroupId},
    error::{Result, blocking},
    region::{Commit, count_rows},
};

/// A poll that is getting through rows that its topic does not show goes on this much past its wait.
pub(super) const OVERTIME: Duration = Duration::from_millis(500);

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
    pub(crate) async fn poll(&self, poll: Poll, accepts_lz4: bool) -> Result<PollResponse> {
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
            let Claimed { claims, gaps, catalog_version, has_ended, more_soon } =
                self.ask_leader_with(GroupId::Catalog, ask).await??;
            let (catalog, has_claims) =
                (self.catalog_at(catalog_version).await?, !claims.is_empty());
            // The coordinator cannot tell if root's password has changed during the wait.
            self.rights(&poll.member.caller, &catalog)?;
            let Packed { messages, passed, unused, .. } =
                self.read_claims(claims, catalog.clone(), accepts_lz4).await?;
            let gaps: Vec<Gap> =
                gaps.iter().filter_map(|gap| report(gap, &catalog)).try_collect()?;
            let is_empty = messages.is_empty() && gaps.is_empty();
            let ended = has_ended && is_empty && unused.is_empty();
            if !passed.is_empty() || !unused.is_empty() {
                self.coordinate(&poll.member, Change::Unsent { passed, unused }).await?;
            }
            // Having passed rows over is no proof that there is no data.
            let may_have_more = has_claims && is_empty && !ended;
            if !may_have_more || Instant::now() >= deadline + OVERTIME {
                return Ok(PollResponse {
                    messages,
                    gaps,
                    ended,
                    more_soon: more_soon || may_have_more,
                });
            }
            is_first = false;
        }
    }

    async fn read_claims(
        &self,
        claims: Vec<Claim>,
        catalog: Arc<Catalog>,
        accepts_lz4: bool,
    ) -> Result<Packed> {
        let by_region = claims.into_iter().into_group_map_by(|claim| claim.region).into_iter();
        let read = by_region.map(async |(region, claims)| {
            match self.payloads(region, claims.iter().flat_map(Claim::payload_keys).collect()).await
            {
                // Retention has taken some. The next round reports those, and offers the rest again.
                Err(error) if error.reason == Reason::NotFound => Ok((claims, None)),
                payloads => payloads.map(|payloads| (claims, Some(payloads))),
            }
        });
        let read = try_join_all(read).await?;
        blocking(move || {
            let (mut packed, precision) = (Packed::default(), catalog.cluster().precision);
            for (claims, payloads) in read {
                let Some(mut payloads) = payloads.map(Vec::into_iter) else {
                    packed.unused.extend(claims.iter().map(Claim::passed_over));
                    continue;
                };
                for claim in &claims {
                    let payloads = payloads.by_ref().take(claim.parts_to_read().count()).collect();
                    // Either may have been dropped since the claim.
                    if let Some(topic) = catalog.topic_of(claim.reader)
                        && let Some(stream) = catalog.streams.get(claim.partition.stream)
                    {
                        Packer { claim, topic, stream, precision, accepts_lz4 }
                            .pack(payloads, &mut packed)?;
                    }
                }
            }
            Ok(packed)
        })
        .await
    }
}

fn report(gap: &Commit, catalog: &Catalog) -> Option<Result<Gap>> {
    let (topic, stream) =
        (catalog.topic_of(gap.reader)?, catalog.streams.get(gap.partition.stream)?);
    Some(receipt::write(gap).map(|receipt| Gap {
        topic: topic.name.to_string(),
        stream: stream.name.to_string(),
        partition: gap.partition.index.into(),
        lost_rows: count_rows(&gap.lost),
        receipt,
    }))
}
