//! Turns acquired rows into the messages that a consumer gets: Arrow records or TsFiles.

use std::{iter, mem, ops::Range};

use itertools::Itertools;
use rangemap::RangeSet;
use runnel_catalog::{Stream, Topic};
use runnel_error::Result;
use runnel_language::Rows;
use runnel_model::{Format, PartitionId, ipc, time::Precision};
use runnel_proto::{Message, Place, message::Body};
use runnel_region::{Commit, StoredRows};
use runnel_tsfile::{Placement, Table};

use crate::{
    acquired::AcquiredBatch,
    candidates::MAX_RUNS_PER_BATCH,
    receipt,
    view::{FailedRow, FilteredRows, StreamView},
};

/// A TsFile holds one row for each device and time, so duplicates go into further files. Rows that
/// would need more files than this are left for another poll.
const MAX_FILES_PER_BATCH: usize = 1_024;

/// Bounds the metadata in one poll's files. A TsFile spends about a hundred bytes on each field of
/// each device. For many devices with a row or two, that is hundreds of times the rows' stored size.
const MAX_OVERHEAD_BYTES_PER_POLL: usize = 16 << 20;

/// The messages of one poll, and the acquired rows that are in none of them.
#[derive(Default)]
pub(crate) struct Packed {
    pub(crate) messages: Vec<Message>,
    /// Rows that the topic filters out, and that no message's receipt covers.
    pub(crate) passed: Vec<Commit>,
    /// Rows that are left for another poll.
    pub(crate) unused: Vec<Commit>,
    /// Rows for which the topic's filter could not be computed.
    pub(crate) failed: Vec<Commit>,
    /// The metadata in the files so far.
    overhead_bytes: usize,
}

/// Builds the messages for one acquired batch.
pub(crate) struct Packer<'a> {
    pub(crate) acquired: &'a AcquiredBatch,
    pub(crate) topic: &'a Topic,
    pub(crate) stream: &'a Stream,
    pub(crate) view: StreamView<'a>,
    pub(crate) precision: Precision,
    pub(crate) accepts_lz4: bool,
}

