//! Admits nodes, and changes how many of them hold the regions.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use runnel_catalog::{Draft, GroupId, Member, NodeId, Topology};
use runnel_error::{Error, Result, error};
use runnel_model::limits;
use runnel_proto::Reason;
use serde::{Deserialize, Serialize};

use crate::{
    bootstrap::identity::Membership,
    handles::Handles,
    membership::survey::{Survey, Surveyor},
    rpc::{Handler, Handlers, Rpc},
    settings::FixedSettings,
};

const DEFAULT_REPLICATION_FACTOR: u16 = 3;
const MIN_REPLACE_AFTER: Duration = Duration::from_secs(1);

/// Changes the cluster's members and its size. Cheap to clone.
#[derive(Clone)]
pub struct Scaler {
    pub(crate) handles: Handles,
    pub(crate) surveyor: Surveyor,
}

/// Makes an empty node a member. It replaces a member with the same ordinal that has lost its data.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Admit {
    pub(crate) member: Member,
    pub(crate) fixed: FixedSettings,
}

impl Rpc for Admit {
    const NAME: &str = "Admit";
    type Response = Membership;
}

/// Records the address and the version with which a member has restarted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UpdateMember {
    pub(crate) node: NodeId,
    pub(crate) member: Member,
}

impl Rpc for UpdateMember {
    const NAME: &str = "UpdateMember";
    type Response = ();
}

impl Handler<Admit> for Scaler {
    async fn handle(&self, Admit { member, fixed }: Admit) -> Result<Membership> {
        let catalog = self.handles.catalog.current().await?;
        fixed.check_against(catalog.cluster(), "the cluster")?;
        if member.ordinal >= limits::NODES {
            return Err(ordinal_out_of_range());
        }
        self.check_replaceable(&catalog.topology, &member).await?;
        let admit = |draft: &mut Draft| {
            draft.topology.check_supported_by(member.supported_version)?;
            Ok(draft.topology_mut().admit(member.clone()))
        };
        let node = self.handles.catalog.transact(admit).await?;
        Ok(Membership { cluster: catalog.cluster(), node, ordinal: member.ordinal })
    }
}

impl Handler<UpdateMember> for Scaler {
    async fn handle(&self, UpdateMember { node, member }: UpdateMember) -> Result<()> {
        self.handles.replicas.leadership(GroupId::Catalog)?;
        let update = |draft: &mut Draft| {
            draft.topology.check_supported_by(member.supported_version)?;
            draft.topology_mut().update_member(node, member.clone());
            Ok(())
        };
        self.handles.catalog.transact(update).await
    }
}

impl Scaler {
    pub(crate) fn register(&self, handlers: &mut Handlers) {
        handlers.register::<Admit>(self);
        handlers.register::<UpdateMember>(self);
    }

    /// Sets the number of nodes and of copies of each region, and how long a node may be gone before
    /// its copies are made again. Returns the reason if that is refused, and how many nodes must go on
    /// running for now.
    pub async fn scale(
        &self,
        size: u32,
        copies: Option<u32>,
        replace_after: Option<Duration>,
    ) -> Result<(Option<Error>, u16)> {
        let refusal = match self.resize(size, copies, replace_after).await {
            Ok(()) => None,
            Err(error) if error.reason == Reason::Unavailable => return Err(error),
            Err(refusal) => Some(refusal),
        };
        Ok((refusal, self.handles.catalog.local().topology.nodes_needed()))
    }

    /// Records the zones of these nodes, by their ordinals. Copies then move, if that spreads them better.
    pub async fn set_zones(&self, zones: impl IntoIterator<Item = (u32, String)>) -> Result<()> {
        let parse = |(ordinal, zone): (u32, String)| {
            let ordinal = u16::try_from(ordinal).ok().filter(|ordinal| *ordinal < limits::NODES);
            Ok::<_, Error>((ordinal.ok_or_else(ordinal_out_of_range)?, zone.parse()?))
        };
        let zones: Vec<_> = zones.into_iter().map(parse).try_collect()?;
        self.handles.catalog.change_topology(|topology| topology.set_zones(&zones)).await
    }

    /// Fails if `newcomer` would replace a member that is running, or whose data is still needed.
    async fn check_replaceable(&self, topology: &Arc<Topology>, newcomer: &Member) -> Result<()> {
        let is_rival =
            |member: &Member| member.ordinal == newcomer.ordinal && member.token != newcomer.token;
        let Some((rival, Member { address, ordinal, .. })) =
            topology.members.iter().find(|(_, member)| is_rival(member))
        else {
            return Ok(());
        };
        let survey = self.surveyor.survey(topology.clone()).await;
        if survey.reports.contains_key(rival) {
            return Err(error!(NameConflict, "node {ordinal} is running already, at {address}"));
        }
        // The old member's folder may still exist, such as on a volume that is not mounted. It is
        // emptied if it returns after being replaced, so the groups must not need its data.
        survey.check_dispensable(*rival).map_err(|cause| {
            error!(
                Unavailable,
                "node {ordinal} cannot start afresh, since {cause}; bring back its data folder"
            )
        })
    }

