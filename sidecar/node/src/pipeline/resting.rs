//! A region's stages step together. One that kept waiting for a lost region would hold up the others.

use std::collections::HashSet;

use itertools::Itertools;
use runnel_language::StreamKind;
use runnel_model::{Id, PartitionId};
use runnel_proto::Reason;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    Node,
    catalog::{Catalog, Task},
};

/// A task's reader and input.
type Key = (Id, PartitionId);

/// The tasks whose last step failed. Each rests for a moment, and until the regions that it sends to answer.
#[derive(Default)]
pub(super) struct Resting {
    tasks: HashSet<Key>,
    waits: JoinSet<Key>,
}

impl Resting {
    pub(super) fn has(&self, task: &Task) -> bool {
        self.tasks.contains(&key(task))
    }

    pub(super) fn add(&mut self, node: &Node, catalog: &Catalog, task: &Task) {
        let (node, key, output) = (node.clone(), key(task), &task.output);
        let targets = output.partitions().filter(|_| output.layout.kind == StreamKind::Exchange);
        let regions = targets.map(|it| catalog.region_of(output, it.index)).unique().collect_vec();
        self.tasks.insert(key);
        self.waits.spawn(async move {
            sleep(node.pace().beats(1)).await;
            for region in regions {
                while node
                    .current_end(region)
                    .await
                    .is_err_and(|it| it.reason == Reason::Unavailable)
                {}
            }
            key
        });
    }

    /// None at once if no task is resting.
    pub(super) async fn release_one(&mut self) -> Option<()> {
        self.tasks.remove(&self.waits.join_next().await?.ok()?);
        Some(())
    }
}

fn key(task: &Task) -> Key {
    (task.input.reader, task.input.partition)
}
