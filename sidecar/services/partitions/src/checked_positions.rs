//! How far each column is known to convert to a new type, so that a long check goes on where a call
//! that timed out has left it.

use std::{collections::HashMap, sync::Arc};

use runnel_catalog::Topology;
use runnel_model::{Name, PartitionId};

/// The size at which the record is emptied.
const MAX_CHECKED_POSITIONS: usize = 100_000;

#[derive(Default)]
pub(crate) struct CheckedPositions {
    topology: Arc<Topology>,
    positions: HashMap<(PartitionId, Name), u64>,
}

impl CheckedPositions {
    /// The positions that hold under `topology`. A recovery changes that, and may give the same
    /// positions to other rows.
    pub(crate) fn under(
        &mut self,
        topology: &Arc<Topology>,
    ) -> &mut HashMap<(PartitionId, Name), u64> {
        if self.topology != *topology || self.positions.len() >= MAX_CHECKED_POSITIONS {
            *self = Self { topology: topology.clone(), positions: HashMap::new() };
        }
        &mut self.positions
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use runnel_model::Id;

    use super::*;

    #[test]
    fn a_recovery_makes_checks_start_again() {
        let mut checked = CheckedPositions::default();
        let mut topology = Arc::default();
        checked.under(&topology).insert((PartitionId::new(Id(1), 0), "n".parse().unwrap()), 9);
        assert_eq!(checked.under(&topology).len(), 1);
        Arc::make_mut(&mut topology).leave_out(&BTreeSet::new());
        assert!(checked.under(&topology).is_empty());
    }
}
