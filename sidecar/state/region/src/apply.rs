//! What each command does to a region.

mod batches;
mod raise;

use std::{cmp, sync::Arc};

use bytes::Bytes;
use runnel_consensus::{ApplyContext, Outcome, StateMachine};
use runnel_language::written_nanos;
use runnel_model::{Id, PartitionId, request_writer};
use runnel_storage::{PayloadKey, Records, Result, codec};
use uuid::Uuid;

use crate::{
    arrival::Arrival,
    batch::Batch,
    boundary::Boundary,
    clock::Clock,
    command::{
        Append, Command, Commit, Effects, FailedDeliveries, Marker, ProducerSequence, Rejection,
        SampleStep, Step, VersionedCommand, Writer,
    },
    kafka_progress::{CommittedOffset, KafkaProgress},
    keys,
    log::Log,
    producer::KafkaSequence,
    progress::Progress,
    repacking::Repacking,
    replay::{ReplayCheckpoint, StepStart},
    state::{ProducerState, RegionState},
};

impl StateMachine for RegionState {
    type Command = VersionedCommand;

    fn load(records: &Records) -> Result<Self> {
        let mut state = Self {
            catalog_version: records.read(keys::CATALOG_VERSION)?.unwrap_or(0),
            logs: records.values::<(PartitionId, Log)>(keys::LOGS).collect::<Result<_>>()?,
            repackings: records
                .values::<(PartitionId, Arc<Repacking>)>(keys::REPACKINGS)
                .collect::<Result<_>>()?,
            clocks: records.values::<(PartitionId, Clock)>(keys::CLOCKS).collect::<Result<_>>()?,
            kafka_progress: records
                .values::<((Id, PartitionId), Arc<KafkaProgress>)>(keys::KAFKA_PROGRESS)
                .collect::<Result<_>>()?,
            ..Self::default()
        };
        for stored in records.values(keys::PROGRESS) {
            let (key, progress) = stored?;
            state.share_progress(key, progress);
        }
        Ok(state)
    }

    fn payload_of(key: &[u8], value: &[u8]) -> Result<Option<PayloadKey>> {
        let payload = |partition| Ok(codec::decode::<Batch>(value)?.payload_key(partition));
        keys::partition_of_batch(key).map(payload).transpose()
    }

    fn refers_to(&self, payload: &PayloadKey) -> bool {
        self.holds(payload)
    }

    fn apply(
        &mut self,
        versioned: VersionedCommand,
        context: &mut ApplyContext<'_>,
    ) -> Result<Outcome> {
        let VersionedCommand { catalog_version, command } = versioned;
        if catalog_version > self.catalog_version {
            self.catalog_version = catalog_version;
            context.changes.write(keys::CATALOG_VERSION, &catalog_version)?;
        }
        let mut update = Update { state: self, context };
        match command {
            Command::Append { now_nanos, appends } => return update.append_all(appends, now_nanos),
            Command::Step { now_nanos, step } => return update.step(*step, now_nanos),
            Command::Sample { now_nanos, step } => return update.sample(*step, now_nanos),
            Command::Produce { now_nanos, kafka_sequence, append } => {
                return update.produce(kafka_sequence, append, now_nanos);
            }
            Command::Reject { now_nanos, rejection } => {
                return update.reject(*rejection, now_nanos);
            }
            Command::Repack { now_nanos, repack } => return update.repack(*repack, now_nanos),
            Command::SwapCursor { partition, id, expected, value } => {
                return update.swap_cursor(partition, id, expected, value);
            }
            Command::Seal { partition, generation } => return update.seal(partition, generation),
            Command::MoveDevices(moved) => update.move_devices(*moved)?,
            Command::GuardIntegers { partition, catalog_version } => {
                let mut log = update.state.log(partition);
                log.large_integers_since = log.large_integers_since.max(catalog_version);
                update.put_log(partition, log)?
            }
            Command::CountFailures(failures) => {
                failures.iter().try_for_each(|failed| update.count_failures(failed))?
            }
            Command::CommitOffsets(offsets) => {
                offsets.into_iter().try_for_each(|offset| update.commit_offset(offset))?
            }
            Command::AdvanceClocks(clocks) => clocks
                .into_iter()
                .try_for_each(|(partition, clock)| update.advance(partition, clock))?,
            Command::DeleteExpiredRows { partition, keys, before_nanos } => {
                update.delete_expired_rows(partition, &keys, before_nanos)?
            }
            Command::Expire(ends) => {
                ends.into_iter()
                    .try_for_each(|(partition, kept)| update.expire(partition, kept))?;
            }
            Command::Start(markers) => {
                markers.into_iter().try_for_each(|marker| update.start(marker))?
            }
            Command::Commit { now_nanos, commits } => {
                let together = commits.chunk_by(|one, other| {
                    (one.reader, one.partition) == (other.reader, other.partition)
                });
                together.into_iter().try_for_each(|commits| update.commit(commits, now_nanos))?;
            }
            Command::Trim { partition, ends } => update.trim(partition, &ends)?,
            Command::TrimBlock { partition, block_end, end } => {
                update.trim_block(partition, block_end, end)?
            }
            Command::Erase { partition, keys, is_last } => {
                update.erase(partition, &keys, is_last)?
            }
            Command::ForgetReaders(readers) => {
                for (reader, partition) in readers {
                    update.forget(reader, partition);
                }
            }
            Command::ForgetProducers { before_nanos, keys } => {
                update.forget_producers(&keys, before_nanos)?
            }
        }
        Ok(Outcome::Applied)
    }
}

