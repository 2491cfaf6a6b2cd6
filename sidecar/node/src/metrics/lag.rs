//! Lag in seconds: how long ago the oldest row arrived that a reader has not finished.

use std::collections::HashMap;

use futures::future::join_all;
use runnel_model::Id;

use crate::{
    Node,
    region::{Bookmarked, ReadArrivals},
    view::View,
};

/// By reader, for those that are behind. It is not a number if a region has not answered.
pub(super) struct Lags(HashMap<Id, f64>);

impl Lags {
    pub(super) fn longest_of(&self, readers: impl IntoIterator<Item = Id>) -> f64 {
        readers.into_iter().filter_map(|reader| self.0.get(&reader).copied()).fold(0.0, longer)
    }
}

fn longer(one: f64, other: f64) -> f64 {
    if one.is_nan() || other.is_nan() { f64::NAN } else { one.max(other) }
}

impl Node {
    pub(super) async fn lags(&self, view: &View) -> Lags {
        let regions =
            join_all((0..view.regions.len()).map(|region| self.lags_in(region, view))).await;
        let mut lags = HashMap::new();
        for (reader, seconds) in regions.into_iter().flatten() {
            lags.entry(reader).and_modify(|it| *it = longer(*it, seconds)).or_insert(seconds);
        }
        Lags(lags)
    }

    async fn lags_in(&self, region: usize, view: &View) -> Vec<(Id, f64)> {
        let state = &view.regions[region];
        let fed = view.catalog.feeds_in(region).iter().filter_map(|feed| {
            Some((
                feed.reader,
                (feed.partition, state.progress(feed)?.first_pending(state.log(feed.partition))),
            ))
        });
        let of_kafka = view.catalog.kafka_subscriptions.iter().flat_map(|subscription| {
            let partitions = view
                .catalog
                .streams
                .get(subscription.stream)
                .into_iter()
                .flat_map(|it| it.partitions());
            partitions.map(|it| {
                (
                    subscription.id,
                    (
                        it,
                        Bookmarked::first_pending(
                            state.bookmark(subscription.id, it),
                            state.log(it),
                        ),
                    ),
                )
            })
        });
        let behind = fed
            .chain(of_kafka)
            .filter(|(_, (partition, first))| *first < state.log(*partition).end);
        let (readers, positions): (Vec<_>, Vec<_>) = behind.unzip();
        if readers.is_empty() {
            return Vec::new();
        }
        let ask = ReadArrivals { region, positions };
        let Ok(arrivals) = self.ask_region_within(4, region, &ask).await else {
            return readers.into_iter().map(|reader| (reader, f64::NAN)).collect();
        };
        let ages = arrivals.into_iter().map(|nanos| nanos.map_or(0.0, super::seconds_since));
        readers.into_iter().zip(ages).collect()
    }
}