impl Packer<'_> {
    /// Adds the messages to `packed`. `payloads` has one entry for each part to read.
    pub(crate) fn pack(&self, payloads: Vec<StoredRows>, packed: &mut Packed) -> Result<()> {
        if packed.overhead_bytes >= MAX_OVERHEAD_BYTES_PER_POLL {
            packed.unused.push(self.acquired.commit_as_passed());
            return Ok(());
        }
        let settings = &self.topic.settings;
        let schema = &self.view.shown;
        if let ([part], [payload], Format::Records) =
            (&self.acquired.parts[..], &payloads[..], settings.format())
            && part.runs[..] == [part.batch.positions()]
            && self.view.shows_as_stored(&part.batch)
        {
            let commit = Commit { delivered: part.runs.clone(), ..self.acquired.empty_commit() };
            let body = match self.accepts_lz4 && part.batch.summary.is_compressed() {
                true => Body::Lz4Rows(payload.bytes.clone()),
                false => Body::Rows(part.batch.unpack(payload.bytes.clone())?),
            };
            packed.messages.push(self.message(body, part.batch.offsets().values(), &commit)?);
            return Ok(());
        }

        let parts = iter::zip(self.acquired.parts_to_read(), payloads);
        let shown: Vec<FilteredRows> = parts
            .map(|(part, payload)| self.view.read(&part.batch, &part.runs, &payload, schema))
            .try_collect()?;
        let rows = Rows::concat(schema, shown.iter().map(|part| &part.rows))?;
        let failed = shown.iter().flat_map(|part| &part.failed).map(FailedRow::run).collect_vec();
        if !failed.is_empty() {
            packed.failed.push(Commit { passed: failed.clone(), ..self.acquired.empty_commit() });
        }
        let delivered = shown.into_iter().flat_map(|part| part.runs).collect_vec();
        let not_passed = [&delivered[..], &failed].concat();
        let Some(offsets) = rows.offsets.as_ref().filter(|offsets| !offsets.is_empty()) else {
            let passed = self.acquired_except(&not_passed, 0..u64::MAX);
            packed.passed.push(Commit { passed, ..self.acquired.empty_commit() });
            return Ok(());
        };
        match settings.format() {
            Format::Records => {
                let passed = self.acquired_except(&not_passed, 0..u64::MAX);
                let commit = Commit { delivered, passed, ..self.acquired.empty_commit() };
                packed.messages.push(self.message(
                    Body::Rows(ipc::encode(&rows.batch)?),
                    offsets.values(),
                    &commit,
                )?);
                Ok(())
            }
            Format::TsFile => {
                let table =
                    Table::new(self.stream.name.table(), schema, &rows.batch, self.precision)?;
                self.pack_files(&table, offsets.values(), &delivered, &not_passed, packed)
            }
        }
    }

    /// Each file's receipt covers only the delivered rows in that file, so no row is lost if just
    /// some of the files are committed.
    fn pack_files(
        &self,
        table: &Table,
        offsets: &[i64],
        shown: &[Range<u64>],
        not_passed: &[Range<u64>],
        packed: &mut Packed,
    ) -> Result<()> {
        let mut files = Vec::<File>::new();
        let mut run_count = 0;
        let mut end = u64::MAX;
        let placed = table.placements().zip(shown.iter().cloned().flatten());
        for (row, (Placement { layer, overhead_bytes }, position)) in placed.enumerate() {
            let is_too_large =
                overhead_bytes > 0 && packed.overhead_bytes >= MAX_OVERHEAD_BYTES_PER_POLL;
            if layer == MAX_FILES_PER_BATCH || run_count == MAX_RUNS_PER_BATCH || is_too_large {
                end = position;
                let remaining = self.acquired_except(&[], end..u64::MAX);
                packed.unused.push(Commit { passed: remaining, ..self.acquired.empty_commit() });
                break;
            }
            packed.overhead_bytes += overhead_bytes;
            files.resize_with(files.len().max(layer + 1), File::default);
            run_count += usize::from(files[layer].add(row, position));
        }
        let mut passed = self.acquired_except(not_passed, 0..end);
        for File { rows, runs } in files {
            let commit = Commit {
                delivered: runs,
                passed: mem::take(&mut passed),
                ..self.acquired.empty_commit()
            };
            let offsets = rows.iter().map(|row| offsets[*row]).collect_vec();
            packed.messages.push(self.message(
                Body::Tsfile(table.write(rows).into()),
                &offsets,
                &commit,
            )?);
        }
        Ok(())
    }

    /// The acquired rows that are `within` these positions, and not among `others`.
    fn acquired_except(&self, others: &[Range<u64>], within: Range<u64>) -> Vec<Range<u64>> {
        let others: RangeSet<u64> = others.iter().cloned().collect();
        let runs =
            self.acquired.runs().map(|run| run.start.max(within.start)..run.end.min(within.end));
        runs.filter(|run| !run.is_empty()).flat_map(|run| others.gaps(&run).collect_vec()).collect()
    }

    fn message(&self, body: Body, offsets: &[i64], commit: &Commit) -> Result<Message> {
        let has_gaps = offsets.windows(2).any(|pair| pair[1] != pair[0] + 1);
        let listed = if has_gaps { offsets } else { &[] };
        Ok(Message {
            topic: self.topic.name.to_string(),
            stream: self.stream.name.to_string(),
            partition: self.acquired.partition.index.into(),
            body: Some(body),
            row_count: offsets.len() as u32,
            first_offset: offsets.first().map_or(0, |first| first.cast_unsigned()),
            offsets: listed.iter().map(|offset| offset.cast_unsigned()).collect(),
            receipt: receipt::encode(commit)?,
            delivery_count: self.acquired.failures.saturating_add(1),
            place: Some(self.place(commit)),
        })
    }

    fn place(&self, commit: &Commit) -> Place {
        let PartitionId { stream, index, copy_for } = commit.partition;
        let [copy, epoch] = [copy_for, commit.epoch].map(|id| id.map_or(0, |id| id.0));
        Place {
            log: format!("{}-{index}-{copy}-{epoch}", stream.0),
            epoch,
            arrival_nanos: self.acquired.parts.last().map_or(0, |part| part.batch.arrival_nanos),
            runs: commit.delivered.iter().flat_map(|run| [run.start, run.end]).collect(),
        }
    }
}

/// The rows of one TsFile: their indexes in the table, and their positions in the partition.
#[derive(Default)]
struct File {
    rows: Vec<usize>,
    runs: Vec<Range<u64>>,
}

impl File {
    /// Returns whether the row begins a new run.
    fn add(&mut self, row: usize, position: u64) -> bool {
        self.rows.push(row);
        let joined = self.runs.pop_if(|last| last.end == position);
        self.runs.push(joined.as_ref().map_or(position, |last| last.start)..position + 1);
        joined.is_none()
    }
}
