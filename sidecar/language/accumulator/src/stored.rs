//! The bytes in which a group's accumulators are stored.

use runnel_model::{Invalid, invalid};
use serde::{Deserialize, Serialize};

use crate::{accumulator::Accumulator, format_1, measure::Measure};

/// The first byte of the state. Postcard's encoding of a [`GroupState`] follows.
const FORMAT: u8 = 2;

/// All that an aggregate keeps in one group's record.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupState {
    /// Tells a key's group from an earlier one that has expired. It is 0 where groups cannot expire.
    pub incarnation: i64,
    /// One for each aggregate that the definition had when the group was last written.
    pub accumulators: Vec<Accumulator>,
}

impl GroupState {
    pub fn encode(&self) -> Result<Vec<u8>, Invalid> {
        let mut bytes = Vec::with_capacity(32 * self.accumulators.len());
        bytes.push(FORMAT);
        postcard::to_extend(self, bytes).map_err(|cause| invalid!("cannot store a group: {cause}"))
    }

    /// Decodes the state of `measures`, or of the first of them. `stored_results` is the number of
    /// measures in the row that the state was stored with.
    pub fn decode(
        bytes: &[u8],
        measures: &[Measure],
        stored_results: usize,
    ) -> Result<Self, Invalid> {
        let mut state = match bytes.split_first() {
            Some((&FORMAT, rest)) => postcard::from_bytes(rest)
                .map_err(|cause| invalid!("a group's stored state is damaged: {cause}"))?,
            _ => {
                let measures = &measures[..stored_results.min(measures.len())];
                Self { incarnation: 0, accumulators: format_1::decode(bytes, measures)? }
            }
        };
        if state.accumulators.len() > measures.len() {
            return Err(invalid!("the definition gained an aggregate while it ran; try again"));
        }
        for (measure, accumulator) in measures.iter().zip(&mut state.accumulators) {
            if measure.argument != measure.first_argument {
                measure.retype(accumulator)?;
            }
        }
        Ok(state)
    }
}
