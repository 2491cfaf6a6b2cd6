//! Blocks: consecutive batches that have been repacked into one payload, under one record.
//!
//! A block remembers the rows, size and arrival time of each of its batches. So consumers, pipelines
//! and retention see the batches as they were written, and only scans take a block whole.

use std::{iter, ops::Range};

use bytes::{Buf, Bytes};
use integer_encoding::VarInt;
use serde::{Deserialize, Serialize};

use crate::arrival::Arrival;

/// What the record of a block has beyond that of a batch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Block {
    /// The Raft entry that carried the block, as its only payload.
    pub(crate) entry: u64,
    /// The position of the payload's first row.
    pub(crate) start: u64,
    /// Where its last batch was in the Raft log.
    pub(crate) last_arrival: Arrival,
    /// It is empty in a batch that has been taken out of the block.
    pub(crate) batches: BatchList,
}

/// What a block keeps of one batch.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Listed {
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
    pub(crate) columns: usize,
    pub(crate) arrival_nanos: i64,
}

/// Each field is a varint of its difference from the batch before, so a batch takes about seven bytes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct BatchList(Bytes);

impl FromIterator<Listed> for BatchList {
    fn from_iter<I: IntoIterator<Item = Listed>>(batches: I) -> Self {
        let mut encoded = Vec::new();
        let mut previous = [0; 4];
        for Listed { rows, bytes, columns, arrival_nanos } in batches {
            let fields = [rows.cast_signed(), bytes.cast_signed(), columns as i64, arrival_nanos];
            for (field, previous) in iter::zip(fields, previous) {
                encoded.extend(field.wrapping_sub(previous).encode_var_vec());
            }
            previous = fields;
        }
        Self(encoded.into())
    }
}

impl BatchList {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Listed> + use<> {
        let mut encoded = self.0.clone();
        let mut fields = [0_i64; 4];
        iter::from_fn(move || {
            for field in &mut fields {
                let (difference, length) = i64::decode_var(&encoded)?;
                *field = field.wrapping_add(difference);
                encoded.advance(length);
            }
            let [rows, bytes, columns, arrival_nanos] = fields;
            Some(Listed {
                rows: rows.cast_unsigned(),
                bytes: bytes.cast_unsigned(),
                columns: columns as usize,
                arrival_nanos,
            })
        })
    }
}

impl Block {
    /// Each batch, with its positions and the size of the block's batches before it.
    pub(crate) fn placed(&self) -> impl Iterator<Item = (Range<u64>, u64, Listed)> + use<> {
        self.batches.iter().scan((self.start, 0), |(start, bytes_before), listed| {
            let placed = (*start..*start + listed.rows, *bytes_before, listed);
            *start += listed.rows;
            *bytes_before += listed.bytes;
            Some(placed)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn a_list_gives_back_its_batches(fields in vec(any::<(u64, u64, usize, i64)>(), 0..9)) {
            let listed = fields.iter().map(|&(rows, bytes, columns, arrival_nanos)| { Listed { rows, bytes, columns, arrival_nanos }
            });
            prop_assert!(BatchList::from_iter(listed.clone()).iter().eq(listed));
        }
    }
}
