//! A group leader's part in a backup: `Hold`, `Freeze`, `Resume`, `Read` for each page, and
//! `Release`.

use runnel_catalog::{GroupId, NodeId};
use runnel_cluster::{Handler, Rpc};
use runnel_consensus::Page;
use runnel_error::{Result, error};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{backup::held::HeldSnapshot, service::Maintenance};

/// Runs one step of a backup on the node that leads `group`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BackupStep {
    pub(crate) backup: Uuid,
    pub(crate) group: GroupId,
    pub(crate) step: SnapshotStep,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum SnapshotStep {
    /// Pauses the region's pipelines.
    Hold,
    /// Takes the snapshot.
    Freeze,
    /// Resumes the pipelines. Fails if they may have run since `Hold`.
    Resume,
    /// Reads a page. Pages are numbered from 0, and each can be read only once, in order.
    Read { number: u64 },
    /// Drops the snapshot.
    Release,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum SnapshotReply {
    /// The node to which the later steps must go.
    Held(NodeId),
    Frozen {
        applied_end: u64,
    },
    Page(Page),
    /// The step has no result, or there are no more pages.
    Done,
}

impl Rpc for BackupStep {
    const NAME: &str = "BackupStep";
    type Response = SnapshotReply;
}

impl Handler<BackupStep> for Maintenance {
    #[tracing::instrument(level = "debug", name = "backup_step", skip_all, fields(%group))]
    async fn handle(
        &self,
        BackupStep { backup, group, step }: BackupStep,
    ) -> Result<SnapshotReply> {
        let lost = || error!(Unavailable, "its snapshot was given up");
        // The snapshot is taken out while in use, so a step that fails or is cancelled drops it.
        let held = self.snapshots.remove(backup, group);
        let (mut held, response) = match (step, held) {
            (SnapshotStep::Hold, earlier) => {
                drop(earlier);
                (hold(self, group).await?, SnapshotReply::Held(self.router.local_node()))
            }
            (SnapshotStep::Release, _) => return Ok(SnapshotReply::Done),
            (_, None) => return Err(lost()),
            (SnapshotStep::Freeze, Some(held)) => {
                held.leadership.confirm().await?;
                let export = self
                    .replicas
                    .member(group)
                    .ok_or_else(lost)?
                    .export()
                    .await?
                    .with_stable_pages();
                let response = SnapshotReply::Frozen { applied_end: export.applied_end() };
                (HeldSnapshot { export: Some(export), ..held }, response)
            }
            (SnapshotStep::Resume, Some(held)) => {
                held.leadership.confirm().await?;
                (HeldSnapshot { pipeline_pause: None, ..held }, SnapshotReply::Done)
            }
            (SnapshotStep::Read { number }, Some(held)) => {
                let export = held.export.as_ref().filter(|_| number == held.pages_read);
                let Some(page) = export.ok_or_else(lost)?.next_page().await? else {
                    return Ok(SnapshotReply::Done);
                };
                (HeldSnapshot { pages_read: number + 1, ..held }, SnapshotReply::Page(page))
            }
        };
        held.last_used = self.env.now();
        self.snapshots.insert(backup, group, held);
        Ok(response)
    }
}

async fn hold(service: &Maintenance, group: GroupId) -> Result<HeldSnapshot> {
    let leadership = service.replicas.confirmed_leadership(group).await?;
    let pipeline_pause = match group {
        GroupId::Catalog => None,
        GroupId::Region(region) => {
            let leader = service.regions.leader_in(region, leadership.clone())?;
            Some(leader.hold_steps().await?)
        }
    };
    Ok(HeldSnapshot {
        leadership,
        pipeline_pause,
        export: None,
        pages_read: 0,
        last_used: service.env.now(),
    })
}
