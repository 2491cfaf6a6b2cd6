//! Finds the zone that each of a cluster's pods runs in.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::names::{self, ClusterName};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const ORDINAL_LABEL: &str = "apps.kubernetes.io/pod-index";

/// By ordinal. A pod is left out if it has no machine yet, or that has no zone.
pub(super) async fn of_pods(
    cluster: &ClusterName,
    client: &Client,
) -> kube::Result<BTreeMap<u32, String>> {
    let pods = Api::<Pod>::namespaced(client.clone(), &cluster.namespace);
    let machines = Api::<Node>::all(client.clone());
    let mut zones = BTreeMap::new();
    for pod in pods
        .list(&ListParams::default().labels(&names::selector(&cluster.name)).match_any())
        .await?
    {
        // From 1.35 on, Kubernetes copies the label to the pod.
        let mut zone = pod.labels().get(ZONE_LABEL).cloned();
        if let Some(name) =
            pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()).filter(|_| zone.is_none())
        {
            zone = machines
                .get_metadata_opt(name)
                .await?
                .and_then(|machine| machine.labels().get(ZONE_LABEL).cloned());
        }
        let ordinal =
            pod.labels().get(ORDINAL_LABEL).and_then(|ordinal| ordinal.parse::<u32>().ok());
        zones.extend(ordinal.zip(zone.filter(|zone| !zone.is_empty())));
    }
    Ok(zones)
}
