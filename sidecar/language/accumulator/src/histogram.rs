//! The state of `percentile`: a count of the values, each rounded to 8 significant bits.
//!
//! Rounding moves a value by at most 1/256 of itself, and keeps the values in order. So the result is
//! within 0.4% of the true value of its rank. Its size depends on the values' range, at 128 counts for
//! each doubling, and not on their number. Unlike a t-digest, it does not depend on their order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The bits of a double's fraction that are rounded away.
const DROPPED_BITS: u32 = 45;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram(BTreeMap<i32, i64>);

impl Histogram {
    pub(crate) fn add(&mut self, value: f64, weight: i64) {
        let bucket = bucket_of(value);
        let count = self.0.entry(bucket).or_default();
        *count += weight;
        if *count <= 0 {
            self.0.remove(&bucket);
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(bucket, count)| *self.0.entry(bucket).or_default() += count);
    }

    /// About the memory that it takes. A tree's nodes are half full at worst.
    pub(crate) fn bytes(&self) -> usize {
        2 * self.0.len() * size_of::<(i32, i64)>()
    }

    /// The least value that has at least `fraction` of the values at or below it.
    pub(crate) fn percentile(&self, fraction: f64) -> Option<f64> {
        // A fraction like 0.07 is a little too large as a double, which must not add a rank.
        let rank = self.0.values().sum::<i64>() as f64 * fraction * (1.0 - 2.0 * f64::EPSILON);
        let mut below = 0;
        let (bucket, _) = self.0.iter().find(|(_, count)| {
            below += **count;
            below as f64 >= rank
        })?;
        Some(value_of(*bucket))
    }
}

fn bucket_of(value: f64) -> i32 {
    let mut bucket = ((value.abs().to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS) as i32;
    bucket -= i32::from(value.is_finite() && value_of(bucket).is_infinite());
    if value < 0.0 { -bucket } else { bucket }
}

fn value_of(bucket: i32) -> f64 {
    f64::from_bits(u64::from(bucket.unsigned_abs()) << DROPPED_BITS).copysign(bucket.into())
}

#[cfg(test)]
mod tests {
    use proptest::{
        num::f64::{NORMAL, ZERO},
        prelude::*,
    };

    use super::*;

    proptest! {
        #[test]
        fn a_percentile_is_within_its_stated_error(
            mut values in prop::collection::vec(NORMAL | ZERO, 1..200),
            percent in 0..=100_usize,
        ) {
            let mut histogram = Histogram::default();
            values.iter().for_each(|value| histogram.add(*value, 1));
            values.sort_by(|one, other| one.total_cmp(other));
            let exact = values[(values.len() * percent).div_ceil(100).max(1) - 1];
            let found = histogram.percentile(percent as f64 / 100.0).unwrap();
            prop_assert!((found - exact).abs() <= exact.abs() * 0.004, "{found} for {exact}");
        }
    }
}
