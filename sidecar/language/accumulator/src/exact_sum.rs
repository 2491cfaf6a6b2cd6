//! Sums of doubles that are never rounded until they are read.
//!
//! A plain sum depends on the order of its terms, and cannot take one back: `1e20 + 1 - 1e20` is 0.
//! This one is a floating-point expansion (Shewchuk, 1997): a list of doubles whose true sum is the
//! exact result. Readings of similar size need two or three.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ExactSum {
    /// In rising order of magnitude. None is zero, and no two have a bit position in common.
    parts: Vec<f64>,
    /// The number of terms that are infinite: the positive ones, and the negative ones.
    infinities: [i64; 2],
}

impl ExactSum {
    /// Whether `term` can be added or taken back without overflow.
    pub(crate) fn admits(&self, term: f64) -> bool {
        let largest = self.parts.last().copied().unwrap_or_default();
        term.is_infinite() || (largest.abs() + term.abs()).is_finite()
    }

    /// Adds `term` if `weight` is 1, and takes it back if `weight` is -1.
    pub(crate) fn add(&mut self, term: f64, weight: i64) {
        if term.is_infinite() {
            self.infinities[usize::from(term < 0.0)] += weight;
            return;
        }
        let mut carry = term * weight as f64;
        let mut kept = 0;
        for index in 0..self.parts.len() {
            let (sum, error) = two_sum(carry, self.parts[index]);
            self.parts[kept] = error;
            kept += usize::from(error != 0.0);
            carry = sum;
        }
        self.parts.truncate(kept);
        if carry != 0.0 {
            self.parts.push(carry);
        }
    }

    /// Like [`Self::add`], with the exact product of two factors as the term.
    pub(crate) fn add_product(&mut self, one: f64, other: f64, weight: i64) {
        let product = one * other;
        self.add(product, weight);
        if product.is_finite() {
            self.add(one.mul_add(other, -product), weight);
        }
    }

    pub(crate) fn parts(&self) -> &[f64] {
        &self.parts
    }

    /// The double that is nearest to the sum.
    pub(crate) fn value(&self) -> f64 {
        match self.infinities.map(|count| count > 0) {
            [true, true] => return f64::NAN,
            [true, false] => return f64::INFINITY,
            [false, true] => return f64::NEG_INFINITY,
            [false, false] => {}
        }
        let mut rest = self.parts.iter().rev().copied();
        let mut total = 0.0;
        while let Some(part) = rest.next() {
            let error;
            (total, error) = two_sum(total, part);
            if error != 0.0 {
                // If that addition was a tie, the smaller parts decide which way it must go.
                let neighbour = total + 2.0 * error;
                let is_tie = neighbour - total == 2.0 * error;
                let leans_over = rest.next().is_some_and(|next| (next > 0.0) == (error > 0.0));
                return if is_tie && leans_over { neighbour } else { total };
            }
        }
        total
    }
}

/// Returns the rounded sum, and exactly what the rounding lost.
fn two_sum(one: f64, other: f64) -> (f64, f64) {
    let sum = one + other;
    let other_part = sum - one;
    (sum, (one - (sum - other_part)) + (other - other_part))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sum(terms: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        terms.iter().for_each(|term| sum.add(*term, 1));
        sum
    }

    #[test]
    fn a_term_that_is_taken_back_leaves_no_trace() {
        for huge in [1e20, f64::MAX, f64::INFINITY] {
            let mut sum = sum(&[huge, 1.0]);
            sum.add(huge, -1);
            assert_eq!(sum.value(), 1.0);
        }
    }

    #[test]
    fn the_smallest_part_breaks_a_tie() {
        let even = 2_f64.powi(53);
        assert_eq!(sum(&[even, 1.0]).value(), even);
        assert_eq!(sum(&[even, 1.0, 1e-30]).value(), even + 2.0);
        assert_eq!(sum(&[even + 2.0, 1.0, -1e-30]).value(), even + 2.0);
    }

    proptest! {
        #[test]
        fn the_value_is_the_true_sum_rounded_once(
            terms in prop::collection::vec((-9..10_i128, 0..110_u32), 0..30),
        ) {
            let terms: Vec<i128> = terms.into_iter().map(|(digit, shift)| digit << shift).collect();
            let doubles: Vec<f64> = terms.iter().map(|term| *term as f64).collect();
            prop_assert_eq!(sum(&doubles).value(), terms.iter().sum::<i128>() as f64);
        }
    }
}
