//! The buckets of a histogram as JSON, in one form for every kind of histogram.

use runnel_model::{Invalid, invalid, limits};
use serde::Serialize;

/// The values above `lower` and up to `upper`. An infinite bound is written as null.
#[derive(Serialize)]
pub(crate) struct Bucket {
    pub(crate) lower: f64,
    pub(crate) upper: f64,
    pub(crate) count: f64,
}

impl Bucket {
    /// The bucket that ends at the bound with this index. The last has no such bound.
    pub(crate) fn between(bounds: &[f64], index: usize, count: f64) -> Self {
        let lower = index.checked_sub(1).and_then(|before| bounds.get(before).copied());
        Self {
            lower: lower.unwrap_or(f64::NEG_INFINITY),
            upper: bounds.get(index).copied().unwrap_or(f64::INFINITY),
            count,
        }
    }

    /// The bucket that starts at 2^(index / 2^scale).
    pub(crate) fn exponential(scale: i32, index: i64, count: f64) -> Self {
        let bound = |index: f64| (index * (-f64::from(scale)).exp2()).exp2();
        Self { lower: bound(index as f64), upper: bound(index as f64 + 1.0), count }
    }

    pub(crate) fn around_zero(threshold: f64, count: f64) -> Self {
        Self { lower: 0.0 - threshold, upper: threshold, count }
    }

    pub(crate) fn negated(self) -> Self {
        Self { lower: -self.upper, upper: -self.lower, ..self }
    }
}

/// The buckets that are not empty, from the lowest up.
pub(crate) fn to_json(buckets: impl Iterator<Item = Bucket>) -> Result<String, Invalid> {
    let mut buckets: Vec<_> =
        buckets.filter(|bucket| bucket.count != 0.0).take(limits::HISTOGRAM_BUCKETS + 1).collect();
    if buckets.len() > limits::HISTOGRAM_BUCKETS {
        return Err(invalid!(
            "the histogram is over the limit of {} buckets",
            limits::HISTOGRAM_BUCKETS
        ));
    }
    buckets.sort_by(|one, other| one.upper.total_cmp(&other.upper));
    serde_json::to_string(&buckets).map_err(|cause| invalid!("{cause}"))
}
