//! From a claim to its messages.

use std::{iter, mem, ops::Range};

use bytes::Bytes;
use itertools::Itertools;
use rangemap::RangeSet;
use runnel_language::Rows;
use runnel_model::{Format, Schema, ipc, time::Precision};
use runnel_proto::{Message, message::Body};
use runnel_tsfile::{Placement, Table};

use super::{
    claim::{Claim, Part, Shown, show},
    offers::RUNS_PER_CLAIM,
    receipt,
};
use crate::{
    catalog::{Stream, Topic},
    error::Result,
    region::Commit,
};

/// A claim makes so many only if as many of its rows share one device and time.
const FILES_PER_CLAIM: usize = 1_024;

/// A file spends about a hundred bytes on each field of each device, which for many devices with a
/// row or two is hundreds of times what the rows take in the store.
const OVERHEAD_BYTES_PER_POLL: usize = 16 << 20;

/// What has become of some claims.
#[derive(Default)]
pub(super) struct Packed {
    pub(super) messages: Vec<Message>,
    /// Rows that the topic does not show, and that no message's receipt covers.
    pub(super) passed: Vec<Commit>,
    /// Rows that are left for another poll.
    pub(super) unused: Vec<Commit>,
    pub(super) overhead_bytes: usize,
}

pub(super) struct Packer<'a> {
    pub(super) claim: &'a Claim,
    pub(super) topic: &'a Topic,
    pub(super) stream: &'a Stream,
    pub(super) precision: Precision,
    pub(super) accepts_lz4: bool,
}

impl Packer<'_> {
    /// There is a payload for each of the claim's parts to read.
    pub(super) fn pack(&self, payloads: Vec<Bytes>, packed: &mut Packed) -> Result<()> {
        if packed.overhead_bytes >= OVERHEAD_BYTES_PER_POLL {
            packed.unused.push(self.claim.passed_over());
            return Ok(());
        }
        let settings = &self.topic.settings;
        let schema = settings.columns_of(&self.stream.layout.schema);
        if let ([part], [payload], Format::Records) =
            (&self.claim.parts[..], &payloads[..], settings.format())
            && self.is_unfiltered(part, &schema)
        {
            let commit = Commit { delivered: part.runs.clone(), ..self.claim.commit_of_nothing() };
            let body = match self.accepts_lz4 && part.batch.summary.is_compressed() {
                true => Body::Lz4Rows(payload.clone()),
                false => Body::Rows(part.batch.unpack(payload.clone())?),
            };
            packed.messages.push(self.message(body, part.batch.offsets().values(), &commit)?);
            return Ok(());
        }

        let parts = iter::zip(self.claim.parts_to_read(), payloads);
        let shown: Vec<Shown> = parts
            .map(|(it, payload)| show(&it.batch, &it.runs, payload, settings, &schema))
            .try_collect()?;
        let rows = Rows::concat(&schema, shown.iter().map(|it| &it.rows))?;
        let delivered = shown.into_iter().flat_map(|it| it.runs).collect_vec();
        let Some(offsets) = rows.offsets.as_ref().filter(|offsets| !offsets.is_empty()) else {
            packed.passed.push(self.claim.passed_over());
            return Ok(());
        };
        match settings.format() {
            Format::Records => {
                let passed = self.claimed_except(&delivered, 0..u64::MAX);
                let commit = Commit { delivered, passed, ..self.claim.commit_of_nothing() };
                packed.messages.push(self.message(
                    Body::Rows(ipc::encode(&rows.batch)?),
                    offsets.values(),
                    &commit,
                )?);
                Ok(())
            }
            Format::TsFile => {
                let table =
                    Table::new(self.stream.name.table(), &schema, &rows.batch, self.precision)?;
                self.pack_files(&table, offsets.values(), &delivered, packed)
            }
        }
    }

    /// Each file commits its own rows alone, so that none is lost whichever of them are committed.
    fn pack_files(
        &self,
        table: &Table,
        offsets: &[i64],
        shown: &[Range<u64>],
        packed: &mut Packed,
    ) -> Result<()> {
        let (mut files, mut run_count, mut end) = (Vec::<File>::new(), 0, u64::MAX);
        let placed = table.placements().zip(shown.iter().cloned().flatten());
        for (row, (Placement { layer, overhead_bytes }, position)) in placed.enumerate() {
            let is_too_large =
                overhead_bytes > 0 && packed.overhead_bytes >= OVERHEAD_BYTES_PER_POLL;
            if layer == FILES_PER_CLAIM || run_count == RUNS_PER_CLAIM || is_too_large {
                end = position;
                let rest = self.claimed_except(&[], end..u64::MAX);
                packed.unused.push(Commit { passed: rest, ..self.claim.commit_of_nothing() });
                break;
            }
            packed.overhead_bytes += overhead_bytes;
            files.resize_with(files.len().max(layer + 1), File::default);
            run_count += usize::from(files[layer].add(row, position));
        }
        let mut passed = self.claimed_except(shown, 0..end);
        for File { rows, runs } in files {
            let commit = Commit {
                delivered: runs,
                passed: mem::take(&mut passed),
                ..self.claim.commit_of_nothing()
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

    /// Whether the stored bytes can go out as they are.
    fn is_unfiltered(&self, Part { batch, runs, .. }: &Part, shown: &Schema) -> bool {
        let (settings, schema) = (&self.topic.settings, &self.stream.layout.schema);
        runs[..] == [batch.positions()]
            && settings.shows_whole(&batch.summary.times)
            && [batch.summary.columns, shown.columns().len()] == [schema.columns().len(); 2]
    }

    /// The claim's rows that are `within` these positions, and not among `others`.
    fn claimed_except(&self, others: &[Range<u64>], within: Range<u64>) -> Vec<Range<u64>> {
        let others: RangeSet<u64> = others.iter().cloned().collect();
        let runs =
            self.claim.runs().map(|run| run.start.max(within.start)..run.end.min(within.end));
        runs.filter(|run| !run.is_empty()).flat_map(|run| others.gaps(&run).collect_vec()).collect()
    }

    fn message(&self, body: Body, offsets: &[i64], commit: &Commit) -> Result<Message> {
        let has_gaps = offsets.windows(2).any(|pair| pair[1] != pair[0] + 1);
        let listed = if has_gaps { offsets } else { &[] };
        Ok(Message {
            topic: self.topic.name.to_string(),
            stream: self.stream.name.to_string(),
            partition: self.claim.partition.index.into(),
            body: Some(body),
            row_count: offsets.len() as u32,
            first_offset: offsets.first().map_or(0, |first| first.cast_unsigned()),
            offsets: listed.iter().map(|offset| offset.cast_unsigned()).collect(),
            receipt: receipt::write(commit)?,
        })
    }
}

#[derive(Default)]
struct File {
    rows: Vec<usize>,
    runs: Vec<Range<u64>>,
}

impl File {
    /// Says whether the row begins a new run.
    fn add(&mut self, row: usize, position: u64) -> bool {
        self.rows.push(row);
        let joined = self.runs.pop_if(|last| last.end == position);
        self.runs.push(joined.as_ref().map_or(position, |last| last.start)..position + 1);
        joined.is_none()
    }
}
