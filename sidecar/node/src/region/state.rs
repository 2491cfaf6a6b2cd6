use std::{cmp, ops::Range, sync::Arc};

use bytes::Bytes;
use imbl::OrdMap;
use runnel_consensus::{Applying, Machine, Verdict};
use runnel_model::{Id, PartitionId};
use runnel_storage::{PayloadKey, Records, Result, codec};
use serde::{Deserialize, Serialize};

use super::{
    Append, Batch, Boundary, Command, Commit, Log, Marker, Order, Progress, SampleStep, Stamp,
    Step, batch::Arrival, keys,
};
use crate::catalog::{Extent, Tap};

/// The part of a region that is kept in memory. Batches and tables are read from the store.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// A catalog of this version or a later one explains all that is here.
    pub(crate) catalog_version: u64,
    logs: OrdMap<PartitionId, Log>,
    progress: OrdMap<(Id, PartitionId), Arc<Progress>>,
}

/// The last that a partition has seen of a writer.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    sequence: u64,
    pub(super) seen_nanos: i64,
}

impl State {
    pub(crate) fn log(&self, partition: PartitionId) -> Log {
        self.find_log(partition).unwrap_or_default()
    }

    /// None before the partition's first row, and once it is erased.
    pub(crate) fn find_log(&self, partition: PartitionId) -> Option<Log> {
        self.logs.get(&partition).copied()
    }

    pub(crate) fn logs(&self) -> impl Iterator<Item = (PartitionId, Log)> {
        self.logs.iter().map(|(partition, log)| (*partition, *log))
    }

    /// Whether a partition still has the batch whose payload this is.
    pub(crate) fn holds(&self, payload: &PayloadKey) -> bool {
        let arrival = Arrival { entry: payload.entry, slot: payload.slot };
        self.find_log(payload.partition).is_some_and(|log| Some(arrival) > log.trimmed)
    }

    pub(crate) fn readers(&self) -> impl Iterator<Item = (Id, PartitionId)> {
        self.progress.keys().copied()
    }

    /// In every partition, also those that the reader no longer reads.
    pub(crate) fn all_progress_of(&self, reader: Id) -> impl Iterator<Item = &Progress> {
        let from_first = self.progress.range((reader, PartitionId::new(Id(0), 0))..);
        from_first.take_while(move |((id, _), _)| *id == reader).map(|(_, progress)| &**progress)
    }

    /// None until the feed's marker is in, if it needs one.
    pub(crate) fn progress(&self, feed: impl Into<Tap>) -> Option<Arc<Progress>> {
        let Tap { reader, partition, extent, epoch } = feed.into();
        let progress = self.find_progress(reader, partition);
        let progress = progress.or_else(|| (extent == Extent::Whole).then(Arc::default));
        progress.filter(|progress| progress.epoch >= epoch)
    }

    pub(crate) fn find_progress(
        &self,
        reader: Id,
        partition: PartitionId,
    ) -> Option<Arc<Progress>> {
        self.progress.get(&(reader, partition)).cloned()
    }

    /// The positions that the feed's reader has still to read.
    pub(crate) fn pending(&self, feed: impl Into<Tap>) -> Vec<Range<u64>> {
        let feed = feed.into();
        self.progress(feed)
            .map(|progress| progress.pending(self.log(feed.partition)))
            .unwrap_or_default()
    }
}

impl Machine for State {
    type Command = Order;

    fn load(records: &Records) -> Result<Self> {
        Ok(Self {
            catalog_version: records.read(keys::CATALOG_VERSION)?.unwrap_or(0),
            logs: records.values::<(PartitionId, Log)>(keys::LOGS).collect::<Result<_>>()?,
            progress: records
                .values::<((Id, PartitionId), Arc<Progress>)>(keys::PROGRESS)
                .collect::<Result<_>>()?,
        })
    }

    fn payload_of(key: &[u8], value: &[u8]) -> Result<Option<PayloadKey>> {
        let payload = |partition| Ok(codec::decode::<Batch>(value)?.payload_key(partition));
        keys::partition_of_batch(key).map(payload).transpose()
    }

