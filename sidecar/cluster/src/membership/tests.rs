use std::collections::{BTreeMap, BTreeSet};

use runnel_catalog::{FeatureVersion, GroupId, Member, NodeId, Topology};
use runnel_proto::{NodeState, Reason};
use uuid::Uuid;

use crate::membership::{
    scale::{check_shrinking, validate},
    survey::{GroupReport, Report, Survey},
};

const REGION_BYTES: u64 = 10 << 20;

/// A cluster at rest, with three copies of each of four regions.
fn settled(size: u16) -> Topology {
    let member = |ordinal: u16| Member {
        token: Uuid::from_u128(ordinal.into()),
        ordinal,
        address: String::new(),
        supported_version: FeatureVersion::SUPPORTED,
    };
    let (mut topology, _) = Topology::founded_by(member(0), 4);
    topology.resize(size, 3);
    for ordinal in 1..size {
        topology.admit(member(ordinal));
    }
    for (group, placement) in topology.placements.clone() {
        topology.settle(group, placement.version);
    }
    topology
}

fn node(topology: &Topology, ordinal: u16) -> NodeId {
    topology.active().find(|(_, member)| member.ordinal == ordinal).unwrap().0
}

/// What the nodes report while the nodes with the ordinals in `down` are down. Each group with a
/// majority has a leader.
fn survey(topology: &Topology, down: &[u16]) -> Survey {
    let healthy = || Report {
        last_scrub_nanos: None,
        is_ready: true,
        version: String::new(),
        available_bytes: u64::MAX,
        problem: None,
        led: BTreeMap::new(),
    };
    let up = topology.active().filter(|(_, member)| !down.contains(&member.ordinal));
    let mut reports: BTreeMap<_, _> = up.map(|(node, _)| (node, healthy())).collect();
    for (group, placement) in &topology.placements {
        let voters: BTreeSet<_> = placement.voters.iter().map(|voter| voter.id).collect();
        let up: Vec<_> =
            placement.voters.iter().filter(|voter| reports.contains_key(&voter.node)).collect();
        if up.len() * 2 > voters.len() {
            let in_sync = up.iter().map(|voter| voter.id).collect();
            let report =
                GroupReport { term: 1, voters: vec![voters], in_sync, bytes: REGION_BYTES };
            reports.get_mut(&up[0].node).unwrap().led.insert(*group, report);
        }
    }
    Survey { topology: topology.clone().into(), reports }
}

#[test]
fn the_status_names_the_worst_problem_and_the_nodes_behind_it() {
    let topology = settled(3);
    let healthy = survey(&topology, &[]).figures();
    assert_eq!((healthy.problem, healthy.used_bytes), (None, 4 * REGION_BYTES));

    let degraded = survey(&topology, &[2]).figures();
    assert_eq!(degraded.nodes[2].state(), NodeState::Unreachable);
    assert_eq!(
        degraded.problem.unwrap().message,
        "0 regions are moving, and 4 are under-replicated; node 2 is Unreachable"
    );

    let lost = survey(&topology, &[1, 2]).figures();
    assert_eq!((lost.problem.unwrap().reason(), lost.regions_unavailable), (Reason::QuorumLost, 4));
}

#[test]
fn a_node_may_give_up_its_data_only_while_the_others_are_an_up_to_date_majority() {
    let topology = settled(3);
    let damaged = node(&topology, 1);
    assert!(survey(&topology, &[]).check_dispensable(damaged).is_ok());
    assert!(survey(&topology, &[1]).check_dispensable(damaged).is_ok());
    assert!(survey(&topology, &[2]).check_dispensable(damaged).is_err());

    let mut lagging = survey(&topology, &[]);
    let behind = node(&topology, 2).catalog_replica();
    let catalog =
        lagging.reports.values_mut().find_map(|report| report.led.get_mut(&GroupId::Catalog));
    catalog.unwrap().in_sync.remove(&behind);
    assert_eq!(
        lagging.check_dispensable(damaged).unwrap_err().message,
        "the catalog has too few other copies"
    );
}

#[test]
fn scaling_down_waits_for_the_nodes_that_stay_and_needs_their_disk_space() {
    let before = settled(5);
    let mut after = before.clone();
    after.resize(3, 3);
    assert!(check_shrinking(&survey(&before, &[]), &after).is_ok());
    assert!(check_shrinking(&survey(&before, &[4]), &after).is_ok());
    assert_eq!(
        check_shrinking(&survey(&before, &[1]), &after).unwrap_err().reason,
        Reason::WaitingForNodes
    );

    let mut full = survey(&before, &[]);
    full.reports.values_mut().for_each(|report| report.available_bytes = REGION_BYTES - 1);
    assert_eq!(check_shrinking(&full, &after).unwrap_err().reason, Reason::DiskFull);
}

#[test]
fn copies_are_given_up_only_when_that_is_asked_for() {
    let topology = settled(3);
    assert_eq!(validate(&topology, 5, None).unwrap(), (5, 3));
    assert_eq!(validate(&topology, 1, None).unwrap_err().reason, Reason::IncompatibleChange);
    assert_eq!(validate(&topology, 1, Some(1)).unwrap(), (1, 1));
    assert_eq!(validate(&topology, 3, Some(4)).unwrap_err().reason, Reason::Invalid);
}
