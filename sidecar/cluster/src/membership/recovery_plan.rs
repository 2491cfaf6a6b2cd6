//! Works out which copies a cluster can carry on from, and what that loses. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use runnel_catalog::{Catalog, GroupId, NodeId, Origin};
use runnel_consensus::Standing;
use runnel_error::{Result, error};
use runnel_model::{Id, time};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// How many of a region's streams are named.
const NAMED_STREAMS: usize = 10;

/// What a node has.
#[derive(Serialize, Deserialize)]
pub(crate) struct Holdings {
    pub(crate) ordinal: u16,
    /// Whether it has gone back in time, and so does not vote.
    pub(crate) is_fenced: bool,
    pub(crate) copies: BTreeMap<GroupId, HeldReplica>,
}

/// One replica.
#[derive(Serialize, Deserialize)]
pub(crate) struct HeldReplica {
    pub(crate) standing: Standing,
    pub(crate) last_arrival_nanos: Option<i64>,
    /// The version of the catalog that a region's state refers to.
    pub(crate) catalog_version: u64,
    /// Whether it has committed entries that a leader lacks, and so does not vote.
    pub(crate) has_diverged: bool,
}

/// The nodes that a cluster is to carry on with.
pub(crate) struct Survivors(pub(crate) BTreeMap<NodeId, Holdings>);

/// What a user is asked to confirm.
pub(crate) struct RecoveryPlan {
    pub(crate) lost: BTreeSet<NodeId>,
    /// The definitions whose regions no longer agree on which rows have been processed.
    pub(crate) stalled: Vec<Id>,
    pub(crate) consequences: Vec<String>,
    pub(crate) code: String,
}

impl Survivors {
    /// The group's most recent copy, unless all are empty.
    pub(crate) fn best(&self, group: GroupId) -> Option<(NodeId, &HeldReplica)> {
        let copies = self.copies(group).filter(|(_, copy)| copy.standing.recency().is_some());
        copies.max_by_key(|(_, copy)| copy.standing.recency())
    }

    pub(crate) fn has_majority(&self, group: GroupId) -> bool {
        let voting =
            self.copies(group).filter(|(node, copy)| !self.0[node].is_fenced && !copy.has_diverged);
        let replicas = voting.map(|(_, copy)| copy.standing.replica).collect();
        self.best(group).is_some_and(|(_, copy)| copy.standing.has_majority_among(&replicas))
    }

    pub(crate) fn copies(&self, group: GroupId) -> impl Iterator<Item = (NodeId, &HeldReplica)> {
        self.0
            .iter()
            .filter_map(move |(node, holdings)| Some((*node, holdings.copies.get(&group)?)))
    }

    /// Fails if there is nothing to recover from, or the survivors cannot form one cluster.
    pub(crate) fn plan(&self, catalog: &Catalog) -> Result<RecoveryPlan> {
        let topology = &catalog.topology;
        topology.placements.keys().try_for_each(|group| self.check_one_history(*group))?;
        if self.best(GroupId::Catalog).is_none() {
            return Err(error!(
                Invalid,
                "none of the remaining nodes has the catalog; restore a backup"
            ));
        }
        let groups = topology.placements.keys().copied();
        let groups = groups.filter(|group| !self.has_majority(*group)).collect_vec();
        if groups.is_empty() && !self.was_interrupted(catalog) {
            return Err(error!(
                Invalid,
                "the catalog and every region have a majority, so there is nothing to recover"
            ));
        }

        let lost = || topology.members.iter().filter(|(node, _)| !self.0.contains_key(node));
        let ordinals = lost().map(|(_, member)| member.ordinal).sorted().join(", ");
        let left_out = (!ordinals.is_empty()).then(|| {
            format!("node {ordinals}: left out for good, and can rejoin only with an empty folder")
        });
        let losses = groups.iter().map(|group| self.loss(catalog, *group));
        let has_lost_rows = groups.iter().any(|group| *group != GroupId::Catalog);
        let stalled = catalog
            .definitions
            .iter()
            .filter(|definition| has_lost_rows && definition.repartitions())
            .collect_vec();
        let stalls = stalled.iter().map(|definition| {
            format!(
                "{}: stops until it is rebuilt, since it moves rows between regions",
                definition.name
            )
        });
        let subject = format!("{} {ordinals} {groups:?}", catalog.cluster().id);
        Ok(RecoveryPlan {
            lost: lost().map(|(node, _)| *node).collect(),
            consequences: left_out.into_iter().chain(losses).chain(stalls).collect(),
            stalled: stalled.iter().map(|definition| definition.id).collect(),
            code: format!("{:08x}", xxh3_64(subject.as_bytes()) >> 32),
        })
    }

    fn check_one_history(&self, group: GroupId) -> Result<()> {
        let side = |has_diverged| {
            let copies = self.copies(group).filter(|(_, copy)| copy.has_diverged == has_diverged);
            copies.map(|(node, _)| self.0[&node].ordinal).join(",")
        };
        match [true, false].map(side) {
            [one, other] if !one.is_empty() && !other.is_empty() => Err(error!(
                Invalid,
                "node {one} keeps changes to {group} that node {other} lacks; give --without {other} to keep them, or --without {one} to give them up"
            )),
            _ => Ok(()),
        }
    }

    /// Whether an earlier recovery has restored every majority, but has not finished.
    fn was_interrupted(&self, catalog: &Catalog) -> bool {
        let mut copies = self.0.values().flat_map(|holdings| holdings.copies.values());
        let has_taken_over =
            self.best(GroupId::Catalog).is_some_and(|(_, copy)| copy.standing.is_alone());
        has_taken_over && catalog.topology.placements[&GroupId::Catalog].voters.len() > 1
            || copies.any(|copy| copy.catalog_version > catalog.version())
    }

    fn loss(&self, catalog: &Catalog, group: GroupId) -> String {
        let Some((node, copy)) = self.best(group) else {
            return format!(
                "{group}: no copy is left, so all its rows are lost{}",
                streams_in(catalog, group)
            );
        };
        let lost = match (group, copy.last_arrival_nanos) {
            (GroupId::Catalog, _) => {
                "streams, topics and users that it has not heard of are lost".into()
            }
            (_, Some(nanos)) => {
                format!("rows that arrived after {} may be lost", time::format(nanos))
            }
            (_, None) => "it has no rows, so any that were written are lost".to_owned(),
        };
        format!(
            "{group}: goes on from node {}; {lost}{}",
            self.0[&node].ordinal,
            streams_in(catalog, group)
        )
    }
}

fn streams_in(catalog: &Catalog, group: GroupId) -> String {
    let streams = catalog.streams.iter().filter(|stream| stream.origin != Origin::Rejected).filter(
        |stream| {
            stream.partitions().any(|partition| {
                GroupId::Region(catalog.region_of(stream, partition.index)) == group
            })
        },
    );
    let names = streams.map(|stream| &stream.name).collect_vec();
    let named = names.iter().take(NAMED_STREAMS).join(", ");
    match names.len() {
        0 => String::new(),
        1..=NAMED_STREAMS => format!(" ({named})"),
        count => format!(" ({named} and {} more)", count - NAMED_STREAMS),
    }
}
