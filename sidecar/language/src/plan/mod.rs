//! From a definition to the logs that it writes, and the stages between them.

mod head;
mod planner;

use planner::Planner;
use runnel_model::{Retention, StreamName, time::Precision};

use crate::{Diagnostic, Layout, Stage, expression::Scope, syntax::Definition};

/// A stream that a definition names.
#[derive(Debug, Clone)]
pub struct Parent {
    pub name: StreamName,
    pub layout: Layout,
    /// Its columns when the definition began. A union or a join keeps to these, since later ones would
    /// have no place in what it has stored.
    pub width: usize,
}

impl Parent {
    pub(crate) fn fixed_scope(&self, precision: Precision) -> Scope {
        Scope::new(self.layout.schema.columns()[..self.width].to_vec().into(), false, precision)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// By its place in [`Definition::parents`].
    Parent(usize),
    /// By its place in [`Plan::logs`].
    Log(usize),
}

#[derive(Debug, Clone)]
pub struct PlannedLog {
    pub layout: Layout,
    /// The stream whose partitions its own must lie with, since a step reads and writes in one region.
    pub beside: Option<Source>,
}

/// A definition, checked against its parents and cut into stages wherever rows change partition.
#[derive(Debug, Clone)]
pub struct Plan {
    /// The last is the definition's output. If it has no parents, the first is what clients write to.
    pub logs: Vec<PlannedLog>,
    pub stages: Vec<Stage>,
    /// What the stored state was computed with. An edit that changes this would reinterpret it.
    pub state_meaning: Vec<String>,
    /// Of the output.
    pub retention: Retention,
    /// Whether Kafka clients may read the output.
    pub serves_kafka: bool,
    pub backfills: bool,
}

impl Plan {
    pub fn new(
        definition: &Definition,
        parents: &[Parent],
        precision: Precision,
    ) -> Result<Self, Diagnostic> {
        let mut planner = Planner::at_head(definition, parents, precision)?;
        for operator in &definition.operators {
            planner.add(operator, parents)?;
        }
        Ok(planner.finish())
    }
}
