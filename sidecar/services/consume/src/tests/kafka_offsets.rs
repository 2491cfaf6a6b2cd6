//! The budget for the metadata of Kafka commits.

use runnel_cluster::Handler;
use runnel_model::{Id, PartitionId, limits};

use super::fixture::Fixture;
use crate::kafka_offsets::CommitOffsets;

#[tokio::test]
async fn at_the_limit_on_long_metadata_only_commits_that_add_to_it_are_refused() {
    const SHORT: usize = limits::KAFKA_SHORT_COMMIT_METADATA_BYTES;
    let fixture = Fixture::with_batches(1).await;
    let catalog = fixture.service.catalog.local();
    let stream = catalog.stream(&"rows".parse().unwrap()).unwrap();
    let commit = async |reader, metadata_bytes| {
        let partition = PartitionId::new(stream.id, 0);
        let request = CommitOffsets {
            region: catalog.region_of(stream, 0),
            commits: vec![(Id(reader), partition, 5, "m".repeat(metadata_bytes))],
            catalog_version: catalog.version(),
        };
        fixture.service.handle(request).await
    };
    let budget = limits::KAFKA_LONG_COMMIT_METADATA_BYTES / fixture.service.regions.count();
    commit(100, SHORT + budget).await.unwrap();

    let error = commit(101, SHORT + 1).await.unwrap_err();
    assert!(error.message.contains("at its limit of 32 MiB in all"), "{error}");
    commit(101, SHORT).await.unwrap();
    commit(100, SHORT + 1).await.unwrap();
    commit(101, SHORT + 1).await.unwrap();
}
