//! The names, labels and addresses of the objects that the operator creates.

use std::{collections::BTreeMap, fmt};

use kube::{Resource, ResourceExt, runtime::reflector::ObjectRef};
use runnel_crds::StorageCluster;
use runnel_proto::{GRPC_PORT, PEER_PORT};

use crate::resource::Guarded;

pub(crate) const FIELD_MANAGER: &str = "runnel-operator";
pub(crate) const CLUSTER_LABEL: &str = "runnel.dev/cluster";
/// Names the Sink or the Source that a pod runs.
pub(crate) const CONNECTOR_LABEL: &str = "runnel.dev/connector";
/// Where a pod mounts its Secret.
pub(crate) const SECRET_FOLDER: &str = "/etc/runnel";

/// The labels of a child object. The owner's labels are never copied, because a GitOps tool would
/// then treat the child as an object that it manages.
pub(crate) fn labels(owner_label: (&str, &str)) -> BTreeMap<String, String> {
    let labels = [
        owner_label,
        ("app.kubernetes.io/name", "runnel"),
        ("app.kubernetes.io/managed-by", FIELD_MANAGER),
    ];
    labels.map(|(key, value)| (key.into(), value.into())).into()
}

/// The label selector for a cluster's pods and claims.
pub(crate) fn selector(cluster: &str) -> String {
    format!("{CLUSTER_LABEL}={cluster}")
}

/// Identifies a StorageCluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClusterName {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl ClusterName {
    pub(crate) fn of(cluster: &impl Resource) -> Self {
        Self { namespace: cluster.namespace().unwrap_or_default(), name: cluster.name_any() }
    }

    pub(crate) fn object(&self) -> ObjectRef<Guarded<StorageCluster>> {
        ObjectRef::new(&self.name).within(&self.namespace)
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        labels((CLUSTER_LABEL, &self.name))
    }

    /// The address for clients.
    pub(crate) fn endpoint(&self) -> String {
        format!("https://{}.{}.svc:{GRPC_PORT}", self.name, self.namespace)
    }

    /// The peer port of any node that is ready.
    pub(crate) fn peer_endpoint(&self) -> String {
        format!("https://{}.{}.svc:{PEER_PORT}", self.name, self.namespace)
    }

    pub(crate) fn headless_service(&self) -> String {
        format!("{}-nodes", self.name)
    }

    /// The peer port of one node, whether or not it is ready.
    pub(crate) fn node_endpoint(&self, ordinal: i32) -> String {
        let Self { namespace, name } = self;
        let service = self.headless_service();
        format!("https://{name}-{ordinal}.{service}.{namespace}.svc:{PEER_PORT}")
    }

    pub(crate) fn root_secret(&self) -> String {
        format!("{}-root", self.name)
    }

    pub(crate) fn authority_secret(&self) -> String {
        format!("{}-authority", self.name)
    }

    pub(crate) fn nodes_secret(&self) -> String {
        format!("{}-nodes", self.name)
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