/// Applies one command. Each method changes the state in memory and its stored records alike.
struct Update<'a, 'b> {
    state: &'a mut RegionState,
    context: &'a mut ApplyContext<'b>,
}

impl Update<'_, '_> {
    fn append_all(&mut self, appends: Vec<Append>, now_nanos: i64) -> Result<Outcome> {
        for append in &appends {
            if let Some(producer) = &append.producer
                && (producer.is_outdated_for(self.state.log(append.partition))
                    || producer.after > 0
                        && producer.after > self.last_sequence(append.partition, producer)?)
            {
                return Ok(Outcome::Stale);
            }
        }
        appends.into_iter().try_for_each(|append| self.append(append, now_nanos))?;
        Ok(Outcome::Applied)
    }

    /// Stores the batches, unless their producer's sequence shows that they are a repeat.
    fn append(
        &mut self,
        Append { partition, class, producer, batches }: Append,
        now_nanos: i64,
    ) -> Result<()> {
        if let Some(producer) = producer {
            if producer.sequence <= self.last_sequence(partition, &producer)? {
                return Ok(());
            }
            let seen_nanos = match producer.writer {
                Writer::Client(id) => request_writer::recorded_nanos(id.as_bytes(), now_nanos),
                Writer::Stage { .. } => now_nanos,
            };
            let stored = ProducerState { sequence: producer.sequence, seen_nanos, producer: None };
            self.context.changes.write(keys::producer(partition, producer.writer), &stored)?;
        }
        let mut log = self.state.log(partition);
        for (slot, summary) in batches {
            let arrival = Arrival { entry: self.context.entry, slot };
            let Boundary { position: start, bytes_before, offset: offset_before, arrival_nanos } =
                log.next_boundary(now_nanos);
            let greatest_time_so_far =
                log.greatest_time.unwrap_or(i64::MIN).max(*summary.times.end());
            let batch = Batch {
                start,
                bytes_before,
                offset_before,
                greatest_time_so_far,
                class,
                arrival,
                arrival_nanos,
                summary,
                block: None,
            };
            log.push(&batch);
            self.context.changes.write(keys::batch(partition, log.end), &batch)?;
            if let Some(full) = log.open_span.push(&batch) {
                self.context.changes.write(keys::span(partition, log.end), &full)?;
            }
        }
        self.put_log(partition, log)
    }

    fn produce(
        &mut self,
        kafka_sequence: KafkaSequence,
        append: Append,
        now_nanos: i64,
    ) -> Result<Outcome> {
        let key = keys::producer(append.partition, Writer::Client(kafka_sequence.writer));
        let position = self.state.log(append.partition).end;
        let mut stored =
            ProducerState { seen_nanos: now_nanos, ..self.context.read(&key)?.unwrap_or_default() };
        if let Err(outcome) =
            stored.producer.get_or_insert_default().admit(kafka_sequence, position)
        {
            return Ok(outcome);
        }
        self.context.changes.write(key, &stored)?;
        self.append(append, now_nanos).map(|()| Outcome::StoredAt(position))
    }

