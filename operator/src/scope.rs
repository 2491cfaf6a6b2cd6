//! The namespaces that are watched, and the StorageClusters in them.

use std::sync::Arc;

use itertools::Itertools;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource, runtime::reflector::Store};
use runnel_crds::StorageCluster;

use crate::{names::ClusterName, resource::Guarded};

/// The namespaces that one watch covers. Kubernetes can watch one namespace or all, but not a list.
#[derive(Clone)]
pub(crate) enum Scope {
    Everywhere,
    Namespace(String),
}

impl Scope {
    /// One scope for each of `namespaces`, or one for all namespaces if the list is empty.
    pub(crate) fn each_of(namespaces: &[String]) -> Vec<Self> {
        match namespaces {
            [] => vec![Self::Everywhere],
            listed => listed.iter().unique().cloned().map(Self::Namespace).collect(),
        }
    }

    pub(crate) fn covers(&self, namespace: &str) -> bool {
        match self {
            Self::Everywhere => true,
            Self::Namespace(own) => own == namespace,
        }
    }

    pub(crate) fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        client: &Client,
    ) -> Api<K> {
        match self {
            Self::Everywhere => Api::all(client.clone()),
            Self::Namespace(own) => Api::namespaced(client.clone(), own),
        }
    }
}

type ClusterStore = Store<Guarded<StorageCluster>>;

/// The StorageClusters of all scopes, as their controllers last saw them.
pub(crate) struct ClusterCache(Vec<(Scope, ClusterStore)>);

impl FromIterator<(Scope, ClusterStore)> for ClusterCache {
    fn from_iter<T: IntoIterator<Item = (Scope, ClusterStore)>>(caches: T) -> Self {
        Self(caches.into_iter().collect())
    }
}

impl ClusterCache {
    pub(crate) fn covers(&self, namespace: &str) -> bool {
        self.0.iter().any(|(scope, _)| scope.covers(namespace))
    }

    pub(crate) fn get(&self, name: &ClusterName) -> Option<Arc<Guarded<StorageCluster>>> {
        self.0.iter().find_map(|(_, cache)| cache.get(&name.object()))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Arc<Guarded<StorageCluster>>> {
        self.0.iter().flat_map(|(_, cache)| cache.state())
    }

    /// Waits until the clusters of every scope have been listed once.
    pub(crate) async fn wait_until_ready(&self) {
        for (_, cache) in &self.0 {
            // This fails only if the store's controller is dropped, and then so is the caller.
            let _ = cache.wait_until_ready().await;
        }
    }
}
