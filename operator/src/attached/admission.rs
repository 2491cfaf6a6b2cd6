//! Finds the cluster that a resource names, and checks that the resource may attach to it.

use kube::ResourceExt;
use runnel_crds::Attached;

use crate::{
    connections::Connection,
    context::Context,
    names::ClusterName,
    status::problem::{Problem, Reason},
};

pub(super) fn cluster_of(resource: &impl Attached) -> ClusterName {
    match resource.cluster().split_once('/') {
        Some((namespace, name)) => ClusterName { namespace: namespace.into(), name: name.into() },
        None => ClusterName { name: resource.cluster().into(), ..ClusterName::of(resource) },
    }
}

/// Returns the resource's cluster, if that exists and allows resources from the resource's
/// namespace.
pub(super) fn admit<K: Attached>(resource: &K, context: &Context) -> Result<ClusterName, Problem> {
    let name = cluster_of(resource);
    let namespace = resource.namespace().unwrap_or_default();
    if namespace != name.namespace && !K::MAY_BE_IN_ANOTHER_NAMESPACE {
        let message =
            format!("a {} must be in the namespace of StorageCluster {name}", K::kind(&()));
        return Err(Reason::NamespaceNotAllowed.because(message));
    }
    if !context.clusters.covers(&name.namespace) {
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
    let is_allowed = match cluster.spec.confined_namespaces.get(&namespace) {
        Some(databases) => !databases.is_empty(),
        None => cluster.spec.allowed_namespaces.contains(&namespace),
    };
    if namespace != name.namespace && !is_allowed {
        let message = format!(
            "StorageCluster {name} does not list {namespace} in spec.allowedNamespaces, or with databases in spec.confinedNamespaces"
        );
        return Err(Reason::NamespaceNotAllowed.because(message));
    }
    Ok(name)
}

/// The only databases that the resource may touch. There are none if it may touch all.
pub(super) fn databases_of(resource: &impl Attached, context: &Context) -> Vec<String> {
    let name = cluster_of(resource);
    let namespace = resource.namespace().filter(|own| *own != name.namespace);
    let confined = context.clusters.get(&name).zip(namespace).and_then(|(cluster, namespace)| {
        cluster.0.as_ref().ok()?.spec.confined_namespaces.get(&namespace).cloned()
    });
    confined.unwrap_or_default()
}

/// Returns the connection to `cluster`, or the problem to report while there is none.
pub(super) fn connect(cluster: &ClusterName, context: &Context) -> Result<Connection, Problem> {
    let unreachable = || {
        Reason::WaitingForCluster.because(format!("waiting for StorageCluster {cluster} to answer"))
    };
    context.connections.get(cluster).ok_or_else(unreachable)
}
