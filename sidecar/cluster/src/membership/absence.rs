//! What the catalog's leader does about nodes that have stopped answering.

use std::{collections::HashMap, time::Duration};

use runnel_catalog::NodeId;
use runnel_consensus::Leadership;
use runnel_error::{Result, log_failure};
use tokio::time::sleep;

use crate::{handles::Handles, membership::survey::Surveyor};

const CHECK_HEARTBEATS: u32 = 4;
/// How long a spare node may be silent before it is removed from the cluster.
const SPARE_TIMEOUT_HEARTBEATS: u32 = 20;
const DEFAULT_REPLACE_AFTER: Duration = Duration::from_mins(10);

impl Surveyor {
    /// Never returns. Silence is timed from the start of `leadership`, which errs towards waiting.
    pub(crate) async fn watch_for_absence(&self, leadership: &Leadership) {
        let Handles { env, timing, catalog, .. } = &self.handles;
        let mut silent_since = HashMap::new();
        loop {
            sleep(timing.heartbeats(CHECK_HEARTBEATS)).await;
            for node in catalog.local().topology.members.keys().copied() {
                let silence = if leadership.health_of(node.catalog_replica()).is_some() {
                    silent_since.remove(&node);
                    None
                } else {
                    Some(env.elapsed(*silent_since.entry(node).or_insert_with(|| env.now())))
                };
                log_failure("act on a node's absence", self.act_on(node, silence).await);
            }
        }
    }

    async fn act_on(&self, node: NodeId, silence: Option<Duration>) -> Result<()> {
        let Handles { timing, catalog, .. } = &self.handles;
        let topology = catalog.local().topology.clone();
        match silence {
            None if topology.is_absent(node) => {
                catalog.change_topology(|topology| topology.mark_present(node)).await
            }
            // The others would otherwise keep calling a spare node for ever.
            Some(silence)
                if topology.is_spare(node)
                    && silence >= timing.heartbeats(SPARE_TIMEOUT_HEARTBEATS) =>
            {
                catalog.change_topology(|topology| topology.remove_if_spare(node)).await
            }
            Some(silence)
                if topology.can_replace(node)
                    && silence >= topology.replace_after.unwrap_or(DEFAULT_REPLACE_AFTER) =>
            {
                // A node that refuses Raft but still reports may be keeping rows that the others lack.
                let survey = self.survey(topology).await;
                if survey.reports.contains_key(&node) {
                    return Ok(());
                }
                survey.check_dispensable(node)?;
                tracing::warn!(
                    ?silence,
                    "making the copies of a node that has gone again on the others"
                );
                catalog.change_topology(|topology| topology.mark_absent(node)).await
            }
            _ => Ok(()),
        }
    }
}
