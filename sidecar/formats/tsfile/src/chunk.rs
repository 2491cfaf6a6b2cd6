//! Writes a chunk, which holds one column of one device.

use bytes::BufMut;

use crate::{put::Put, values::Values};

pub(crate) const LZ4: u8 = 7;
pub(crate) const PLAIN: u8 = 0;
pub(crate) const TS_2DIFF: u8 = 4;
pub(crate) const TIMES_PER_BLOCK: usize = 129;
pub(crate) const TIME_TYPE: u8 = 6;
pub(crate) const HOLDS_TIMES: u8 = 0x80;
pub(crate) const HOLDS_VALUES: u8 = 0x40;
/// The marker of a chunk with a single page. Such a page has no statistics of its own.
pub(crate) const HAS_ONE_PAGE: u8 = 5;

pub(crate) struct Chunk<'a> {
    contents: u8,
    name: &'a str,
    type_code: u8,
    encoding: u8,
    page: Vec<u8>,
    statistics: Vec<u8>,
}

impl<'a> Chunk<'a> {
    /// Encodes a device's times. `rows` must be sorted by time.
    pub(crate) fn of_times(times: &[i64], rows: &[usize]) -> Self {
        let mut page = Vec::new();
        for block in rows.chunks(TIMES_PER_BLOCK) {
            let deltas = block.windows(2).map(|pair| times[pair[1]].wrapping_sub(times[pair[0]]));
            let least = deltas.clone().min().unwrap_or(0);
            let excesses = deltas.map(|delta| delta.abs_diff(least));
            let width = u64::BITS - excesses.clone().max().unwrap_or(0).leading_zeros();
            page.put_u32(excesses.len() as u32);
            page.put_u32(width);
            page.put_i64(least);
            page.put_i64(times[block[0]]);
            page.put_packed(excesses, width);
        }
        let statistics = count_and_span(times, rows);
        Self {
            contents: HOLDS_TIMES,
            name: "",
            type_code: TIME_TYPE,
            encoding: TS_2DIFF,
            page,
            statistics,
        }
    }

    /// Encodes one field of a device. Returns `None` if every value is null: such a chunk is not
    /// written.
    pub(crate) fn of_field(
        name: &'a str,
        values: &Values,
        times: &[i64],
        rows: &[usize],
    ) -> Option<Self> {
        let array = values.array();
        let present: Vec<usize> = rows.iter().copied().filter(|row| array.is_valid(*row)).collect();
        if present.is_empty() {
            return None;
        }
        let mut page = Vec::new();
        let mut statistics = count_and_span(times, &present);
        page.put_u32(rows.len() as u32);
        page.put_packed(rows.iter().map(|row| array.is_valid(*row).into()), 1);
        values.put_plain(&present, &mut page);
        values.put_statistics(&present, &mut statistics);
        Some(Self {
            contents: HOLDS_VALUES,
            name,
            type_code: values.type_code(),
            encoding: PLAIN,
            page,
            statistics,
        })
    }

    /// Appends the chunk to `file`, and its metadata (name, statistics and position) to
    /// `directory`.
    pub(crate) fn put(&self, file: &mut Vec<u8>, directory: &mut Vec<u8>) {
        directory.put_u8(self.contents);
        directory.put_text(self.name);
        directory.put_u8(self.type_code);
        // The size of the list of chunks, which here is a single file position.
        directory.put_varint(size_of::<u64>());
        directory.put_slice(&self.statistics);
        directory.put_u64(file.len() as u64);

        let compressed = lz4_flex::block::compress(&self.page);
        let mut sizes = Vec::new();
        sizes.put_varint(self.page.len());
        sizes.put_varint(compressed.len());
        file.put_u8(self.contents | HAS_ONE_PAGE);
        file.put_text(self.name);
        file.put_varint(sizes.len() + compressed.len());
        file.put_slice(&[self.type_code, LZ4, self.encoding]);
        file.put_slice(&sizes);
        file.put_slice(&compressed);
    }
}

/// The row count and the first and last time, with which the statistics of every type begin.
fn count_and_span(times: &[i64], rows: &[usize]) -> Vec<u8> {
    let mut statistics = Vec::new();
    statistics.put_varint(rows.len());
    [rows.first(), rows.last()]
        .into_iter()
        .flatten()
        .for_each(|row| statistics.put_i64(times[*row]));
    statistics
}
