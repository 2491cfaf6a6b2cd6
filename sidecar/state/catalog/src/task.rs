//! The unit of a pipeline's work.

use std::sync::Arc;

use runnel_language::{Stage, StreamKind};
use runnel_model::PartitionId;

use crate::{
    assignment::{Assignment, Cursor},
    records::{Definition, Stream},
};

/// One stage of a definition, on one partition of its input.
#[derive(Clone)]
pub struct Task {
    pub definition: Arc<Definition>,
    pub stage: Arc<Stage>,
    pub input: Assignment,
    /// Whether no stage writes its input, so that watermarks originate here.
    pub reads_source: bool,
    pub output: Arc<Stream>,
    /// The table that the stage joins its input with.
    pub joined: Option<Arc<Stream>>,
    /// For a task that reads a funnel: the earlier rows of the same devices, which another task reads first.
    pub follows: Option<Cursor>,
}

impl Task {
    /// Whether it only passes a parent's rows into a funnel.
    pub fn fills_funnel(&self) -> bool {
        let mut parents = self.definition.binding.iter().flat_map(|binding| &binding.parents);
        parents.any(|parent| parent.funnel.is_some_and(|funnel| funnel.id == self.output.id))
    }

    /// The partition that it writes, unless its output is an exchange.
    pub fn output_partition(&self) -> PartitionId {
        PartitionId::new(self.output.id, self.input.partition.index)
    }

    /// The partition under which it keeps its state, which is in the region of its input.
    pub fn state_partition(&self) -> PartitionId {
        match self.output.layout.kind {
            StreamKind::Exchange => self.input.partition.copy_for(self.input.reader),
            _ => self.output_partition(),
        }
    }
}