    async fn resize(
        &self,
        size: u32,
        copies: Option<u32>,
        replace_after: Option<Duration>,
    ) -> Result<()> {
        if replace_after.is_some_and(|wait| wait < MIN_REPLACE_AFTER) {
            return Err(error!(Invalid, "replaceAfter must be at least {MIN_REPLACE_AFTER:?}"));
        }
        loop {
            let before = self.handles.catalog.current().await?.topology.clone();
            let (size, copies) = validate(&before, size, copies)?;
            let mut after = (*before).clone();
            after.replace_after = replace_after.or(before.replace_after);
            if (size, copies) != (before.size, before.replication_factor) {
                after.resize(size, copies);
            } else if after == *before {
                return Ok(());
            }
            if before.active().any(|(_, member)| member.ordinal >= size) {
                check_shrinking(&self.surveyor.survey(before.clone()).await, &after)?;
            }
            // The checks hold only for the topology that they saw. If it has changed, they run again.
            let replace =
                |topology: &mut Topology| (*topology == *before).then(|| *topology = after.clone());
            if self.handles.catalog.change_topology(replace).await?.is_some() {
                return Ok(());
            }
        }
    }
}

fn ordinal_out_of_range() -> Error {
    error!(Invalid, "ordinals go from 0 to {}", limits::NODES - 1)
}

/// The nodes that stay must all be up and have the disk space, and every group must be able to move.
pub(crate) fn check_shrinking(survey: &Survey, after: &Topology) -> Result<()> {
    let before = &survey.topology;
    let size = after.size;
    let refuse = |cause: String| {
        Err(error!(WaitingForNodes, "cannot scale down to {size} nodes yet: {cause}"))
    };
    let is_up = |ordinal: &u16| {
        after
            .active()
            .any(|(node, member)| member.ordinal == *ordinal && survey.reports.contains_key(&node))
    };
    let down = (0..size).filter(|ordinal| !is_up(ordinal)).join(", ");
    if !down.is_empty() {
        return refuse(format!("node {down} would have to take over regions, and is down"));
    }
    if let Some(group) = before.placements.keys().find(|group| survey.leader(**group).is_none()) {
        return refuse(format!("{group} is unavailable, so its data cannot be moved"));
    }
    for (node, Member { ordinal, .. }) in after.active() {
        let arriving = after.regions().filter(|(group, placement)| {
            placement.replica_on(node).is_some()
                && before.placements[group].replica_on(node).is_none()
        });
        let needed_bytes: u64 =
            arriving.filter_map(|(group, _)| Some(survey.leader(group)?.bytes)).sum();
        let available_bytes = survey.reports.get(&node).map_or(0, |report| report.available_bytes);
        if needed_bytes > available_bytes {
            return Err(error!(
                DiskFull,
                "cannot scale down to {size} nodes: node {ordinal} would have to take {} MiB, and has room for {}",
                needed_bytes.div_ceil(1 << 20),
                available_bytes >> 20
            ));
        }
    }
    Ok(())
}

/// The size and the replication factor that a request stands for.
///
/// If the request gives no factor, the factor is 3, or the size if that is less. Such a request is
/// refused if the size is below both 3 and the number of copies that the regions have now, so that
/// scaling down does not give up copies unasked.
pub(crate) fn validate(topology: &Topology, size: u32, copies: Option<u32>) -> Result<(u16, u16)> {
    let size = u16::try_from(size).ok().filter(|size| (1..=limits::NODES).contains(size));
    let size = size.ok_or_else(|| error!(Invalid, "replicas go from 1 to {}", limits::NODES))?;
    if let Some(copies) = copies {
        let copies = u16::try_from(copies).ok().filter(|copies| (1..=size).contains(copies));
        let out_of_range =
            || error!(Invalid, "replicationFactor goes from 1 to replicas, which is {size}");
        return Ok((size, copies.ok_or_else(out_of_range)?));
    }
    let reached =
        topology.regions().map(|(_, placement)| placement.voters.len()).max().unwrap_or(1);
    if usize::from(size) < reached.min(DEFAULT_REPLICATION_FACTOR.into()) {
        return Err(error!(
            IncompatibleChange,
            "each region has {reached} copies, which {size} nodes cannot hold; to keep fewer, set replicationFactor to {size}"
        ));
    }
    Ok((size, size.min(DEFAULT_REPLICATION_FACTOR)))
}