    fn apply(&mut self, order: Order, applying: &mut Applying<'_>) -> Result<Verdict> {
        let Order { catalog_version, command } = order;
        if catalog_version > self.catalog_version {
            self.catalog_version = catalog_version;
            applying.changes.write(keys::CATALOG_VERSION, &catalog_version)?;
        }
        let mut change = Change { state: self, applying };
        match command {
            Command::Append { now_nanos, appends } => return change.append_all(appends, now_nanos),
            Command::Step { now_nanos, step } => return change.step(*step, now_nanos),
            Command::Sample { now_nanos, step } => return change.sample(*step, now_nanos),
            Command::Expire(ends) => {
                ends.into_iter()
                    .try_for_each(|(partition, kept)| change.expire(partition, kept))?;
            }
            Command::Start(markers) => markers.into_iter().try_for_each(|it| change.start(it))?,
            Command::Commit { now_nanos, commits } => {
                let together = commits.chunk_by(|one, other| {
                    (one.reader, one.partition) == (other.reader, other.partition)
                });
                together.into_iter().try_for_each(|commits| change.commit(commits, now_nanos))?;
            }
            Command::Trim { partition, ends } => change.trim(partition, &ends)?,
            Command::Erase { partition, keys, is_last } => {
                change.erase(partition, &keys, is_last)?
            }
            Command::ForgetReaders(readers) => {
                for (reader, partition) in readers {
                    self.progress.remove(&(reader, partition));
                    applying.changes.remove(keys::progress(reader, partition));
                }
            }
            Command::ForgetClients { before_nanos, keys } => {
                for key in keys.iter().map(|key| [keys::CLIENTS, key].concat()) {
                    if applying
                        .read::<Mark>(&key)?
                        .is_some_and(|mark| mark.seen_nanos < before_nanos)
                    {
                        applying.changes.remove(key);
                    }
                }
            }
        }
        Ok(Verdict::Applied)
    }
}

/// Keeps the state in memory and its records in step.
struct Change<'a, 'b> {
    state: &'a mut State,
    applying: &'a mut Applying<'b>,
}

impl Change<'_, '_> {
    fn append_all(&mut self, appends: Vec<Append>, now_nanos: i64) -> Result<Verdict> {
        for append in &appends {
            if let Some(stamp) = &append.stamp
                && stamp.after > 0
                && stamp.after > self.last_sequence(append.partition, stamp)?
            {
                return Ok(Verdict::Stale);
            }
        }
        appends.into_iter().try_for_each(|append| self.append(append, now_nanos))?;
        Ok(Verdict::Applied)
    }

    fn append(
        &mut self,
        Append { partition, class, stamp, batches }: Append,
        now_nanos: i64,
    ) -> Result<()> {
        if let Some(stamp) = stamp {
            if stamp.sequence <= self.last_sequence(partition, &stamp)? {
                return Ok(());
            }
            let mark = Mark { sequence: stamp.sequence, seen_nanos: now_nanos };
            self.applying.changes.write(keys::mark(partition, stamp.writer), &mark)?;
        }
        let mut log = self.state.log(partition);
        for (slot, summary) in batches {
            let arrival = Arrival { entry: self.applying.entry, slot };
            let Boundary { position: start, bytes_before, arrival_nanos } =
                log.next_boundary(now_nanos);
            let batch = Batch { start, bytes_before, class, arrival, arrival_nanos, summary };
            log.push(&batch);
            self.applying.changes.write(keys::batch(partition, log.end), &batch)?;
        }
        self.put_log(partition, log)
    }

    fn last_sequence(&self, partition: PartitionId, stamp: &Stamp) -> Result<u64> {
        let mark: Option<Mark> = self.applying.read(&keys::mark(partition, stamp.writer))?;
        Ok(mark.unwrap_or_default().sequence)
    }

