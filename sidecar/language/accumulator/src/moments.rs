//! The state of `variance` and `stddev`.

use serde::{Deserialize, Serialize};

use crate::exact_sum::ExactSum;

/// Above this, the products in [`Moments::variance`] could overflow.
const MAX_MAGNITUDE: f64 = 1e130;

/// The textbook formula loses all its digits when the mean is large. With exact sums it loses none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    count: i64,
    sum: ExactSum,
    squares: ExactSum,
}

impl Moments {
    pub(crate) fn admits(value: f64) -> bool {
        value.is_infinite() || value.abs() <= MAX_MAGNITUDE
    }

    pub(crate) fn add(&mut self, value: f64, weight: i64) {
        self.count += weight;
        self.sum.add(value, weight);
        self.squares.add_product(value, value, weight);
    }

    /// The sample variance, which needs two values.
    pub(crate) fn variance(&self) -> Option<f64> {
        if self.count < 2 {
            return None;
        }
        if !self.sum.value().is_finite() {
            return Some(f64::NAN);
        }
        let count = self.count as f64;
        let mut spread = ExactSum::default();
        self.squares.parts().iter().for_each(|part| spread.add_product(count, *part, 1));
        for (one, other) in itertools::iproduct!(self.sum.parts(), self.sum.parts()) {
            spread.add_product(*one, *other, -1);
        }
        Some(spread.value().max(0.0) / (count * (count - 1.0)))
    }
}
