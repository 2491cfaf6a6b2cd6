//! Turns a definition into a [`Plan`].

mod builder;
mod head;
mod lag;
mod operators;

use builder::PlanBuilder;
use runnel_model::time::Precision;
use runnel_syntax::{Definition, Diagnostic};

use crate::{parent::Parent, plan::Plan, precedent::Precedent};

impl Plan {
    /// Type-checks a definition and plans it. `parents` must be in the order of
    /// [`Definition::parents`].
    pub fn new(
        definition: &Definition,
        parents: &[Parent],
        precision: Precision,
        precedent: Precedent<'_>,
    ) -> Result<Self, Diagnostic> {
        let mut builder = PlanBuilder::from_head(definition, parents, precision)?;
        for operator in &definition.operators {
            builder.add(operator, parents, precedent)?;
        }
        builder.finish(precedent, definition.name.at)
    }
}
