//! Which cluster a resource belongs to, and whether that takes it.

use kube::ResourceExt;
use runnel_crds::Attached;

use crate::{
    controller::Context,
    links::Connection,
    names::ClusterName,
    status::{Problem, Reason},
};

pub(super) fn cluster_of(resource: &impl Attached) -> ClusterName {
    match resource.cluster().split_once('/') {
        Some((namespace, name)) => ClusterName { namespace: namespace.into(), name: name.into() },
        None => ClusterName { name: resource.cluster().into(), ..ClusterName::of(resource) },
    }
}

/// The resource's cluster, if it exists and takes resources from this namespace.
pub(super) fn admit<K: Attached>(resource: &K, context: &Context) -> Result<ClusterName, Problem> {
    let (name, namespace) = (cluster_of(resource), resource.namespace().unwrap_or_default());
    if namespace != name.namespace && !K::MAY_BE_IN_ANOTHER_NAMESPACE {
        let message =
            format!("a {} must be in the namespace of StorageCluster {name}", K::kind(&()));
        return Err(Reason::NamespaceNotAllowed.because(message));
    }
    if !context.clusters.are_watched_in(&name.namespace) {
        let message = format!(
            "the operator does not watch the namespace of StorageCluster {name}; add it to watchNamespaces"
        );
        return Err(Reason::NamespaceNotAllowed.because(message));
    }
    let cluster = context.clusters.get(&name);
    let Some(Ok(cluster)) = cluster.as_ref().map(|cluster| &cluster.0) else {
        return Err(Reason::WaitingForCluster
            .because(format!("waiting for StorageCluster {name} to be created")));
    };
    if namespace != name.namespace && !cluster.spec.allowed_namespaces.contains(&namespace) {
        let message =
            format!("StorageCluster {name} does not list {namespace} in spec.allowedNamespaces");
        return Err(Reason::NamespaceNotAllowed.because(message));
    }
    Ok(name)
}

pub(super) fn connect(cluster: &ClusterName, context: &Context) -> Result<Connection, Problem> {
    let silent = || {
        Reason::WaitingForCluster.because(format!("waiting for StorageCluster {cluster} to answer"))
    };
    context.links.connection(cluster).ok_or_else(silent)
}
