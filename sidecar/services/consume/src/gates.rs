//! Keeps each device's rows in order across a raise of their stream's partitions, for an ordered group or a processor.
//!
//! Such a subscription gets a generation of rows only once it has finished the one before, in all partitions.

use std::collections::BTreeMap;

use runnel_catalog::{Assignment, Epoch, Stream};
use runnel_model::Id;
use serde::{Deserialize, Serialize};

/// The generation of each stream that a subscription is known to have reached.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Gates {
    pub(crate) epoch: Epoch,
    pub(crate) is_needed: bool,
    pub(crate) reached: BTreeMap<Id, u16>,
}

impl Gates {
    /// The assignment, without the rows that must wait.
    pub(crate) fn limit(&self, assignment: Assignment) -> Assignment {
        let Assignment { stream, partition, .. } = &assignment;
        let is_gated = self.is_needed && partition.copy_for.is_none();
        let until =
            stream.end_of_generation(self.reached(stream), partition.index).filter(|_| is_gated);
        Assignment { until, ..assignment }
    }

    pub(crate) fn reached(&self, stream: &Stream) -> u16 {
        self.reached.get(&stream.id).copied().unwrap_or(0)
    }
}
