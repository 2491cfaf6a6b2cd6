//! Runs a topic's processor for one subscription, on a region's leader, when a poll finds no rows.
//!
//! Whether a row is kept can depend on later rows, and must not change on redelivery. So the kept
//! rows (the *samples*) are stored in a partition of the subscription's own, and consumers are served
//! from there. One command stores them, the input position and the processor's state for each device.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use itertools::Itertools;
use runnel_catalog::{Assignment, Catalog, Topic};
use runnel_cluster::{Handler, RegionLeader, Rpc};
use runnel_consensus::Proposal;
use runnel_error::{Result, blocking, spawned};
use runnel_language::{Device, KeyRange, Rows, Sampler};
use runnel_model::{Id, Mode, PartitionId, time};
use runnel_region::{AppendBuilder, Command, PageLimits, RowShape, SampleStep, Sampling};
use runnel_storage::{RetentionClass, codec};
use serde::{Deserialize, Serialize};

use crate::{
    gates::Gates,
    service::ConsumerGroups,
    set_aside::{add_rejected, failed_row},
    view::{FailedRow, StreamView},
};

/// Bounds the partitions that one request processes.
const MAX_STEPS_PER_REQUEST: usize = 8;

/// Asks a region's leader to run the processor one step further for some of these output partitions.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) region: usize,
    pub(crate) subscription: Id,
    pub(crate) partitions: Vec<PartitionId>,
    pub(crate) catalog_version: u64,
    pub(crate) gates: Gates,
}

impl Rpc for Sample {
    const NAME: &str = "Sample";
    type Response = ();
}

impl Handler<Sample> for ConsumerGroups {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: Sample) -> Result<()> {
        let Sample { region, subscription, partitions, catalog_version, gates } = request;
        let leader = self.regions.leader(region).await?;
        let state = leader.state();
        let catalog = self.catalog.at_least(state.catalog_version.max(catalog_version)).await?;
        let Some(topic) = catalog.topic_of(subscription) else { return Ok(()) };
        let due_step = |input: Assignment| {
            let samples = input.sampled_into.filter(|output| partitions.contains(output))?;
            let progress = state.progress(&input)?;
            let log = state.log(input.partition);
            let pending = progress.pending(log).into_iter().next();
            let is_due = pending.is_some()
                || input.until.is_none()
                    && progress.sampling.must_release(topic.settings.mode() == Mode::Snapshot);
            // An edit since the request may have left a filter that does not fit.
            let can_run = pending.is_none() || catalog.filter_for(topic, &input.stream).is_ok();
            (is_due && can_run).then(|| Step {
                leader: leader.clone(),
                catalog: catalog.clone(),
                topic: topic.clone(),
                input,
                samples,
                pending,
                sampling: progress.sampling.clone(),
                input_end: log.end,
            })
        };
        let steps = catalog
            .assignments_of_reader(subscription)
            .map(|input| gates.limit(input))
            .filter_map(due_step);
        // A table's copy and its changes have the same output. The copy is listed first, and must be
        // finished before the changes are begun.
        let steps = steps.unique_by(|step| step.samples).collect_vec();
        let deadline = self.env.now() + self.timing.heartbeat;
        // The steps run on their own task. Otherwise one that takes longer than the coordinator's
        // timeout would be cancelled every time.
        let env = self.env.clone();
        spawned(async move {
            for step in blocking(&env, move || oldest(steps)).await? {
                let now_nanos = env.unix_nanos();
                leader.commit(blocking(&env, move || step.prepare(now_nanos)).await?).await?;
                if env.now() >= deadline {
                    break;
                }
            }
            Ok(())
        })
        .await
    }
}

/// The steps whose input has waited longest.
fn oldest(steps: Vec<Step>) -> Result<Vec<Step>> {
    let dated = steps.into_iter().map(|step| {
        let first =
            step.pending.as_ref().map(|run| step.leader.batch_at(step.input.partition, run.start));
        Ok((first.transpose()?.map(|batch| batch.arrival), step))
    });
    let dated = dated.collect::<Result<Vec<_>>>()?.into_iter();
    Ok(dated
        .k_smallest_by_key(MAX_STEPS_PER_REQUEST, |(arrival, _)| *arrival)
        .map(|(_, step)| step)
        .collect())
}

