//! What encoding and decoding have in common.

use std::sync::Arc;

/// Binary dates and times count from the start of 2000.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// The format of each of some values. One code stands for all of them, and none means text.
#[derive(Clone, Default)]
pub(crate) struct Formats(Arc<[i16]>);

impl Formats {
    pub(crate) fn new(codes: Vec<i16>) -> Self {
        Self(codes.into())
    }

    pub(crate) fn is_binary(&self, index: usize) -> bool {
        self.0.get(if self.0.len() == 1 { 0 } else { index }) == Some(&1)
    }
}
