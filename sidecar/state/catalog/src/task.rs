//! The unit of a pipeline's work.

use std::sync::Arc;

use runnel_language::{Stage, StreamKind};
use runnel_model::PartitionId;

use crate::{
    assignment::Assignment,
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
}

impl Task {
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
