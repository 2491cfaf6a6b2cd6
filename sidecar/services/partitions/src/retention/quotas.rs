//! Divides a limit in bytes among the partitions of a stream or subscription, which lie in several
//! regions. The division is max-min fair: each partition gets an equal *quota*, and what a small one
//! does not use goes to the others.

use std::{collections::HashMap, sync::Arc};

use runnel_catalog::{Assignment, Catalog, Reading, Stream};
use runnel_cluster::RegionClient;
use runnel_model::{Id, PartitionId};
use runnel_region::{Boundary, Log, RegionState};
use runnel_storage::RetentionClass;

/// Computes quotas on demand, and caches them for one pass of retention. A region that is behind or
/// unreachable seems smaller than it is, which only makes the others keep more.
pub(crate) struct Quotas<'a> {
    regions: &'a RegionClient,
    catalog: &'a Catalog,
    states: HashMap<usize, Arc<RegionState>>,
    /// The quotas computed so far, by the id of the stream or subscription.
    computed: HashMap<Id, u64>,
}

impl<'a> Quotas<'a> {
    pub(crate) fn new(regions: &'a RegionClient, catalog: &'a Catalog) -> Self {
        Self { regions, catalog, states: HashMap::new(), computed: HashMap::new() }
    }

    /// The bytes that the partition with this `log` may keep. `None` if there is no limit, or the
    /// partition is within an equal split of it.
    pub(crate) async fn of_stream(&mut self, stream: &Stream, log: Log) -> Option<u64> {
        let count = u64::from(stream.layout.partitioning.count);
        let limit = stream.retention.bytes.filter(|limit| log.kept_bytes() > limit / count)?;
        if !self.computed.contains_key(&stream.id) {
            let mut sizes = Vec::new();
            for partition in stream.partitions() {
                let state = self.state(self.catalog.region_of(stream, partition.index)).await;
                sizes.push(state.log(partition).kept_bytes());
            }
            self.computed.insert(stream.id, quota(limit, sizes));
        }
        self.computed.get(&stream.id).copied()
    }

    /// The expired bytes that may be held for `assignment` under its subscription's `limit`. `None`
    /// if there is no limit, or the assignment is below an equal split of it.
    pub(crate) async fn of_reader(
        &mut self,
        assignment: &Assignment,
        state: &RegionState,
        limit: Option<u64>,
    ) -> Option<u64> {
        let Some(subscription) = self.catalog.subscriptions.get(assignment.reader) else {
            return limit;
        };
        let readings = self.catalog.readings(subscription);
        let count: u64 = readings.iter().map(Reading::partition_count).sum();
        let limit = limit.filter(|limit| held_bytes(state, assignment) >= limit / count)?;
        if !self.computed.contains_key(&assignment.reader) {
            let mut sizes = Vec::new();
            for reading in readings.iter().filter(|reading| reading.is_direct()) {
                for assignment in reading.clone().assignments() {
                    sizes.push(held_bytes(&*self.state(assignment.region).await, &assignment));
                }
            }
            self.computed.insert(assignment.reader, quota(limit, sizes));
        }
        self.computed.get(&assignment.reader).copied()
    }

    async fn state(&mut self, region: usize) -> Arc<RegionState> {
        let state = match self.states.get(&region) {
            Some(state) => return state.clone(),
            None => self.regions.recent_state(region).await,
        };
        self.states.entry(region).or_insert(state).clone()
    }
}

/// Estimates the expired bytes that the reader still needs, as if all rows had the same size.
pub(crate) fn held_bytes(state: &RegionState, assignment: &Assignment) -> u64 {
    let log = state.log(assignment.partition);
    let kept = kept_from(&assignment.stream, assignment.partition, log);
    let held_rows = kept.position.saturating_sub(state.first_needed(assignment));
    let row_bytes = log.bytes_up_to(kept).div_ceil(kept.position.saturating_sub(log.start).max(1));
    held_rows * row_bytes
}

/// The size to which the largest partitions must shrink for the total to be `limit`. If they all fit,
/// it is what the others leave for the largest.
fn quota(limit: u64, mut sizes: Vec<u64>) -> u64 {
    sizes.sort_unstable();
    let mut left = limit;
    for (size, partitions_left) in sizes.iter().zip((2..=sizes.len() as u64).rev()) {
        if *size >= left.div_ceil(partitions_left) {
            return left.div_ceil(partitions_left);
        }
        left -= size;
    }
    left
}

/// Where the rows begin that the partition keeps whether or not a reader needs them.
pub fn kept_from(stream: &Stream, partition: PartitionId, log: Log) -> Boundary {
    let keeps_none =
        partition.copy_for.is_some() || stream.retention_class() == RetentionClass::Transient;
    if keeps_none { log.end_boundary() } else { log.kept }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn shrinking_to_the_quota_reaches_the_limit_and_removes_nothing_that_fits(
            limit in 1..300_u64,
            sizes in prop::collection::vec(0..100_u64, 1..6),
        ) {
            let quota = quota(limit, sizes.clone());
            let left: u64 = sizes.iter().map(|size| quota.min(*size)).sum();
            let expected = limit.min(sizes.iter().sum());
            prop_assert!(quota > 0 && (expected..expected + sizes.len() as u64).contains(&left));
        }
    }
}
