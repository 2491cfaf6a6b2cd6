//! The settings of this crate's property tests.

use proptest::{prelude::ProptestConfig, test_runner::RngSeed};

/// Fixes the seed, so that a test cannot flake.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() }
}
