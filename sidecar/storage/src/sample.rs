//! Tells what share of a generation's bytes is dead without reading it, by priority sampling: each
//! payload draws its size over a uniform random number, and the highest draws stand for the rest.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::{PayloadKey, Shelf};

/// Gives a share to within about 3 in 100.
const PAYLOADS: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Sample {
    /// By the bits of their draws, which order positive floats.
    drawn: BTreeMap<u64, (Shelf, PayloadKey, u64)>,
    /// The highest draw that was left out. A smaller payload that got in stands for so many bytes.
    threshold: u64,
}

impl Sample {
    /// The draw comes from the key, so adding a payload again changes nothing.
    pub(crate) fn add(&mut self, shelf: Shelf, key: PayloadKey, bytes: u64) {
        let uniform = (xxh3_64(&key.to_bytes(shelf)) as f64 + 1.0) / u64::MAX as f64;
        self.drawn.insert((bytes as f64 / uniform).to_bits(), (shelf, key, bytes));
        if self.drawn.len() > PAYLOADS
            && let Some((lowest, _)) = self.drawn.pop_first()
        {
            self.threshold = self.threshold.max(f64::from_bits(lowest) as u64);
        }
    }

    /// Each payload with the bytes that it stands for.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Shelf, &PayloadKey, u64)> {
        self.drawn.values().map(|(shelf, key, bytes)| (*shelf, key, self.threshold.max(*bytes)))
    }
}

#[cfg(test)]
mod tests {
    use runnel_model::{Id, PartitionId};

    use super::*;
    use crate::RetentionClass;

    #[test]
    fn a_few_large_payloads_weigh_as_much_as_many_small_ones() {
        let (mut sample, partition) = (Sample::default(), PartitionId::new(Id(1), 0));
        let is_large = |entry: u64| entry.is_multiple_of(101);
        for entry in 0..20_200 {
            let key = PayloadKey { class: RetentionClass::Lasting, entry, slot: 0, partition };
            sample.add(Shelf(0), key, if is_large(entry) { 10_000 } else { 100 });
        }
        for kind in [true, false] {
            let of_kind = sample.iter().filter(|(_, key, _)| is_large(key.entry) == kind);
            let bytes: u64 = of_kind.map(|(.., bytes)| bytes).sum();
            assert!(bytes.abs_diff(2_000_000) < 500_000, "{bytes}");
        }
    }
}
