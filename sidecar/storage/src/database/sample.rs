//! A weighted sample of a segment's payloads, from which the dead fraction of its bytes is
//! estimated without reading the segment.
//!
//! This is priority sampling. A payload's priority is its size divided by a uniform random number,
//! and the payloads with the highest priorities represent all the others.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::{namespace::Namespace, payload::PayloadKey};

/// A sample of this size estimates a fraction to within about 3 percentage points.
const MAX_PAYLOADS: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Sample {
    /// The sampled payloads and their sizes, by priority. The key is the bits of an `f64`, which
    /// sort as positive floats do.
    payloads: BTreeMap<u64, (Namespace, PayloadKey, u64)>,
    /// The highest priority that was evicted. A sampled payload that is smaller than this
    /// represents this many bytes.
    threshold: u64,
}

impl Sample {
    /// Offers a payload to the sample. The random number is a hash of the key, so offering the same
    /// payload again changes nothing.
    pub(crate) fn add(&mut self, namespace: Namespace, key: PayloadKey, bytes: u64) {
        let uniform = (xxh3_64(&key.to_bytes(namespace)) as f64 + 1.0) / u64::MAX as f64;
        self.payloads.insert((bytes as f64 / uniform).to_bits(), (namespace, key, bytes));
        if self.payloads.len() > MAX_PAYLOADS
            && let Some((lowest, _)) = self.payloads.pop_first()
        {
            self.threshold = self.threshold.max(f64::from_bits(lowest) as u64);
        }
    }

    /// Each sampled payload, with the number of bytes that it represents.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Namespace, &PayloadKey, u64)> {
        self.payloads
            .values()
            .map(|(namespace, key, bytes)| (*namespace, key, self.threshold.max(*bytes)))
    }
}

#[cfg(test)]
mod tests {
    use runnel_model::{Id, PartitionId};

    use super::*;
    use crate::payload::RetentionClass;

    #[test]
    fn a_few_large_payloads_weigh_as_much_as_many_small_ones() {
        let mut sample = Sample::default();
        let partition = PartitionId::new(Id(1), 0);
        let is_large = |entry: u64| entry.is_multiple_of(101);
        for entry in 0..20_200 {
            let key = PayloadKey { class: RetentionClass::Lasting, entry, slot: 0, partition };
            sample.add(Namespace(0), key, if is_large(entry) { 10_000 } else { 100 });
        }
        for kind in [true, false] {
            let of_kind = sample.iter().filter(|(_, key, _)| is_large(key.entry) == kind);
            let bytes: u64 = of_kind.map(|(.., bytes)| bytes).sum();
            assert!(bytes.abs_diff(2_000_000) < 500_000, "{bytes}");
        }
    }
}
