//! How far a Source has got in one Kafka partition.
//!
//! A batch is not atomic across a stream's partitions, so after a kill only the very same batch can be completed.
//! Its offsets are therefore recorded in the cluster before it is written. Whoever finds such a record sends that
//! batch again, under the same writer and sequence. The record changes by compare-and-swap, so two replicas that
//! overlap cannot cut different batches.

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_128;

use crate::source::feed::Context;

/// The low bits of a cursor hold the length of the batch under way, and the others its first offset.
const LENGTH_BITS: u32 = 16;
/// The most offsets that a batch may span.
pub(super) const MAX_LENGTH: i64 = (1 << LENGTH_BITS) - 1;

pub(super) struct Cursor {
    name: String,
    /// 0 until it is first set.
    value: u64,
}

impl Cursor {
    pub(super) async fn read(
        name: String,
        Context { client, stream, .. }: Context<'_>,
    ) -> Result<Self> {
        Ok(Self { value: client.swap_cursor(stream, &name, 0, 0).await?, name })
    }

    pub(super) fn writer(&self) -> u128 {
        xxh3_128(self.name.as_bytes())
    }

    /// The first offset that may not be stored yet.
    pub(super) fn start(&self) -> Option<i64> {
        Some((self.value >> LENGTH_BITS).checked_sub(1)?.cast_signed())
    }

    /// The offset after the batch that is under way, if there is one.
    pub(super) fn unfinished_end(&self) -> Option<i64> {
        let length = self.value.cast_signed() & MAX_LENGTH;
        self.start().filter(|_| length > 0).map(|start| start + length)
    }

    /// Records that all before `start` is stored, and that the offsets from there to `end` are about to be.
    pub(super) async fn set(
        &mut self,
        start: i64,
        end: i64,
        Context { client, stream, .. }: Context<'_>,
    ) -> Result<()> {
        ensure!((0..i64::MAX >> LENGTH_BITS).contains(&start), "the offset {start} is too large");
        let value = ((start + 1) << LENGTH_BITS | (end - start)).cast_unsigned();
        self.value = client.swap_cursor(stream, &self.name, self.value, value).await?;
        ensure!(
            self.value == value,
            "another replica of this Source is reading the same partition"
        );
        Ok(())
    }
}
