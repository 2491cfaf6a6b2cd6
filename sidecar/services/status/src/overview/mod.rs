//! What the console shows of a cluster.

mod flow;

use runnel_catalog::Caller;
use runnel_error::Result;
use runnel_proto::{ClusterFigures, NodeFigures, RegionFigures};
use serde::Serialize;
use tokio::time::timeout;

use self::flow::{Flow, Part};
use crate::service::Reporter;

/// After this the overview goes out without its flow, because the nodes matter most when they are in trouble.
const VIEW_TIMEOUT_HEARTBEATS: u32 = 6;

/// All that one user may know of the cluster.
#[derive(Serialize)]
pub struct Overview {
    user: String,
    /// The node's clock, in milliseconds since 1970.
    time: i64,
    /// `None` while the catalog does not answer.
    parts: Option<Vec<Part>>,
    /// Only for a user with SYSTEM.
    cluster: Option<Cluster>,
}

#[derive(Serialize)]
struct Cluster {
    problem: Option<String>,
    nodes: Vec<Node>,
    regions: Vec<RegionFigures>,
}

#[derive(Serialize)]
struct Node {
    node: u32,
    state: String,
    regions: u32,
    leaders: u32,
    coordinator: bool,
    version: Option<String>,
    problem: Option<String>,
}

impl Reporter {
    /// It names only what `caller` may know of.
    pub async fn overview(&self, caller: &Caller) -> Result<Overview> {
        let rights = self.authorizer.recent_rights(caller)?;
        let cluster = async {
            match rights.is_system() {
                true => Some(self.surveyor.cluster_figures().await.into()),
                false => None,
            }
        };
        let view = timeout(self.timing.heartbeats(VIEW_TIMEOUT_HEARTBEATS), self.recent_view());
        let (view, cluster) = tokio::join!(view, cluster);
        let time = self.env.unix_nanos() / 1_000_000;
        let parts = self.env.compute(move || Some(Flow::parts(view.ok()?.ok()?, &rights))).await?;
        Ok(Overview { user: caller.user.to_string(), time, parts, cluster })
    }
}

impl From<ClusterFigures> for Cluster {
    fn from(ClusterFigures { problem, nodes, regions, .. }: ClusterFigures) -> Self {
        let node = |figures: NodeFigures| Node {
            node: figures.ordinal,
            state: format!("{:?}", figures.state()),
            regions: figures.regions,
            leaders: figures.leaders,
            coordinator: figures.is_coordinator,
            version: figures.version,
            problem: figures.problem.map(|problem| problem.message),
        };
        Self {
            problem: problem.map(|problem| problem.message),
            nodes: nodes.into_iter().map(node).collect(),
            regions,
        }
    }
}