    /// A cursor is stored as a producer that is never old enough to be forgotten.
    fn swap_cursor(
        &mut self,
        partition: PartitionId,
        id: Uuid,
        expected: u64,
        value: u64,
    ) -> Result<Outcome> {
        let key = keys::producer(partition, Writer::Client(id));
        let current = self.context.read::<ProducerState>(&key)?.unwrap_or_default().sequence;
        if current != expected || current == value {
            return Ok(Outcome::StoredAt(current));
        }
        let stored = ProducerState { sequence: value, seen_nanos: i64::MAX, producer: None };
        self.context.changes.write(key, &stored).map(|()| Outcome::StoredAt(value))
    }

    fn commit_offset(
        &mut self,
        (reader, partition, offset): (Id, PartitionId, CommittedOffset),
    ) -> Result<()> {
        let moved = KafkaProgress::after(
            self.state.kafka_progress(reader, partition),
            offset,
            self.state.log(partition),
        );
        self.context
            .changes
            .write(keys::kafka_progress(reader, partition), &((reader, partition), &moved))?;
        self.state.kafka_progress.insert((reader, partition), Arc::new(moved));
        Ok(())
    }

    fn last_sequence(&self, partition: PartitionId, producer: &ProducerSequence) -> Result<u64> {
        let stored: Option<ProducerState> =
            self.context.read(&keys::producer(partition, producer.writer))?;
        Ok(stored.unwrap_or_default().sequence)
    }

    fn forget_producers(&mut self, keys: &[Bytes], before_nanos: i64) -> Result<()> {
        for key in keys.iter().map(|key| [keys::CLIENT_PRODUCERS, key].concat()) {
            let stored = self.context.read::<ProducerState>(&key)?;
            if stored.is_some_and(|stored| stored.seen_nanos < before_nanos) {
                self.context.changes.remove(key);
            }
        }
        Ok(())
    }

    fn step(&mut self, step: Step, now_nanos: i64) -> Result<Outcome> {
        let mut progress = self.progress(step.reader, step.input);
        let pending = progress.pending(self.state.log(step.input));
        let is_next = step.positions.is_empty()
            || pending.first().is_some_and(|next| next.start == step.positions.start);
        if !is_next || step.number != progress.steps + 1 {
            return Ok(Outcome::Stale);
        }
        progress.step(&step);
        self.put_progress(step.reader, step.input, progress)?;
        step.rejected.into_iter().try_for_each(|rows| self.append(rows, now_nanos))?;
        let Some(Effects { partition, rows, table, state, clock }) = step.effects else {
            return Ok(Outcome::Applied);
        };
        let table = table.into_iter().map(|(key, value)| (keys::table_row(partition, &key), value));
        let state = state.into_iter().map(|(key, value)| (keys::state(partition, &key), value));
        for (key, value) in table.chain(state) {
            match value {
                Some(value) => self.context.changes.put(key, value),
                None => self.context.changes.remove(key),
            }
        }
        rows.into_iter().try_for_each(|rows| self.append(rows, now_nanos))?;
        self.advance(partition, clock).map(|()| Outcome::Applied)
    }

    fn advance(&mut self, partition: PartitionId, clock: Clock) -> Result<()> {
        // Maintenance finds the partitions to erase by their logs, and a stage's partition may have
        // state long before it has rows.
        if self.state.find_log(partition).is_none() {
            self.put_log(partition, Log::default())?;
        }
        let known = self.state.clock(partition);
        let clock = known.merged(clock);
        if clock == known {
            return Ok(());
        }
        self.state.clocks.insert(partition, clock);
        self.context.changes.write(keys::clock(partition), &(partition, clock))
    }

    fn sample(&mut self, step: SampleStep, now_nanos: i64) -> Result<Outcome> {
        let mut progress = self.progress(step.reader, step.input);
        if step.sampling.number != progress.sampling.number + 1 {
            return Ok(Outcome::Stale);
        }
        progress.sample(&step);
        let start =
            StepStart { input: step.positions.start, sample: self.state.log(step.samples).end };
        // Once all earlier samples are committed, a replay need not go back before this step.
        let mut checkpoint = ReplayCheckpoint::new(step.samples, start);
        if let Some(earlier) = progress.checkpoint
            && let Some(first_uncommitted) = self.state.first_uncommitted(step.reader, &earlier)
        {
            checkpoint = earlier;
            if !step.positions.is_empty() {
                checkpoint.add(start, first_uncommitted);
            }
        }
        for (device, state) in step.devices {
            self.context.changes.put(keys::table_row(step.samples, &device), state);
        }
        for rows in step.output.into_iter().chain(step.rejected) {
            self.append(rows, now_nanos)?;
        }
        checkpoint.end = self.state.log(step.samples).end;
        progress.checkpoint = Some(checkpoint);
        self.put_progress(step.reader, step.input, progress).map(|()| Outcome::Applied)
    }

