//! Admitting nodes, and changing how many hold the regions.

use std::sync::Arc;

use itertools::Itertools;
use runnel_model::{limits, time::Precision};
use runnel_proto::Reason;
use serde::{Deserialize, Serialize};

use super::{Ask, Membership};
use crate::{
    Error, Node, Settings,
    catalog::{GroupId, Member, NodeId, Topology},
    error::{Result, error},
};

const DEFAULT_REPLICATION_FACTOR: u16 = 3;

/// Makes a node a member.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Admit {
    pub(super) member: Member,
    pub(super) regions: Option<u16>,
    pub(super) precision: Option<Precision>,
}

impl Ask for Admit {
    type Answer = Membership;

    async fn answer(self, node: &Node) -> Result<Membership> {
        let (Self { member, regions, precision }, cluster) = (self, node.membership.cluster);
        Settings { regions, precision, ..node.settings.clone() }.check(cluster, "the cluster")?;
        if member.ordinal >= limits::NODES {
            return Err(error!(Invalid, "ordinals go from 0 to {}", limits::NODES - 1));
        }
        let topology = node.current_catalog().await?.topology.clone();
        let mut members = topology.members.iter();
        if let Some((rival, Member { address, ordinal, .. })) =
            members.find(|(_, it)| it.ordinal == member.ordinal && it.token != member.token)
        {
            let survey = node.survey(topology.clone()).await;
            if survey.reports.contains_key(rival) {
                return Err(error!(
                    NameConflict,
                    "node {ordinal} is running already, at {address}"
                ));
            }
            // The old folder may only be mislaid, and is emptied if it returns after being replaced.
            survey.check_dispensable(*rival).map_err(|cause| {
                error!(
                    Unavailable,
                    "node {ordinal} cannot start afresh, since {cause}; bring back its data folder"
                )
            })?;
        }
        let id = node.change_topology(|topology| topology.admit(member.clone())).await?;
        Ok(Membership { cluster, node: id, ordinal: member.ordinal })
    }
}

impl Node {
    pub(super) async fn change_topology<T>(
        &self,
        change: impl Fn(&mut Topology) -> T,
    ) -> Result<T> {
        self.transact(|draft| Ok(change(draft.topology_mut()))).await
    }

    /// Through the leader, which cannot bring this node's catalog up to date until it is done.
    pub(super) async fn announce_address(&self, old: &Member) -> Result<()> {
        let member = Member { address: self.settings.address.clone(), ..old.clone() };
        let moved = Readdress { node: self.membership.node, member };
        self.ask_leader(GroupId::Catalog, moved).await
    }

    /// Gives the reason if the change is refused, and how many nodes must go on running.
    pub(crate) async fn scale(
        &self,
        size: u32,
        copies: Option<u32>,
    ) -> Result<(Option<Error>, u16)> {
        let refusal = match self.resize(size, copies).await {
            Ok(()) => None,
            Err(error) if error.reason == Reason::Unavailable => return Err(error),
            Err(refusal) => Some(refusal),
        };
        Ok((refusal, self.catalog.state().topology.nodes_needed()))
    }

    async fn resize(&self, size: u32, copies: Option<u32>) -> Result<()> {
        loop {
            let before = self.current_catalog().await?.topology.clone();
            let (size, copies) = checked(&before, size, copies)?;
            if (size, copies) == (before.size, before.replication_factor) {
                return Ok(());
            }
            let mut after = (*before).clone();
            after.resize(size, copies);
            if before.active().any(|(_, member)| member.ordinal >= size) {
                self.check_shrinking(&before, &after).await?;
            }
            let replace =
                |topology: &mut Topology| (*topology == *before).then(|| *topology = after.clone());
            if self.change_topology(replace).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// The nodes that stay must all be there and have room, and every group must be able to move.
    async fn check_shrinking(&self, before: &Arc<Topology>, after: &Topology) -> Result<()> {
        let (survey, size) = (self.survey(before.clone()).await, after.size);
        let refuse = |cause: String| {
            Err(error!(WaitingForNodes, "cannot scale down to {size} nodes yet: {cause}"))
        };
        let is_up = |ordinal: &u16| {
            after
                .active()
                .any(|(id, it)| it.ordinal == *ordinal && survey.reports.contains_key(&id))
        };
        let down = (0..size).filter(|ordinal| !is_up(ordinal)).join(", ");
        if !down.is_empty() {
            return refuse(format!("node {down} would have to take over regions, and is down"));
        }
        if let Some(group) = before.placements.keys().find(|group| survey.leader(**group).is_none())
        {
            return refuse(format!("{group} is unavailable, so its data cannot be moved"));
        }
        for (id, member) in after.active() {
            let arriving = after.regions().filter(|(group, it)| {
                it.seat_on(id).is_some() && before.placements[group].seat_on(id).is_none()
            });
            let bytes: u64 =
                arriving.filter_map(|(group, _)| Some(survey.leader(group)?.bytes)).sum();
            let room = survey.reports.get(&id).map_or(0, |report| report.room_bytes);
            if bytes > room {
                let (ordinal, needed, room) = (member.ordinal, bytes.div_ceil(1 << 20), room >> 20);
                return Err(error!(
                    DiskFull,
                    "cannot scale down to {size} nodes: node {ordinal} would have to take {needed} MiB, and has room for {room}"
                ));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Readdress {
    node: NodeId,
    member: Member,
}

impl Ask for Readdress {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        node.leadership(GroupId::Catalog)?;
        node.change_topology(|topology| {
            topology.members.entry(self.node).and_modify(|member| *member = self.member.clone());
        })
        .await
    }
}

fn checked(topology: &Topology, size: u32, copies: Option<u32>) -> Result<(u16, u16)> {
    let size = u16::try_from(size).ok().filter(|size| (1..=limits::NODES).contains(size));
    let size = size.ok_or_else(|| error!(Invalid, "replicas go from 1 to {}", limits::NODES))?;
    let Some(copies) = copies else {
        let reached =
            topology.regions().map(|(_, placement)| placement.voters.len()).max().unwrap_or(1);
        if usize::from(size) < reached.min(DEFAULT_REPLICATION_FACTOR.into()) {
            return Err(error!(
                IncompatibleChange,
                "each region has {reached} copies, which {size} nodes cannot hold; to keep fewer, set replicationFactor to {size}"
            ));
        }
        return Ok((size, size.min(DEFAULT_REPLICATION_FACTOR)));
    };
    let copies = u16::try_from(copies).ok().filter(|copies| (1..=size).contains(copies));
    Ok((
        size,
        copies.ok_or_else(|| {
            error!(Invalid, "replicationFactor goes from 1 to replicas, which is {size}")
        })?,
    ))
}
