//! Moves a subscription's rows to `_rejected`, on the leader of their region.
//!
//! The rows are read from the store, through the topic, so a client supplies none of them. One
//! command commits them and appends them, and it is stale if any is committed already. So a request
//! may be repeated, and each row is set aside once.

use std::{ops::Range, sync::Arc};

use arrow::array::RecordBatch;
use itertools::Itertools;
use rangemap::RangeSet;
use runnel_catalog::{Catalog, Stream, Topic};
use runnel_cluster::{Handler, RegionLeader, Rpc};
use runnel_consensus::{Outcome, Proposal};
use runnel_error::{Error, Result, blocking, error, spawned};
use runnel_model::rejected::{self, Reason, RejectedRow};
use runnel_region::{AppendBuilder, Command, Commit, Rejection, RowShape, count_rows};
use runnel_text::write::Cells;
use serde::{Deserialize, Serialize};

use crate::{
    request::truncated_error,
    service::ConsumerGroups,
    view::{FailedRow, StreamView},
};

/// Each row repeats its error and its columns' names, so this bounds the size of one command.
const MAX_ROWS_PER_PAGE: u64 = 4_096;

/// Asks a region's leader to set aside the first page of some rows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SetAside {
    pub(crate) region: usize,
    pub(crate) rows: Commit,
    pub(crate) cause: Cause,
    pub(crate) catalog_version: u64,
}

/// Why rows are set aside.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Cause {
    /// A member has rejected them. It has the rows at `held`, and may reject no others.
    Rejected { error: String, held: RangeSet<u64> },
    /// They have been delivered this often, which is their group's limit.
    MaxDeliveries(u32),
    /// The topic's filter failed on them. Any that an edited filter lets through are left.
    FilterFailed,
}

/// How far a [`SetAside`] has come.
#[derive(Serialize, Deserialize)]
pub(crate) struct PageDone {
    /// The requested rows that need no delivery any more.
    pub(crate) finished: Vec<Range<u64>>,
    /// Those after the page.
    pub(crate) rest: Vec<Range<u64>>,
}

impl Rpc for SetAside {
    const NAME: &str = "SetAside";
    type Response = PageDone;
}

impl Handler<SetAside> for ConsumerGroups {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: SetAside) -> Result<PageDone> {
        // On its own task, a page that outlasts the coordinator's timeout is not cancelled.
        spawned(self.clone().set_aside_page(Arc::new(request))).await
    }
}

impl ConsumerGroups {
    async fn set_aside_page(self, request: Arc<SetAside>) -> Result<PageDone> {
        loop {
            let leader = self.regions.leader(request.region).await?;
            let version = leader.state().catalog_version.max(request.catalog_version);
            let catalog = self.catalog.at_least(version).await?;
            let page = Page { request: request.clone(), leader, catalog };
            let now_nanos = self.env.unix_nanos();
            let (proposal, done) = blocking(&self.env, move || page.prepare(now_nanos)).await?;
            let Some(proposal) = proposal else { return Ok(done) };
            // The command is stale only if some of its rows were finished meanwhile.
            if self.regions.submit(request.region, proposal)?.await? != Outcome::Stale {
                return Ok(done);
            }
        }
    }
}

/// One attempt at a request.
struct Page {
    request: Arc<SetAside>,
    leader: RegionLeader,
    catalog: Arc<Catalog>,
}

/// What is to become of a page's rows.
#[derive(Default)]
struct Sorted {
    rows: Vec<RejectedRow>,
    /// The positions of `rows`.
    rejected: RangeSet<u64>,
    /// The rows that are still to be delivered.
    left: RangeSet<u64>,
}

impl Page {
    /// Reads the rows, so it blocks. There is no proposal if all of them are finished.
    fn prepare(&self, now_nanos: i64) -> Result<(Option<Proposal<Command>>, PageDone)> {
        let SetAside { region, rows, cause, .. } = &*self.request;
        let wanted: RangeSet<u64> = rows.runs().collect();
        let pending = self.pending_among(&wanted)?;
        let (Some(first), Some(last)) = (pending.first(), pending.last()) else {
            return Ok((
                None,
                PageDone { finished: wanted.into_iter().collect(), rest: Vec::new() },
            ));
        };
        let dropped = || error!(Stale, "the rows' topic or stream has been dropped");
        let topic = self.catalog.topic_of(rows.reader).ok_or_else(dropped)?;
        let stream = self.catalog.streams.get(rows.partition.stream).ok_or_else(dropped)?;
        let view = StreamView::new(&self.catalog, topic, stream)?;

        let page = first.start..last.end.min(first.start + MAX_ROWS_PER_PAGE);
        let page = RowShape::of(&view.schema).limit(&page);
        let mut sorted = Sorted::default();
        let mut end = page.start;
        let mut payloads = self.leader.payloads(rows.partition);
        for batch in self.leader.batches(rows.partition, &page)? {
            end = page.end.min(batch.positions().end);
            let runs = within(&pending, &(batch.start..end));
            if runs.is_empty() {
                continue;
            }
            let filtered = view.read(&batch, &runs, &payloads.of(&batch)?, &view.shown)?;
            if matches!(cause, Cause::Rejected { .. })
                && count_rows(&filtered.runs) < count_rows(&runs)
            {
                return Err(error!(Stale, "topic {:?} no longer shows these rows", topic.name));
            }
            for failed in &filtered.failed {
                sorted.rows.push(failed_row(topic, failed)?);
                sorted.rejected.insert(failed.run());
            }
            match self.explanation() {
                Some((reason, error)) => {
                    sorted.rows.extend(as_rejected(&filtered.rows.batch, reason, &error)?);
                    sorted.rejected.extend(filtered.runs);
                }
                None => sorted.left.extend(filtered.runs),
            }
        }

        let unless_left =
            |runs: Vec<Range<u64>>| runs.iter().flat_map(|run| sorted.left.gaps(run)).collect_vec();
        let passed = unless_left(within(&pending, &(0..end)));
        let commit = Commit { passed, ..Commit::empty(rows.reader, rows.partition, rows.epoch) };
        let done = PageDone {
            finished: unless_left(within(&wanted, &(0..end))),
            rest: within(&wanted, &(end..u64::MAX)),
        };
        let mut outgoing = AppendBuilder::default();
        add_rejected(&mut outgoing, &self.catalog, stream, *region, &sorted.rows, now_nanos)?;
        let positions = sorted.rejected.into_iter().collect();
        let rejection = Box::new(Rejection { commit, positions, rows: outgoing.appends.pop() });
        let command = Command::Reject { now_nanos, rejection };
        Ok((Some(Proposal { command, payloads: outgoing.payloads }), done))
    }

