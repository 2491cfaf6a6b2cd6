//! A limit in bytes is for a whole stream or subscription, whose partitions lie in several regions.
//! Each partition gets an equal share, and what a small one leaves goes to the others.

use std::{collections::HashMap, sync::Arc};

use runnel_model::Id;

use super::kept_from;
use crate::{
    Node,
    catalog::{Catalog, Feed, Stream},
    region::{Log, State},
};

/// Works shares out as they are needed. A region that is behind or away seems smaller than it is,
/// which only makes the others keep more.
pub(super) struct Shares<'a> {
    node: &'a Node,
    catalog: &'a Catalog,
    states: HashMap<usize, Arc<State>>,
    /// By stream or subscription.
    known: HashMap<Id, u64>,
}

impl<'a> Shares<'a> {
    pub(super) fn new(node: &'a Node, catalog: &'a Catalog) -> Self {
        Self { node, catalog, states: HashMap::new(), known: HashMap::new() }
    }

    /// What the partition with this `log` may keep, or none if it surely has less.
    pub(super) async fn of_stream(&mut self, stream: &Stream, log: Log) -> Option<u64> {
        let count = u64::from(stream.layout.partitioning.count);
        let limit = stream.retention.bytes.filter(|limit| log.kept_bytes() > limit / count)?;
        if !self.known.contains_key(&stream.id) {
            let mut sizes = Vec::new();
            for partition in stream.partitions() {
                let state = self.state(self.catalog.region_of(stream, partition.index)).await;
                sizes.push(state.log(partition).kept_bytes());
            }
            self.known.insert(stream.id, share(limit, sizes));
        }
        self.known.get(&stream.id).copied()
    }

    /// What may be held for `feed` under its subscription's `limit`, or none if it surely needs less.
    pub(super) async fn of_hold(
        &mut self,
        feed: &Feed,
        state: &State,
        limit: Option<u64>,
    ) -> Option<u64> {
        let Some(subscription) = self.catalog.subscriptions.get(feed.reader) else { return limit };
        let feeds = self.catalog.feeds(subscription);
        let limit = limit.filter(|limit| held_bytes(state, feed) >= limit / feeds.len() as u64)?;
        if !self.known.contains_key(&feed.reader) {
            let mut sizes = Vec::new();
            for feed in feeds.iter().filter(|feed| feed.partition.copy_for.is_none()) {
                sizes.push(held_bytes(&*self.state(feed.region).await, feed));
            }
            self.known.insert(feed.reader, share(limit, sizes));
        }
        self.known.get(&feed.reader).copied()
    }

    async fn state(&mut self, region: usize) -> Arc<State> {
        let state = match self.states.get(&region) {
            Some(state) => return state.clone(),
            None => self.node.recent_state(region).await,
        };
        self.states.entry(region).or_insert(state).clone()
    }
}

/// Takes the rows to be of one size.
fn held_bytes(state: &State, feed: &Feed) -> u64 {
    let log = state.log(feed.partition);
    let kept = kept_from(&feed.stream, feed.partition, log);
    let held_rows = kept.position.saturating_sub(state.first_needed(feed));
    let row_bytes = log.bytes_up_to(kept).div_ceil(kept.position.saturating_sub(log.start).max(1));
    held_rows * row_bytes
}

/// The size to which the largest must be cut for all to come to `limit`. If they fit, it is as much
/// as any one could have.
fn share(limit: u64, mut sizes: Vec<u64>) -> u64 {
    sizes.sort_unstable();
    let mut left = limit;
    for (size, sharers) in sizes.iter().zip((2..=sizes.len() as u64).rev()) {
        if *size >= left.div_ceil(sharers) {
            return left.div_ceil(sharers);
        }
        left -= size;
    }
    left
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn cutting_to_the_share_leaves_the_limit_and_cuts_nothing_that_fits(
            limit in 1..300_u64,
            sizes in prop::collection::vec(0..100_u64, 1..6),
        ) {
            let share = share(limit, sizes.clone());
            let left: u64 = sizes.iter().map(|size| share.min(*size)).sum();
            let wanted = limit.min(sizes.iter().sum());
            prop_assert!(share > 0 && (wanted..wanted + sizes.len() as u64).contains(&left));
        }
    }
}