    fn start(&mut self, marker: Marker) -> Result<()> {
        let Marker { reader, partition, epoch, .. } = marker;
        let mut earlier = self.state.find_progress(reader, partition).map(Arc::unwrap_or_clone);
        match &mut earlier {
            Some(earlier) if earlier.epoch >= epoch => return Ok(()),
            // A table is copied again for each epoch, so an old copy is never replayed.
            Some(earlier) if partition.copy_for.is_none() => self.discard_samples(reader, earlier),
            _ => {}
        }
        self.put_progress(
            reader,
            partition,
            Progress::at_marker(earlier, &marker, self.state.log(partition)),
        )
    }

    /// Forgets a processor's samples, and marks the input of the uncommitted ones as unread.
    fn discard_samples(&mut self, reader: Id, input: &mut Progress) {
        if let Some(position) = self.state.replay_position(reader, input) {
            input.reopen(position);
        }
        if let Some(samples) =
            input.checkpoint.and_then(|checkpoint| self.forget(reader, checkpoint.samples))
        {
            input.absorb(&samples);
        }
    }

    /// Removes a reader's progress in a partition, and returns it.
    fn forget(&mut self, reader: Id, partition: PartitionId) -> Option<Arc<Progress>> {
        if self.state.kafka_progress.remove(&(reader, partition)).is_some() {
            self.context.changes.remove(keys::kafka_progress(reader, partition));
        }
        self.context.changes.remove(keys::progress(reader, partition));
        self.state.progress.remove(&(reader, partition))
    }

    /// Applies commits that all have the same reader and partition.
    fn commit(&mut self, commits: &[Commit], now_nanos: i64) -> Result<()> {
        let [Commit { reader, partition, .. }, ..] = *commits else { return Ok(()) };
        let mut progress = self.progress(reader, partition);
        let log = self.state.log(partition);
        commits.iter().for_each(|commit| progress.commit(commit, log, now_nanos));
        self.put_progress(reader, partition, progress)
    }

    fn reject(&mut self, rejection: Rejection, now_nanos: i64) -> Result<Outcome> {
        let Commit { reader, partition, .. } = rejection.commit;
        let mut progress = self.progress(reader, partition);
        if !progress.reject(&rejection, self.state.log(partition), now_nanos) {
            return Ok(Outcome::Stale);
        }
        rejection.rows.into_iter().try_for_each(|rows| self.append(rows, now_nanos))?;
        self.put_progress(reader, partition, progress).map(|()| Outcome::Applied)
    }

    fn count_failures(&mut self, failed: &FailedDeliveries) -> Result<()> {
        let mut progress = self.progress(failed.reader, failed.partition);
        progress.count_failures(failed, self.state.log(failed.partition));
        self.put_progress(failed.reader, failed.partition, progress)
    }

    fn expire(&mut self, partition: PartitionId, kept: Boundary) -> Result<()> {
        let Some(mut log) = self.state.find_log(partition) else { return Ok(()) };
        log.kept = cmp::max_by_key(log.kept, kept, |boundary| boundary.position);
        self.put_log(partition, log)
    }

    fn delete_expired_rows(
        &mut self,
        partition: PartitionId,
        keys: &[Bytes],
        before_nanos: i64,
    ) -> Result<()> {
        let mut greatest = self.context.get(&keys::greatest_expired(partition))?;
        for key in keys {
            let row_key = keys::table_row(partition, key);
            if self.context.get(&row_key)?.is_some_and(|row| written_nanos(&row) < before_nanos) {
                if Some(key) > greatest.as_ref() {
                    greatest = Some(key.clone());
                    self.context.changes.put(keys::greatest_expired(partition), key.clone());
                }
                self.context.changes.remove(row_key);
            }
        }
        Ok(())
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
        if let Some(earlier) = self.state.progress.get(&key) {
            progress.assert_follows(earlier);
        }
        self.context.changes.write(keys::progress(reader, partition), &(key, &progress))?;
        self.state.share_progress(key, progress);
        Ok(())
    }

    fn put_log(&mut self, partition: PartitionId, log: Log) -> Result<()> {
        log.assert_follows(&self.state.log(partition));
        self.state.logs.insert(partition, log);
        self.context.changes.write(keys::log(partition), &(partition, log))
    }
}