    fn step(&mut self, step: Step, now_nanos: i64) -> Result<Verdict> {
        let mut progress = self.progress(step.reader, step.input);
        let pending = progress.pending(self.state.log(step.input));
        if pending.first().is_none_or(|next| next.start != step.positions.start) {
            return Ok(Verdict::Stale);
        }
        progress.step(&step);
        self.put_progress(step.reader, step.input, progress)?;
        if let Some(output) = step.output {
            for (key, value) in step.table_rows {
                self.applying.changes.put(keys::table_row(output.partition, &key), value);
            }
            self.append(output, now_nanos)?;
        }
        Ok(Verdict::Applied)
    }

    fn sample(&mut self, step: SampleStep, now_nanos: i64) -> Result<Verdict> {
        let mut progress = self.progress(step.reader, step.input);
        if step.sampling.number != progress.sampling.number + 1 {
            return Ok(Verdict::Stale);
        }
        progress.sample(&step);
        self.put_progress(step.reader, step.input, progress)?;
        for (device, memory) in step.devices {
            self.applying.changes.put(keys::table_row(step.samples, &device), memory);
        }
        step.output.into_iter().try_for_each(|output| self.append(output, now_nanos))?;
        Ok(Verdict::Applied)
    }

    fn start(&mut self, marker: Marker) -> Result<()> {
        let Marker { reader, partition, epoch, .. } = marker;
        let earlier = self.state.find_progress(reader, partition).map(Arc::unwrap_or_clone);
        if earlier.as_ref().is_some_and(|earlier| earlier.epoch >= epoch) {
            return Ok(());
        }
        self.put_progress(
            reader,
            partition,
            Progress::at_marker(earlier, &marker, self.state.log(partition)),
        )
    }

    /// All of `commits` are of one reader and partition.
    fn commit(&mut self, commits: &[Commit], now_nanos: i64) -> Result<()> {
        let [Commit { reader, partition, .. }, ..] = *commits else { return Ok(()) };
        let (mut progress, log) = (self.progress(reader, partition), self.state.log(partition));
        commits.iter().for_each(|commit| progress.commit(commit, log, now_nanos));
        self.put_progress(reader, partition, progress)
    }

    fn expire(&mut self, partition: PartitionId, kept: Boundary) -> Result<()> {
        let Some(mut log) = self.state.find_log(partition) else { return Ok(()) };
        log.kept = cmp::max_by_key(log.kept, kept, |boundary| boundary.position);
        self.put_log(partition, log)
    }

    fn trim(&mut self, partition: PartitionId, ends: &[u64]) -> Result<()> {
        let Some(mut log) = self.state.find_log(partition) else { return Ok(()) };
        for key in ends.iter().map(|end| keys::batch(partition, *end)) {
            if let Some(batch) = self.applying.read::<Batch>(&key)?
                && batch.start == log.start
            {
                log.start = batch.positions().end;
                log.bytes -= batch.summary.bytes;
                log.trimmed = Some(batch.arrival);
                self.applying.changes.remove(key);
            }
        }
        self.put_log(partition, log)
    }

    fn erase(&mut self, partition: PartitionId, keys: &[Bytes], is_last: bool) -> Result<()> {
        let contents = keys::contents(partition);
        keys.iter().for_each(|key| self.applying.changes.remove([&contents[..], key].concat()));
        if is_last {
            self.state.logs.remove(&partition);
            self.applying.changes.remove(keys::log(partition));
            return Ok(());
        }
        // A late reader must take the missing batches for removed, and not for damage.
        let mut log = self.state.log(partition);
        log.start = log.end;
        self.put_log(partition, log)
    }

    fn progress(&self, reader: Id, partition: PartitionId) -> Progress {
        self.state.find_progress(reader, partition).map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    fn put_progress(
        &mut self,
        reader: Id,
        partition: PartitionId,
        progress: Progress,
    ) -> Result<()> {
        let key = (reader, partition);
        self.applying.changes.write(keys::progress(reader, partition), &(key, &progress))?;
        self.state.progress.insert(key, Arc::new(progress));
        Ok(())
    }

    fn put_log(&mut self, partition: PartitionId, log: Log) -> Result<()> {
        self.state.logs.insert(partition, log);
        self.applying.changes.write(keys::log(partition), &(partition, log))
    }
}
