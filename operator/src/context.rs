//! What every reconcile is given.

use std::sync::Arc;

use kube::Client;

use crate::{
    connections::Connections, metrics::Metrics, scope::ClusterCache, settings::Settings,
    status::writer::StatusWriter,
};

/// The state that all controllers share. It lasts for as long as this replica holds the Lease.
pub(crate) struct Context {
    pub(crate) client: Client,
    pub(crate) clusters: ClusterCache,
    pub(crate) connections: Connections,
    pub(crate) status: StatusWriter,
    pub(crate) settings: Arc<Settings>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Context {
    pub(crate) fn new(
        client: Client,
        clusters: ClusterCache,
        settings: Arc<Settings>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let status = StatusWriter::new(client.clone(), metrics.clone());
        let connections = Connections::new(client.clone());
        Self { client, clusters, connections, status, settings, metrics }
    }
}
