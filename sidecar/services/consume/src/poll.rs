//! A poll, on the node that its consumer is connected to. The coordinator leases the rows and this
//! node reads them, so that they do not pass through the coordinator unless they are few.

use std::sync::Arc;

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_auth::Direction;
use runnel_catalog::{Catalog, GroupId};
use runnel_env::{Purpose, Reservation};
use runnel_error::{Result, blocking};
use runnel_proto::{Gap, PollResponse, Reason};
use runnel_region::{Commit, StoredRows, count_rows};

use crate::{
    acquire::Acquire,
    acquired::AcquiredBatch,
    member_requests::MemberRequest,
    message::{Packed, Packer},
    receipt,
    request::{MAX_OVERTIME, Poll, PollCall},
    round::Acquired,
    service::ConsumerGroups,
    view::StreamView,
};

/// Up to this size, packing a response takes less time than handing it to a blocking thread.
const MAX_INLINE_BYTES: u64 = 16 << 10;

/// The acquired batches of one region, with their stored bytes.
struct Fetched {
    batches: Vec<AcquiredBatch>,
    /// One for each part to read, in order. `None` if any has been removed or repacked since.
    payloads: Option<Vec<StoredRows>>,
}

impl ConsumerGroups {
    /// Leases the next messages to a member, and waits for some if there are none. With
    /// `accepts_lz4`, a batch that is stored compressed may be sent as it is. The reservation
    /// is for the response.
    #[tracing::instrument(level = "debug", skip_all, fields(group = %poll.member.group))]
    pub async fn poll(&self, poll: Poll, accepts_lz4: bool) -> Result<(PollResponse, Reservation)> {
        let deadline = self.env.now() + poll.wait;
        // The coordinator checks the caller. It may be newer than this node's catalog.
        let rights = self.authorizer.recent_rights(&poll.member.caller).ok();
        let meter = rights
            .map(|rights| self.authorizer.meter(&rights, Direction::Read))
            .unwrap_or_default();
        // A poll that is over its quota still goes to the coordinator. If it is a retry, that frees
        // the rows of the response that was lost.
        let is_over_quota = !meter.is_paid_within(poll.wait).await;
        let max_bytes = if is_over_quota { 0 } else { poll.max_bytes };
        let mut attempt = 0;
        let mut is_first = true;
        loop {
            let next_request = || {
                attempt += 1;
                let wait = deadline.saturating_duration_since(self.env.now());
                let call = PollCall { attempt, ..poll.call };
                Acquire { poll: Poll { wait, max_bytes, call, ..poll.clone() }, is_first }
            };
            let Acquired { batches, gaps, catalog_version, has_ended, more_soon, warnings } =
                self.router.call_leader_with(GroupId::Catalog, next_request).await??;
            let catalog = self.catalog.at_least(catalog_version).await?;
            // Root's password may have changed during the wait, which the coordinator cannot tell.
            self.authorizer.rights(&poll.member.caller, &catalog)?;

            let has_batches = !batches.is_empty();
            meter.count(batches.iter().map(AcquiredBatch::bytes).sum::<u64>() as usize);
            // The rows are in memory twice while the response is encoded.
            let bytes =
                2 * batches.iter().map(AcquiredBatch::bytes).sum::<u64>() + block_bytes(&batches);
            let bytes = bytes as usize;
            let memory = self.env.memory().reserve(Purpose::Reply, bytes).await?;
            let Packed { messages, passed, unused, failed, .. } =
                self.read_messages(batches, catalog.clone(), accepts_lz4).await?;
            let gaps: Vec<Gap> =
                gaps.iter().filter_map(|gap| describe_gap(gap, &catalog)).try_collect()?;
            let is_empty = messages.is_empty() && gaps.is_empty();
            let ended = has_ended && is_empty && unused.is_empty();
            if !passed.is_empty() || !unused.is_empty() || !failed.is_empty() {
                let unsent = MemberRequest::Unsent { passed, unused, failed };
                self.coordinate(&poll.member, unsent).await?;
            }
            // If the topic filtered out all that was acquired, later rows may still match.
            let may_have_more = has_batches && is_empty && !ended;
            if !may_have_more || self.env.now() >= deadline + MAX_OVERTIME {
                let more_soon = more_soon || may_have_more || is_over_quota;
                return Ok((PollResponse { messages, gaps, ended, more_soon, warnings }, memory));
            }
            is_first = false;
        }
    }

