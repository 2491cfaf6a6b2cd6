//! Lag in seconds: how long ago the oldest row arrived that a reader has not finished.

use std::collections::HashMap;

use futures::future::join_all;
use indexmap::IndexSet;
use itertools::Itertools;
use runnel_catalog::Catalog;
use runnel_model::{Id, PartitionId};
use runnel_partitions::ReadArrivals;
use runnel_region::{KafkaProgress, RegionState};
use runnel_write::seconds_since;

use crate::{service::Reporter, view::View};

/// How long a scrape waits for a region's leader to say when rows arrived.
const ARRIVALS_TIMEOUT_HEARTBEATS: u32 = 4;

/// The lag in seconds of each reader that is behind. It is NaN if a region did not respond.
pub(super) struct Lags(HashMap<Id, f64>);

impl Lags {
    /// The longest lag among `readers`: 0 if none is behind, and NaN if that of any is unknown.
    pub(super) fn longest_of(&self, readers: impl IntoIterator<Item = Id>) -> f64 {
        readers.into_iter().filter_map(|reader| self.0.get(&reader).copied()).fold(0.0, longer)
    }
}

/// A reader may appear once for each of its partitions. The longest lag counts.
impl FromIterator<(Id, f64)> for Lags {
    fn from_iter<I: IntoIterator<Item = (Id, f64)>>(by_partition: I) -> Self {
        let mut lags = HashMap::new();
        for (reader, seconds) in by_partition {
            lags.entry(reader).and_modify(|lag| *lag = longer(*lag, seconds)).or_insert(seconds);
        }
        Self(lags)
    }
}

/// Unlike [`f64::max`], this keeps a NaN: the lag that is unknown may be the longer one.
fn longer(one: f64, other: f64) -> f64 {
    if one.is_nan() || other.is_nan() { f64::NAN } else { one.max(other) }
}

impl Reporter {
    pub(super) async fn lags(&self, view: &View) -> Lags {
        let by_region = (0..view.regions.len()).map(|region| self.lags_in(region, view));
        join_all(by_region).await.into_iter().flatten().collect()
    }

    /// Arrival times are in the store and not in the view, so they are read from the region's leader.
    async fn lags_in(&self, region: usize, view: &View) -> Vec<(Id, f64)> {
        // Readers that wait for the same row share one read.
        let mut positions = IndexSet::new();
        let mut behind = Vec::<(Id, Vec<u32>)>::new();
        for (reader, position) in readers_behind(&view.catalog, region, &view.regions[region]) {
            let index = positions.insert_full(position).0 as u32;
            match behind.last_mut().filter(|(last, _)| *last == reader) {
                Some((_, indexes)) => indexes.push(index),
                None => behind.push((reader, vec![index])),
            }
        }
        if behind.is_empty() {
            return Vec::new();
        }
        let request = ReadArrivals { region, positions: positions.into_iter().collect() };
        let call = self.router.call_region_within(ARRIVALS_TIMEOUT_HEARTBEATS, region, &request);
        let age = |nanos: Option<i64>| nanos.map_or(0.0, |nanos| seconds_since(&self.env, nanos));
        let ages = call.await.unwrap_or_default().into_iter().map(age).collect_vec();
        let age_at = |index: u32| ages.get(index as usize).copied().unwrap_or(f64::NAN);
        let longest = |indexes: Vec<u32>| indexes.into_iter().map(age_at).fold(0.0, longer);
        behind.into_iter().map(|(reader, indexes)| (reader, longest(indexes))).collect()
    }
}

/// Each reader that has unfinished rows in a partition of the region, with the position of the first.
fn readers_behind(
    catalog: &Catalog,
    region: usize,
    state: &RegionState,
) -> impl Iterator<Item = (Id, (PartitionId, u64))> {
    let assigned = catalog.assignments_in(region).filter_map(|assignment| {
        let partition = assignment.partition;
        let position = state.progress(&assignment)?.first_pending(state.log(partition));
        Some((assignment.reader, (partition, position)))
    });
    // A partition of another region has an empty log in this state, so the last filter drops it.
    let of_kafka = catalog.kafka_subscriptions.iter().flat_map(move |subscription| {
        let stream = catalog.streams.get(subscription.stream);
        stream.into_iter().flat_map(|stream| stream.partitions()).map(move |partition| {
            let progress = state.kafka_progress(subscription.id, partition);
            let position = KafkaProgress::first_pending(progress, state.log(partition));
            (subscription.id, (partition, position))
        })
    });
    assigned
        .chain(of_kafka)
        .filter(|(_, (partition, position))| *position < state.log(*partition).end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_lag_counts_and_an_unknown_one_makes_the_whole_unknown() {
        let lags = Lags::from_iter([(Id(1), 5.0), (Id(1), 2.0), (Id(2), f64::NAN), (Id(2), 9.0)]);
        assert_eq!(lags.longest_of([Id(1), Id(3)]), 5.0);
        assert_eq!(lags.longest_of([Id(3)]), 0.0);
        assert!(lags.longest_of([Id(1), Id(2)]).is_nan());
    }
}
