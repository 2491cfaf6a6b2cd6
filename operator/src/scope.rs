//! The namespaces that are watched, and the StorageClusters in them.

use std::sync::Arc;

use itertools::Itertools;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource, runtime::reflector::Store};
use runnel_crds::StorageCluster;

use crate::{controller::Guarded, names::ClusterName};

/// What one watch can cover.
#[derive(Clone)]
pub(crate) enum Scope {
    Everywhere,
    Namespace(String),
}

impl Scope {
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

type Cache = Store<Guarded<StorageCluster>>;

pub(crate) struct Clusters(Vec<(Scope, Cache)>);

impl FromIterator<(Scope, Cache)> for Clusters {
    fn from_iter<T: IntoIterator<Item = (Scope, Cache)>>(caches: T) -> Self {
        Self(caches.into_iter().collect())
    }
}

impl Clusters {
    pub(crate) fn are_watched_in(&self, namespace: &str) -> bool {
        self.0.iter().any(|(scope, _)| scope.covers(namespace))
    }

    pub(crate) fn get(&self, name: &ClusterName) -> Option<Arc<Guarded<StorageCluster>>> {
        self.0.iter().find_map(|(_, cache)| cache.get(&name.object()))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Arc<Guarded<StorageCluster>>> {
        self.0.iter().flat_map(|(_, cache)| cache.state())
    }

    pub(crate) async fn until_listed(&self) {
        for (_, cache) in &self.0 {
            // Its controller is dropped only together with the caller.
            let _ = cache.wait_until_ready().await;
        }
    }
}
