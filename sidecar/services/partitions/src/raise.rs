//! Carries out a raise of a stream's partitions, which `raise.rs` of the catalog explains.

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_catalog::{Catalog, Draft, GroupId, Stream};
use runnel_cluster::{Handler, Rpc};
use runnel_consensus::Outcome;
use runnel_error::{Result, blocking, error};
use runnel_model::PartitionId;
use runnel_region::{Command, Writer};
use serde::{Deserialize, Serialize};

use crate::service::Partitions;

impl Partitions {
    /// Finishes the stream's raise, if one is under way. Any number of callers may do so at once.
    pub async fn finish_raise(&self, stream: &Stream) -> Result<()> {
        if stream.raising_to.is_none() {
            return Ok(());
        }
        let before = self.catalog.local();
        let generation = stream.generation();
        let seals = stream.partitions().map(async |partition| {
            let seal = Command::Seal { partition, generation: generation + 1 };
            match self.regions.submit(before.region_of(stream, partition.index), seal)?.await? {
                Outcome::StoredAt(end) => Ok(end),
                other => Err(error!(Internal, "a seal ended as {other:?}")),
            }
        });
        let ends = try_join_all(seals).await?;
        let finish = |draft: &mut Draft| {
            draft.finish_raise(stream.id, generation, &ends);
            Ok(())
        };
        self.catalog.transact(finish).await?;
        self.start_definitions(&before, |_| false).await
    }

    /// The last sequence of `writer` in each partition whose `ends` show that it has had rows, and 0 in any other.
    pub async fn last_sequences(
        &self,
        catalog: &Catalog,
        stream: &Stream,
        ends: &[u64],
        writer: Writer,
    ) -> Result<Vec<u64>> {
        let written = stream
            .partitions()
            .zip(ends)
            .filter(|(_, end)| **end > 0)
            .map(|(partition, _)| partition);
        let by_region =
            written.into_group_map_by(|partition| catalog.region_of(stream, partition.index));
        let reads = by_region.into_iter().sorted().map(|(region, partitions)| {
            self.router
                .call_leader(GroupId::Region(region), ReadSequences { region, partitions, writer })
        });
        let mut sequences = vec![0; ends.len()];
        for (index, sequence) in try_join_all(reads).await?.into_iter().flatten() {
            sequences[usize::from(index)] = sequence;
        }
        Ok(sequences)
    }
}

/// Asks a region's leader for a writer's last sequence in each of these partitions.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ReadSequences {
    region: usize,
    partitions: Vec<PartitionId>,
    writer: Writer,
}

impl Rpc for ReadSequences {
    const NAME: &str = "ReadSequences";
    type Response = Vec<(u16, u64)>;
}

impl Handler<ReadSequences> for Partitions {
    async fn handle(
        &self,
        ReadSequences { region, partitions, writer }: ReadSequences,
    ) -> Result<Vec<(u16, u64)>> {
        let leader = self.regions.leader(region).await?;
        let read = move |partition: PartitionId| {
            Ok((partition.index, leader.last_sequence(partition, writer)?))
        };
        blocking(&self.env, move || partitions.into_iter().map(read).collect()).await
    }
}
