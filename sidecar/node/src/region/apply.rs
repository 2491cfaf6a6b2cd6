//! What each command does to a region.

use std::{cmp, sync::Arc};

use bytes::Bytes;
use runnel_consensus::{Applying, Machine, Verdict};
use runnel_language::written_nanos;
use runnel_model::{Id, PartitionId};
use runnel_storage::{PayloadKey, Records, Result, codec};

use super::{
    Append, Batch, Bookmark, Bookmarked, Boundary, Clock, Command, Commit, Effects, Log, Marker,
    Order, Progress, SampleStep, Stamp, State, Step, Turn, Writer,
    batch::Arrival,
    keys,
    state::Mark,
    trail::{Start, Trail},
};

impl Machine for State {
    type Command = Order;

    fn load(records: &Records) -> Result<Self> {
        Ok(Self {
            catalog_version: records.read(keys::CATALOG_VERSION)?.unwrap_or(0),
            logs: records.values::<(PartitionId, Log)>(keys::LOGS).collect::<Result<_>>()?,
            clocks: records.values::<(PartitionId, Clock)>(keys::CLOCKS).collect::<Result<_>>()?,
            bookmarks: records
                .values::<((Id, PartitionId), Arc<Bookmarked>)>(keys::BOOKMARKS)
                .collect::<Result<_>>()?,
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
            Command::Produce { now_nanos, turn, append } => {
                return change.produce(turn, append, now_nanos);
            }
            Command::Bookmark(bookmarks) => {
                bookmarks.into_iter().try_for_each(|it| change.bookmark(it))?
            }
            Command::Advance(clocks) => clocks
                .into_iter()
                .try_for_each(|(partition, clock)| change.advance(partition, clock))?,
            Command::Sweep { partition, keys, before_nanos } => {
                for key in keys.iter().map(|key| keys::table_row(partition, key)) {
                    if applying.get(&key)?.is_some_and(|row| written_nanos(&row) < before_nanos) {
                        applying.changes.remove(key);
                    }
                }
            }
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
                    change.forget(reader, partition);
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
            let mark = Mark { sequence: stamp.sequence, seen_nanos: now_nanos, producer: None };
            self.applying.changes.write(keys::mark(partition, stamp.writer), &mark)?;
        }
        let mut log = self.state.log(partition);
        for (slot, summary) in batches {
            let arrival = Arrival { entry: self.applying.entry, slot };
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
            };
            log.push(&batch);
            self.applying.changes.write(keys::batch(partition, log.end), &batch)?;
            if let Some(full) = log.open_span.push(&batch) {
                self.applying.changes.write(keys::span(partition, log.end), &full)?;
            }
        }
        self.put_log(partition, log)
    }

    fn produce(&mut self, turn: Turn, append: Append, now_nanos: i64) -> Result<Verdict> {
        let (key, position) = (
            keys::mark(append.partition, Writer::Client(turn.writer)),
            self.state.log(append.partition).end,
        );
        let mut mark =
            Mark { seen_nanos: now_nanos, ..self.applying.read(&key)?.unwrap_or_default() };
        if let Err(verdict) = mark.producer.get_or_insert_default().admit(turn, position) {
            return Ok(verdict);
        }
        self.applying.changes.write(key, &mark)?;
        self.append(append, now_nanos).map(|()| Verdict::Placed(position))
    }

    fn bookmark(
        &mut self,
        (reader, partition, bookmark): (Id, PartitionId, Bookmark),
    ) -> Result<()> {
        let moved = Bookmarked::after(
            self.state.bookmark(reader, partition),
            bookmark,
            self.state.log(partition),
        );
        self.applying
            .changes
            .write(keys::bookmark(reader, partition), &((reader, partition), &moved))?;
        self.state.bookmarks.insert((reader, partition), Arc::new(moved));
        Ok(())
    }

    fn last_sequence(&self, partition: PartitionId, stamp: &Stamp) -> Result<u64> {
        let mark: Option<Mark> = self.applying.read(&keys::mark(partition, stamp.writer))?;
        Ok(mark.unwrap_or_default().sequence)
    }

