//! Works out which copies a cluster can carry on from, and what that loses. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use runnel_catalog::{Catalog, GroupId, NodeId, Origin};
use runnel_consensus::Standing;
use runnel_error::{Result, error};
use runnel_model::time;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// How many of a region's streams are named.
const NAMED_STREAMS: usize = 10;

/// What a node has.
#[derive(Serialize, Deserialize)]
pub(crate) struct Holdings {
    pub(crate) ordinal: u16,
    /// Whether it has gone back in time, or its history differs from a leader's.
    pub(crate) is_at_odds: bool,
    pub(crate) copies: BTreeMap<GroupId, HeldReplica>,
}

/// One replica.
#[derive(Serialize, Deserialize)]
pub(crate) struct HeldReplica {
    pub(crate) standing: Standing,
    pub(crate) last_arrival_nanos: Option<i64>,
}

/// The nodes that a cluster is to carry on with.
pub(crate) struct Survivors(pub(crate) BTreeMap<NodeId, Holdings>);

/// What a user is asked to confirm.
pub(crate) struct RecoveryPlan {
    pub(crate) lost: BTreeSet<NodeId>,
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
        let replicas = self.copies(group).map(|(_, copy)| copy.standing.replica).collect();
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
        let at_odds = self.0.values().filter(|holdings| holdings.is_at_odds);
        let at_odds = at_odds.map(|holdings| holdings.ordinal).join(", ");
        if !at_odds.is_empty() && self.0.len() > 1 {
            return Err(error!(
                Invalid,
                "node {at_odds} has another past than the rest; name one side with --without"
            ));
        }
        if self.best(GroupId::Catalog).is_none() {
            return Err(error!(
                Invalid,
                "none of the remaining nodes has the catalog; restore a backup"
            ));
        }
        let groups = topology.placements.keys().copied();
        let groups = groups.filter(|group| !self.has_majority(*group)).collect_vec();
        if groups.is_empty() {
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
        let subject = format!("{} {ordinals} {groups:?}", catalog.cluster().id);
        Ok(RecoveryPlan {
            lost: lost().map(|(node, _)| *node).collect(),
            consequences: left_out.into_iter().chain(losses).collect(),
            code: format!("{:08x}", xxh3_64(subject.as_bytes()) >> 32),
        })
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
