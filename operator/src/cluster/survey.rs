//! Asks individual nodes for their state. A node answers this even when it is not ready.

use std::time::Duration;

use futures::future::join_all;
use runnel_certificates::authority::Authority;
use runnel_proto::{ClusterFigures, SurveyRequest, SurveyResponse, cluster_client::ClusterClient};
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::{connections::connect, names::ClusterName};

/// The timeout of a call to a node. It is generous, because the node may itself wait two seconds
/// for a silent peer.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(8);

/// What one node said.
pub(super) enum Answer {
    /// The node could not be reached, or did not answer in time.
    Silent,
    /// The node's volume is empty, and it has not joined a cluster. The text is its version.
    Empty(Channel, String),
    /// The node has opened its data. The figures are its view of the cluster.
    Member(Channel, ClusterFigures),
}

impl Answer {
    /// The version that the node runs. An empty node of 0.1.0 does not report one.
    pub(super) fn version(&self) -> Option<&str> {
        match self {
            Self::Member(_, figures) => Some(&figures.version),
            Self::Empty(_, version) if !version.is_empty() => Some(version),
            Self::Silent | Self::Empty(..) => None,
        }
    }
}

/// Surveys the first `count` nodes concurrently, and returns their answers by ordinal.
pub(super) async fn survey_nodes(
    cluster: &ClusterName,
    count: i32,
    authority: &Authority,
) -> Vec<Answer> {
    join_all((0..count).map(|ordinal| survey_node(cluster, ordinal, authority))).await
}

async fn survey_node(cluster: &ClusterName, ordinal: i32, authority: &Authority) -> Answer {
    let call = async {
        let channel = connect(cluster.node_endpoint(ordinal), authority).await?;
        let response = ClusterClient::new(channel.clone()).survey(SurveyRequest {}).await?;
        let SurveyResponse { cluster, version } = response.into_inner();
        anyhow::Ok(match cluster {
            Some(figures) => Answer::Member(channel, figures),
            None => Answer::Empty(channel, version),
        })
    };
    timeout(CALL_TIMEOUT, call).await.ok().and_then(Result::ok).unwrap_or(Answer::Silent)
}
