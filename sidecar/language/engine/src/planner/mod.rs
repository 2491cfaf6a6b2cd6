//! Turns a definition into a [`Plan`].

mod builder;
mod head;

use builder::PlanBuilder;
use runnel_model::time::Precision;
use runnel_syntax::{Definition, Diagnostic};

use crate::{parent::Parent, plan::Plan};

impl Plan {
    /// Type-checks a definition and plans it. `parents` must be in the order of
    /// [`Definition::parents`].
    pub fn new(
        definition: &Definition,
        parents: &[Parent],
        precision: Precision,
    ) -> Result<Self, Diagnostic> {
        let mut planner = PlanBuilder::from_head(definition, parents, precision)?;
        for operator in &definition.operators {
            planner.add(operator, parents)?;
        }
        Ok(planner.finish())
    }
}