/// One run of the processor, over at most a page of one partition.
struct Step {
    leader: RegionLeader,
    catalog: Arc<Catalog>,
    topic: Arc<Topic>,
    input: Assignment,
    samples: PartitionId,
    /// The next input rows. `None` at a snapshot's end, where the rows held back are released.
    pending: Option<Range<u64>>,
    sampling: Sampling,
    /// The position after the input's last row. A step with no pending rows records an empty range
    /// there.
    input_end: u64,
}

impl Step {
    /// Reads the input and runs the processor, so it blocks.
    fn prepare(&self, now_nanos: i64) -> Result<Proposal<Command>> {
        let settings = &self.topic.settings;
        let StreamView { schema, shown, .. } =
            StreamView::unfiltered(&self.topic, &self.input.stream);
        let sampler = Sampler { processor: settings.processor(), schema: &schema, compared: shown };
        let mut step = SampleStep {
            reader: self.input.reader,
            input: self.input.partition,
            positions: self.input_end..self.input_end,
            sampling: Sampling { number: self.sampling.number + 1, ..self.sampling.clone() },
            samples: self.samples,
            output: None,
            devices: Vec::new(),
            rejected_rows: 0,
            rejected: None,
        };
        let mut failed = Vec::new();
        let kept = match &self.pending {
            Some(pending) => self.sample(&sampler, pending, &mut step, &mut failed)?,
            None => self.release(&sampler, &mut step.sampling)?,
        };
        let mut outgoing = AppendBuilder::default();
        outgoing.add(self.samples, RetentionClass::Transient, None, &kept, None)?;
        step.output = outgoing.appends.pop();
        let failed: Vec<_> = failed.iter().map(|row| failed_row(&self.topic, row)).try_collect()?;
        let Assignment { stream, region, .. } = &self.input;
        add_rejected(&mut outgoing, &self.catalog, stream, *region, &failed, now_nanos)?;
        step.rejected_rows = failed.len() as u64;
        step.rejected = outgoing.appends.pop();
        let command = Command::Sample { now_nanos, step: Box::new(step) };
        Ok(Proposal { command, payloads: outgoing.payloads })
    }

    fn sample(
        &self,
        sampler: &Sampler<'_>,
        pending: &Range<u64>,
        step: &mut SampleStep,
        failed: &mut Vec<FailedRow>,
    ) -> Result<Rows> {
        let view = StreamView::new(&self.catalog, &self.topic, &self.input.stream)?;
        let settings = &self.topic.settings;
        let page = RowShape::of(sampler.schema).limit(pending);
        let mut parts = Vec::new();
        let mut payloads = self.leader.payloads(step.input);
        for batch in self.leader.batches(step.input, &page)? {
            let run = page.start.max(batch.start)..page.end.min(batch.positions().end);
            step.positions = page.start..run.end;
            if time::overlap(&batch.summary.times, settings.times()) {
                let filtered = view.read(&batch, &[run], &payloads.of(&batch)?, sampler.schema)?;
                parts.push(filtered.rows);
                failed.extend(filtered.failed);
            }
        }
        let sampled = sampler.run(&Rows::concat(sampler.schema, &parts)?, |device| {
            self.leader.table(self.samples, None).find(device)?.as_deref().map(decode).transpose()
        })?;
        for (id, device) in sampled.devices {
            step.devices.push((Bytes::copy_from_slice(&id), codec::encode(&device)?));
        }
        step.sampling.held_rows = step.sampling.held_rows.saturating_add_signed(sampled.newly_held);
        Ok(sampled.rows)
    }

    /// Releases the next page of the rows that the processor holds back for its devices.
    fn release(&self, sampler: &Sampler<'_>, sampling: &mut Sampling) -> Result<Rows> {
        let limits = PageLimits::of(RowShape::of(sampler.schema), 1);
        let keys = sampling
            .last_released
            .as_ref()
            .and_then(|last| KeyRange::ALL.after(last))
            .unwrap_or(KeyRange::ALL);
        let page = self.leader.table(self.samples, None).page(&keys, limits)?;
        let released = sampler.release(
            page.records.iter().map(|(_, device)| decode(device)).collect::<Result<Vec<_>>>()?,
        )?;
        let still_held = sampling.held_rows.saturating_sub(released.count() as u64);
        sampling.held_rows = if page.rest.is_some() { still_held } else { 0 };
        sampling.last_released = page.rest.and(page.records.last()).map(|(key, _)| key.clone());
        Ok(released)
    }
}

fn decode(device: &[u8]) -> Result<Device> {
    Ok(codec::decode(device)?)
}
