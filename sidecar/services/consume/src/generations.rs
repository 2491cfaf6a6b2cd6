//! Finds how far a subscription has come through its streams' generations, and opens its [`Gates`].

use std::cmp::Ordering;

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_catalog::{Assignment, Catalog, Cursor, GroupId, Stream, Subscription};
use runnel_cluster::{Handler, Rpc};
use runnel_error::{Result, error};
use serde::{Deserialize, Serialize};

use crate::{gates::Gates, handover::HandOver, service::ConsumerGroups};

/// How long a region that does not respond may delay the rows of other streams.
const TIMEOUT_HEARTBEATS: u32 = 3;

impl ConsumerGroups {
    /// Opens the gates that the subscription has come to.
    pub(crate) async fn open_gates(
        &self,
        gates: &mut Gates,
        catalog: &Catalog,
        subscription: &Subscription,
    ) -> Result<()> {
        if gates.epoch != subscription.epoch() {
            *gates = Gates { epoch: subscription.epoch(), ..Gates::default() };
        }
        let is_ordered = catalog.delivery_for(&subscription.group).is_ordered;
        gates.is_needed = is_ordered || subscription.samples.is_some();
        let readings = catalog.readings(subscription);
        let streams = readings.iter().map(|reading| &reading.stream);
        let gated =
            streams.filter(|stream| gates.is_needed && gates.reached(stream) < stream.generation());
        for stream in gated.unique_by(|stream| stream.id).collect_vec() {
            let of_stream = readings.iter().filter(|reading| reading.stream.id == stream.id);
            let assignments =
                of_stream.flat_map(|reading| reading.clone().assignments()).collect_vec();
            for generation in gates.reached(stream)..stream.generation() {
                if !self.pass(&assignments, generation, is_ordered, catalog.version()).await? {
                    break;
                }
                gates.reached.insert(stream.id, generation + 1);
            }
        }
        Ok(())
    }

    /// Whether the catalog of this `version` has a raise that the gates, which were set by `catalog`, do not know of.
    pub(crate) async fn has_missed_a_gate(
        &self,
        gates: &Gates,
        catalog: &Catalog,
        subscription: &Subscription,
        version: u64,
    ) -> Result<bool> {
        if !gates.is_needed || version <= catalog.version() {
            return Ok(false);
        }
        let newer = self.catalog.at_least(version).await?;
        let is_raised = |stream: &Stream| {
            newer
                .streams
                .get(stream.id)
                .is_some_and(|newer| newer.generation() > stream.generation())
        };
        Ok(catalog.readings(subscription).iter().any(|reading| is_raised(&reading.stream)))
    }

    /// Whether the `generation` of one stream is finished. If it just is, a processor's devices are handed over.
    async fn pass(
        &self,
        assignments: &[Assignment],
        generation: u16,
        is_ordered: bool,
        catalog_version: u64,
    ) -> Result<bool> {
        let (inputs, samples): (Vec<_>, Vec<_>) =
            assignments.iter().partition(|assignment| assignment.partition.copy_for.is_none());
        let end =
            |input: &Assignment| input.stream.end_of_generation(generation, input.partition.index);
        let standings = self.compare(&inputs, |input| end(input).unwrap_or(0)).await?;
        if standings.contains(&Ordering::Less) {
            return Ok(false);
        }
        // Later rows have been read, so an earlier coordinator has done the rest.
        if samples.is_empty() || standings.contains(&Ordering::Greater) {
            return Ok(true);
        }
        if is_ordered && self.compare(&samples, |_| u64::MAX).await?.contains(&Ordering::Less) {
            return Ok(false);
        }
        for input in inputs.iter().filter(|input| end(input) > Some(0)) {
            let request = HandOver { input: (*input).into(), generation, catalog_version };
            self.router.call_leader(GroupId::Region(input.region), request).await?;
        }
        Ok(true)
    }

    async fn compare(
        &self,
        assignments: &[&Assignment],
        position: impl Fn(&Assignment) -> u64,
    ) -> Result<Vec<Ordering>> {
        let by_region = assignments
            .iter()
            .map(|each| (each.region, ((*each).into(), position(each))))
            .into_group_map();
        let requests = by_region.into_iter().sorted_by_key(|(region, _)| *region);
        let calls = requests.map(async |(region, positions)| {
            self.router
                .call_region_within(
                    TIMEOUT_HEARTBEATS,
                    region,
                    &CompareProgress { region, positions },
                )
                .await
        });
        Ok(try_join_all(calls).await?.into_iter().flatten().map(|sign: i8| sign.cmp(&0)).collect())
    }
}

/// Asks a region's leader where readers stand, each relative to a position.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CompareProgress {
    region: usize,
    positions: Vec<(Cursor, u64)>,
}

impl Rpc for CompareProgress {
    const NAME: &str = "CompareProgress";
    /// Each is an [`Ordering`].
    type Response = Vec<i8>;
}

impl Handler<CompareProgress> for ConsumerGroups {
    async fn handle(
        &self,
        CompareProgress { region, positions }: CompareProgress,
    ) -> Result<Vec<i8>> {
        let state = self.regions.leader(region).await?.state();
        let compare = |(cursor, position): (Cursor, u64)| {
            let progress = state
                .progress(cursor)
                .ok_or_else(|| error!(Unavailable, "a subscription has not started"))?;
            Ok(progress.compare_to(position, state.log(cursor.partition)) as i8)
        };
        positions.into_iter().map(compare).collect()
    }
}
