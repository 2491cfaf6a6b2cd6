//! Cursors over the decompressed pages of one device.

use std::{io::Cursor, vec};

use runnel_model::Invalid;

use super::get::{Get, require};
use crate::chunk::TIMES_PER_BLOCK;

pub(super) type Page = Cursor<Vec<u8>>;

/// Reads a page of times. It decodes one block at a time, because evenly spaced times compress so
/// well that a whole page could decode to far more than its size.
pub(super) struct Times {
    page: Page,
    block: vec::IntoIter<i64>,
    last: Option<i64>,
}

impl Times {
    pub(super) fn new(page: Page) -> Self {
        Self { page, block: vec::IntoIter::default(), last: None }
    }

    pub(super) fn next(&mut self) -> Result<Option<i64>, Invalid> {
        if self.block.as_slice().is_empty() && self.page.peek()?.is_some() {
            self.block = self.decode_block()?.into_iter();
        }
        let Some(time) = self.block.next() else { return Ok(None) };
        require(self.last.replace(time) < Some(time), "a device's times do not rise")?;
        Ok(Some(time))
    }

    fn decode_block(&mut self) -> Result<Vec<i64>, Invalid> {
        let delta_count = self.page.get_u32()?;
        let width = self.page.get_u32()?;
        let is_valid = (delta_count as usize) < TIMES_PER_BLOCK && width <= u64::BITS;
        require(is_valid, "a block of times is too large")?;
        let least_delta = self.page.get_i64()?;
        let mut time = self.page.get_i64()?;
        let mut times = vec![time];
        for excess in self.page.get_packed(delta_count, width)? {
            time = time.wrapping_add(least_delta).wrapping_add_unsigned(excess);
            times.push(time);
        }
        Ok(times)
    }
}

/// Reads a field's page: a bitmap of the rows that have a value, and then those values.
pub(super) struct Cells {
    page: Page,
    presence: Vec<u8>,
    row_count: usize,
    next_row: usize,
}

impl Cells {
    pub(super) fn new(mut page: Page) -> Result<Self, Invalid> {
        let row_count = page.get_u32()? as usize;
        let presence = page.get_bytes(row_count.div_ceil(8))?;
        Ok(Self { page, presence, row_count, next_row: 0 })
    }

    /// Moves to the next row. Returns the page positioned at the row's value, which the caller must
    /// then read, or `None` if the value is null.
    pub(super) fn next(&mut self) -> Result<Option<&mut Page>, Invalid> {
        let row = self.next_row;
        require(row < self.row_count, "a field has fewer rows than its device")?;
        self.next_row += 1;
        Ok((self.presence[row / 8] & 0x80 >> (row % 8) != 0).then_some(&mut self.page))
    }

    pub(super) fn check_exhausted(&mut self) -> Result<(), Invalid> {
        let is_exhausted = self.next_row == self.row_count && self.page.peek()?.is_none();
        require(is_exhausted, "a field has more rows than its device")
    }
}