    async fn read_messages(
        &self,
        batches: Vec<AcquiredBatch>,
        catalog: Arc<Catalog>,
        accepts_lz4: bool,
    ) -> Result<Packed> {
        let bytes: u64 = batches.iter().map(AcquiredBatch::bytes).sum();
        let has_blocks =
            batches.iter().flat_map(|batch| &batch.parts).any(|part| part.batch.is_repacked());
        let is_quick = bytes <= MAX_INLINE_BYTES && !has_blocks;
        // The regions keep the coordinator's order, which it rotates so that none starves.
        let regions = batches.iter().map(|batch| batch.region).unique().collect_vec();
        let mut by_region = batches.into_iter().into_group_map_by(|batch| batch.region);
        let fetches = regions
            .into_iter()
            .map(|region| self.fetch(region, by_region.remove(&region).unwrap_or_default()));
        let fetched = try_join_all(fetches).await?;
        let pack = move || pack_all(fetched, &catalog, accepts_lz4);
        if is_quick { pack() } else { blocking(&self.env, pack).await }
    }

    #[tracing::instrument(level = "debug", skip_all, fields(region = region))]
    async fn fetch(&self, region: usize, batches: Vec<AcquiredBatch>) -> Result<Fetched> {
        let parts = batches.iter().flat_map(AcquiredBatch::parts_to_read);
        if let attached @ Some(_) =
            parts.map(|part| part.payload.clone().map(StoredRows::from)).collect()
        {
            return Ok(Fetched { batches, payloads: attached });
        }
        let keys = batches.iter().flat_map(AcquiredBatch::payload_keys).collect();
        let payloads = match self.regions.payloads(region, keys).await {
            Err(error) if error.reason == Reason::NotFound => None,
            payloads => Some(payloads?),
        };
        Ok(Fetched { batches, payloads })
    }
}

/// The stored size of the blocks that the batches are in.
fn block_bytes(batches: &[AcquiredBatch]) -> u64 {
    let parts = batches.iter().flat_map(|acquired| {
        acquired.parts_to_read().map(|part| (acquired.partition, &part.batch))
    });
    let repacked = parts.filter(|(_, batch)| batch.is_repacked());
    let blocks = repacked.unique_by(|(partition, batch)| batch.payload_key(*partition));
    blocks.map(|(_, batch)| batch.summary.stored_bytes).sum()
}

fn pack_all(fetched: Vec<Fetched>, catalog: &Catalog, accepts_lz4: bool) -> Result<Packed> {
    let precision = catalog.cluster().precision;
    let mut packed = Packed::default();
    for Fetched { batches, payloads } in fetched {
        let Some(mut payloads) = payloads.map(Vec::into_iter) else {
            // The next round reports the removed rows as a gap, and leases the others again.
            packed.unused.extend(batches.iter().map(AcquiredBatch::commit_as_passed));
            continue;
        };
        for acquired in &batches {
            let payloads = payloads.by_ref().take(acquired.parts_to_read().count()).collect();
            // The topic or the stream may have been dropped since the rows were leased.
            if let Some(topic) = catalog.topic_of(acquired.reader)
                && let Some(stream) = catalog.streams.get(acquired.partition.stream)
            {
                // An edit since then may also have left a filter that does not fit.
                let Ok(view) = StreamView::new(catalog, topic, stream) else {
                    packed.unused.push(acquired.commit_as_passed());
                    continue;
                };
                let packer = Packer { acquired, topic, stream, view, precision, accepts_lz4 };
                packer.pack(payloads, &mut packed)?;
            }
        }
    }
    Ok(packed)
}

/// `None` if the gap's topic or stream has been dropped.
fn describe_gap(gap: &Commit, catalog: &Catalog) -> Option<Result<Gap>> {
    let topic = catalog.topic_of(gap.reader)?;
    let stream = catalog.streams.get(gap.partition.stream)?;
    Some(receipt::encode(gap).map(|receipt| Gap {
        topic: topic.name.to_string(),
        stream: stream.name.to_string(),
        partition: gap.partition.index.into(),
        lost_rows: count_rows(&gap.lost),
        receipt,
    }))
}
