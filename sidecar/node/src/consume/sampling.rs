//! Runs a topic's processor for one subscription, on a region's leader, when a poll has run out.
//!
//! A row's fate can depend on later rows, and must be the same each time that it is delivered. So
//! what the processor keeps is stored in a partition of its own, and consumers are served from there.

use std::{ops::Range, sync::Arc, time::Instant};

use bytes::Bytes;
use itertools::Itertools;
use runnel_consensus::Proposal;
use runnel_language::{Device, KeyRange, Rows, Sampler};
use runnel_model::{Id, Mode, PartitionId, time};
use runnel_storage::{RetentionClass, codec};
use serde::{Deserialize, Serialize};

use super::claim::show;
use crate::{
    Node,
    catalog::{Feed, Topic},
    cluster::Ask,
    error::{Result, blocking, spawned},
    region::{Command, Outgoing, PageLimits, RegionLeader, SampleStep, Sampling, Shape},
};

const STEPS_PER_ASK: usize = 8;

/// Takes a step for some of these partitions of samples.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(super) region: usize,
    pub(super) subscription: Id,
    pub(super) partitions: Vec<PartitionId>,
    pub(super) catalog_version: u64,
}

impl Ask for Sample {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        let leader = node.region_leader(self.region).await?;
        let state = leader.state();
        let catalog = node.catalog_at(state.catalog_version.max(self.catalog_version)).await?;
        let Some(topic) = catalog.topic_of(self.subscription) else { return Ok(()) };
        let steps = catalog.feeds_read_by(self.subscription).into_iter().filter_map(|input| {
            let samples = input.sampled_into.filter(|it| self.partitions.contains(it))?;
            let progress = state.progress(&input)?;
            let log = state.log(input.partition);
            let pending = progress.pending(log).into_iter().next();
            let is_due = pending.is_some()
                || progress.sampling.must_release(topic.settings.mode() == Mode::Snapshot);
            let (leader, topic, sampling) =
                (leader.clone(), topic.clone(), progress.sampling.clone());
            is_due.then_some(Step {
                leader,
                topic,
                input,
                samples,
                pending,
                sampling,
                read_end: log.end,
            })
        });
        // A table's copy comes first, and must be finished before its changes are begun.
        let steps = steps.unique_by(|step| step.samples).collect_vec();
        let deadline = Instant::now() + node.pace().beats(1);
        // On its own task, or a step that outlasts the coordinator's patience would never be done.
        spawned(async move {
            for step in blocking(move || oldest(steps)).await? {
                leader.run(blocking(move || step.prepare()).await?).await?;
                if Instant::now() >= deadline {
                    break;
                }
            }
            Ok(())
        })
        .await
    }
}

fn oldest(steps: Vec<Step>) -> Result<Vec<Step>> {
    let dated = steps.into_iter().map(|step| {
        let first =
            step.pending.as_ref().map(|run| step.leader.batch_at(step.input.partition, run.start));
        Ok((first.transpose()?.map(|batch| batch.arrival), step))
    });
    let dated = dated.collect::<Result<Vec<_>>>()?.into_iter();
    Ok(dated
        .k_smallest_by_key(STEPS_PER_ASK, |(arrival, _)| *arrival)
        .map(|(_, step)| step)
        .collect())
}

struct Step {
    leader: RegionLeader,
    topic: Arc<Topic>,
    input: Feed,
    samples: PartitionId,
    /// None at a snapshot's end, where the rows that were held back are let go.
    pending: Option<Range<u64>>,
    sampling: Sampling,
    /// Where the input stands when nothing is pending.
    read_end: u64,
}

impl Step {
    fn prepare(&self) -> Result<Proposal<Command>> {
        let (settings, schema) = (&self.topic.settings, &self.input.stream.layout.schema);
        let sampler = Sampler {
            processor: settings.processor(),
            schema,
            judged: settings.columns_of(schema),
        };
        let mut step = SampleStep {
            reader: self.input.reader,
            input: self.input.partition,
            positions: self.read_end..self.read_end,
            sampling: Sampling { number: self.sampling.number + 1, ..self.sampling.clone() },
            samples: self.samples,
            output: None,
            devices: Vec::new(),
        };
        let kept = match &self.pending {
            Some(pending) => self.sample(&sampler, pending, &mut step)?,
            None => self.release(&sampler, &mut step.sampling)?,
        };
        let mut outgoing = Outgoing::default();
        outgoing.add(self.samples, RetentionClass::Transient, None, &kept, None)?;
        step.output = outgoing.appends.pop();
        let command = Command::Sample { now_nanos: time::now(), step: Box::new(step) };
        Ok(Proposal { command, payloads: outgoing.payloads })
    }

    fn sample(
        &self,
        sampler: &Sampler<'_>,
        pending: &Range<u64>,
        step: &mut SampleStep,
    ) -> Result<Rows> {
        let (settings, page) = (&self.topic.settings, Shape::of(sampler.schema).limit(pending));
        let mut parts = Vec::new();
        for batch in self.leader.batches(step.input, &page)? {
            let run = page.start.max(batch.start)..page.end.min(batch.positions().end);
            step.positions = page.start..run.end;
            if time::overlap(&batch.summary.times, settings.times()) {
                let payload = self.leader.payload(&batch.payload_key(step.input))?;
                parts.push(show(&batch, &[run], payload, settings, sampler.schema)?.rows);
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

    fn release(&self, sampler: &Sampler<'_>, sampling: &mut Sampling) -> Result<Rows> {
        let limits = PageLimits::of(Shape::of(sampler.schema), 1);
        let keys = sampling
            .last_released
            .as_ref()
            .and_then(|last| KeyRange::ALL.after(last))
            .unwrap_or(KeyRange::ALL);
        let page = self.leader.table(self.samples, None).page(&keys, limits)?;
        let released = sampler
            .release(page.records.iter().map(|(_, it)| decode(it)).collect::<Result<Vec<_>>>()?)?;
        let still_held = sampling.held_rows.saturating_sub(released.count() as u64);
        sampling.held_rows = if page.rest.is_some() { still_held } else { 0 };
        sampling.last_released = page.rest.and(page.records.last()).map(|(key, _)| key.clone());
        Ok(released)
    }
}

fn decode(device: &[u8]) -> Result<Device> {
    Ok(codec::decode(device)?)
}