    /// The stored and uncommitted rows among `wanted`. Fails if a member may not reject them.
    fn pending_among(&self, wanted: &RangeSet<u64>) -> Result<RangeSet<u64>> {
        let SetAside { rows, cause, .. } = &*self.request;
        let state = self.leader.state();
        let progress = state.find_progress(rows.reader, rows.partition).unwrap_or_default();
        if rows.epoch < progress.epoch {
            return Err(error!(Stale, "the rows are from before a seek or reset of their group"));
        }
        let log = state.log(rows.partition);
        let among =
            |runs: Vec<Range<u64>>| runs.iter().flat_map(|run| within(wanted, run)).collect_vec();
        let pending = among(progress.pending(log));
        if let Cause::Rejected { held, .. } = cause {
            if pending.iter().any(|run| held.gaps(run).next().is_some()) {
                return Err(error!(
                    Stale,
                    "the consumer does not hold these rows, so it cannot reject them; they will be delivered again"
                ));
            }
            let removed = count_rows(&among(progress.gaps(log)));
            if pending.is_empty() && removed > 0 {
                return Err(error!(
                    NotFound,
                    "retention has removed {removed} of the rows, so they cannot be set aside"
                ));
            }
        }
        Ok(pending.into_iter().collect())
    }

    /// The reason and the error for the rows that the topic shows, if those are set aside.
    fn explanation(&self) -> Option<(Reason, String)> {
        match &self.request.cause {
            Cause::Rejected { error, .. } => Some((Reason::Rejected, error.clone())),
            Cause::MaxDeliveries(limit) => {
                let group = &self.catalog.subscriptions.get(self.request.rows.reader)?.group;
                let error = format!("group {group:?} did not commit it in {limit} deliveries");
                Some((Reason::MaxDeliveries, error))
            }
            Cause::FilterFailed => None,
        }
    }
}

/// Whether a request that no member made has failed because of a seek, retention, or an edit that
/// the coordinator did not know yet. That is no error of the poll that it ran for.
pub(crate) fn is_overtaken(error: &Error) -> bool {
    use runnel_proto::Reason::{Invalid, NotFound, Stale, WaitingForStream};
    matches!(error.reason, Stale | NotFound | Invalid | WaitingForStream)
}

/// The parts of `runs` that lie in `bounds`.
fn within(runs: &RangeSet<u64>, bounds: &Range<u64>) -> Vec<Range<u64>> {
    let parts = runs.overlapping(bounds);
    let parts = parts.map(|run| run.start.max(bounds.start)..run.end.min(bounds.end));
    parts.filter(|run| !run.is_empty()).collect()
}

fn as_rejected(rows: &RecordBatch, reason: Reason, error: &str) -> Result<Vec<RejectedRow>> {
    let cells = Cells::of(rows)?;
    let row = |index| RejectedRow { reason, error: error.into(), row: cells.json_object(index) };
    Ok((0..rows.num_rows()).map(row).collect())
}

/// What `_rejected` keeps of a row on which the topic's filter has failed.
pub(crate) fn failed_row(topic: &Topic, failed: &FailedRow) -> Result<RejectedRow> {
    let error = truncated_error(format!("the filter of topic {:?}: {}", topic.name, failed.cause));
    Ok(RejectedRow { reason: Reason::Failed, error, row: Cells::of(&failed.row)?.json_object(0) })
}

/// Adds rows of `stream` for its database's `_rejected`, unless they have come from a `_rejected`.
pub(crate) fn add_rejected(
    outgoing: &mut AppendBuilder,
    catalog: &Catalog,
    stream: &Stream,
    region: usize,
    rows: &[RejectedRow],
    now_nanos: i64,
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    if catalog.rejected_beside(&stream.name).is_none() {
        return Err(error!(Unavailable, "{} has not been created yet", stream.name.rejected()));
    }
    let Some(target) = catalog.rejected_for(&stream.name) else { return Ok(()) };
    outgoing.add_rejected(target, region, rejected::batch(&stream.name, rows, now_nanos)?)
}
