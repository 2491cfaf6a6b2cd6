//! Commits a Kafka group's offsets, on the leader of the partitions' region.

use itertools::Itertools;
use runnel_cluster::{Handler, Rpc};
use runnel_error::{Result, blocking, error};
use runnel_model::{Id, PartitionId, limits};
use runnel_region::{Command, CommittedOffset, RegionReplica, RegionState};
use serde::{Deserialize, Serialize};

use crate::service::ConsumerGroups;

/// Asks a region's leader to store committed offsets of its partitions.
#[derive(Clone, Serialize, Deserialize)]
pub struct CommitOffsets {
    pub region: usize,
    /// The subscription, the partition, the offset and the metadata of each commit.
    pub commits: Vec<(Id, PartitionId, i64, String)>,
    /// A catalog version that has the subscriptions. The leader waits for it, because its cleanup
    /// deletes the offsets of subscriptions that its own catalog lacks.
    pub catalog_version: u64,
}

impl Rpc for CommitOffsets {
    const NAME: &str = "CommitOffsets";
    type Response = ();
}

impl Handler<CommitOffsets> for ConsumerGroups {
    #[tracing::instrument(level = "debug", skip_all, fields(region = request.region))]
    async fn handle(&self, request: CommitOffsets) -> Result<()> {
        let CommitOffsets { region, commits, catalog_version } = request;
        self.catalog.at_least(catalog_version).await?;
        let leader = self.regions.leader(region).await?;
        let nanos = self.env.unix_nanos();
        let budget_bytes = limits::KAFKA_LONG_COMMIT_METADATA_BYTES / self.regions.count();
        check_metadata_budget(&commits, &leader.state(), budget_bytes)?;
        let replica = RegionReplica::clone(&leader);
        let with_position = move |(reader, partition, offset, metadata): (_, _, i64, _)| {
            let position = replica.position_of(partition, offset.max(0).cast_unsigned())?;
            Ok((reader, partition, CommittedOffset { offset, metadata, position, nanos }))
        };
        let offsets =
            blocking(&self.env, move || commits.into_iter().map(with_position).try_collect())
                .await?;
        leader.commit(Command::CommitOffsets(offsets)).await
    }
}

/// Fails if the commits would take the region's long metadata past its budget. Of each commit's
/// metadata, only the bytes beyond `KAFKA_SHORT_COMMIT_METADATA_BYTES` count. Commits that do not
/// raise the total always pass.
fn check_metadata_budget(
    commits: &[(Id, PartitionId, i64, String)],
    state: &RegionState,
    budget_bytes: usize,
) -> Result<()> {
    let cost =
        |metadata: &str| metadata.len().saturating_sub(limits::KAFKA_SHORT_COMMIT_METADATA_BYTES);
    let mut added = 0;
    let mut replaced = 0;
    // Only the last commit to each partition is kept.
    let kept = commits.iter().rev().unique_by(|(reader, partition, ..)| (*reader, *partition));
    for (reader, partition, _, metadata) in kept {
        added += cost(metadata);
        let progress = state.kafka_progress(*reader, *partition);
        replaced += progress.map_or(0, |progress| cost(&progress.last.metadata));
    }
    let stored = state.all_kafka_progress().map(|progress| cost(&progress.last.metadata));
    if added > replaced && stored.sum::<usize>() + added - replaced > budget_bytes {
        return Err(error!(
            Invalid,
            "the long metadata of Kafka commits is at its limit of {} in all",
            limits::size(limits::KAFKA_LONG_COMMIT_METADATA_BYTES)
        ));
    }
    Ok(())
}