    fn step(&mut self, step: Step, now_nanos: i64) -> Result<Verdict> {
        let mut progress = self.progress(step.reader, step.input);
        let pending = progress.pending(self.state.log(step.input));
        let is_next = step.positions.is_empty()
            || pending.first().is_some_and(|next| next.start == step.positions.start);
        if !is_next || step.number != progress.steps + 1 {
            return Ok(Verdict::Stale);
        }
        progress.step(&step);
        self.put_progress(step.reader, step.input, progress)?;
        let Some(Effects { partition, rows, table, state, clock }) = step.effects else {
            return Ok(Verdict::Applied);
        };
        let table = table.into_iter().map(|(key, value)| (keys::table_row(partition, &key), value));
        for (key, value) in
            table.chain(state.into_iter().map(|(key, value)| (keys::state(partition, &key), value)))
        {
            match value {
                Some(value) => self.applying.changes.put(key, value),
                None => self.applying.changes.remove(key),
            }
        }
        rows.into_iter().try_for_each(|rows| self.append(rows, now_nanos))?;
        self.advance(partition, clock).map(|()| Verdict::Applied)
    }

    fn advance(&mut self, partition: PartitionId, clock: Clock) -> Result<()> {
        // Only a partition with a log is erased, and one may have state long before it has rows.
        if self.state.find_log(partition).is_none() {
            self.put_log(partition, Log::default())?;
        }
        let known = self.state.clock(partition);
        let clock = known.merged(clock);
        if clock == known {
            return Ok(());
        }
        self.state.clocks.insert(partition, clock);
        self.applying.changes.write(keys::clock(partition), &(partition, clock))
    }

    fn sample(&mut self, step: SampleStep, now_nanos: i64) -> Result<Verdict> {
        let mut progress = self.progress(step.reader, step.input);
        if step.sampling.number != progress.sampling.number + 1 {
            return Ok(Verdict::Stale);
        }
        progress.sample(&step);
        let start = Start { input: step.positions.start, sample: self.state.log(step.samples).end };
        let open = progress
            .trail
            .and_then(|it| Some((it, self.state.first_uncommitted(step.reader, &it)?)));
        let mut trail = open.map_or(Trail::new(step.samples, start), |(trail, _)| trail);
        if let Some((_, first_uncommitted)) = open.filter(|_| !step.positions.is_empty()) {
            trail.add(start, first_uncommitted);
        }
        for (device, memory) in step.devices {
            self.applying.changes.put(keys::table_row(step.samples, &device), memory);
        }
        step.output.into_iter().try_for_each(|output| self.append(output, now_nanos))?;
        trail.end = self.state.log(step.samples).end;
        progress.trail = Some(trail);
        self.put_progress(step.reader, step.input, progress).map(|()| Verdict::Applied)
    }

    fn start(&mut self, marker: Marker) -> Result<()> {
        let Marker { reader, partition, epoch, .. } = marker;
        let mut earlier = self.state.find_progress(reader, partition).map(Arc::unwrap_or_clone);
        match &mut earlier {
            Some(earlier) if earlier.epoch >= epoch => return Ok(()),
            // A table's copy is made anew, so nothing in the old one is owed.
            Some(earlier) if partition.copy_for.is_none() => self.discard_samples(reader, earlier),
            _ => {}
        }
        self.put_progress(
            reader,
            partition,
            Progress::at_marker(earlier, &marker, self.state.log(partition)),
        )
    }

    fn discard_samples(&mut self, reader: Id, input: &mut Progress) {
        if let Some(position) = self.state.input_behind_samples(reader, input) {
            input.reopen(position);
        }
        if let Some(samples) = input.trail.and_then(|trail| self.forget(reader, trail.samples)) {
            input.absorb(&samples);
        }
    }

    fn forget(&mut self, reader: Id, partition: PartitionId) -> Option<Arc<Progress>> {
        if self.state.bookmarks.remove(&(reader, partition)).is_some() {
            self.applying.changes.remove(keys::bookmark(reader, partition));
        }
        self.applying.changes.remove(keys::progress(reader, partition));
        self.state.progress.remove(&(reader, partition))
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
                log.trim(&batch);
                self.applying.changes.remove(key);
                let span = keys::span(partition, log.start);
                if self.applying.get(&span)?.is_some() {
                    self.applying.changes.remove(span);
                }
            }
        }
        self.put_log(partition, log)
    }

    fn erase(&mut self, partition: PartitionId, keys: &[Bytes], is_last: bool) -> Result<()> {
        let contents = keys::contents(partition);
        keys.iter().for_each(|key| self.applying.changes.remove([&contents[..], key].concat()));
        if is_last {
            self.state.logs.remove(&partition);
            self.state.clocks.remove(&partition);
            self.applying.changes.remove(keys::clock(partition));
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
