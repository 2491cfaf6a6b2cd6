//! What the operator calls the things that it makes.

use std::{collections::BTreeMap, fmt};

use kube::{Resource, ResourceExt, runtime::reflector::ObjectRef};
use runnel_crds::StorageCluster;
use runnel_proto::{GRPC_PORT, PEER_PORT};

use crate::controller::Guarded;

pub(crate) const FIELD_MANAGER: &str = "runnel-operator";
pub(crate) const CLUSTER_LABEL: &str = "runnel.dev/cluster";
/// Where a node or a sidecar finds its Secret.
pub(crate) const SECRET_FOLDER: &str = "/etc/runnel";
/// The user that the image runs as.
pub(crate) const IMAGE_USER: i64 = 65_532;

/// The labels of a child. None is its owner's: a GitOps tool would take a child that had those for its own.
pub(crate) fn labels(mark: (&str, &str)) -> BTreeMap<String, String> {
    let labels = [
        mark,
        ("app.kubernetes.io/name", "runnel"),
        ("app.kubernetes.io/managed-by", FIELD_MANAGER),
    ];
    labels.map(|(key, value)| (key.into(), value.into())).into()
}

/// Of a cluster's pods and claims.
pub(crate) fn selector(cluster: &str) -> String {
    format!("{CLUSTER_LABEL}={cluster}")
}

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

    pub(crate) fn endpoint(&self) -> String {
        format!("https://{}.{}.svc:{GRPC_PORT}", self.name, self.namespace)
    }

    pub(crate) fn peer_endpoint(&self) -> String {
        format!("https://{}.{}.svc:{PEER_PORT}", self.name, self.namespace)
    }

    pub(crate) fn headless_service(&self) -> String {
        format!("{}-nodes", self.name)
    }

    pub(crate) fn node_endpoint(&self, ordinal: i32) -> String {
        let (Self { namespace, name }, service) = (self, self.headless_service());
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
