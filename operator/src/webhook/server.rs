//! The webhook's HTTPS server.

use std::{io, sync::Arc, time::Duration};

use axum::{Json, Router, extract::State, routing::post};
use futures::{StreamExt, future};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    core::{
        DynamicObject,
        admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
    },
};
use runnel_crds::StorageCluster;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::server::TlsStream;
use tonic::transport::{Server, server::TcpIncoming};

use super::{certificate::ServingCertificate, sidecar};
use crate::{metrics::Metrics, names::ClusterName, settings::Settings};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENT_HANDSHAKES: usize = 256;

pub(crate) struct Webhook {
    client: Client,
    settings: Arc<Settings>,
    metrics: Arc<Metrics>,
    certificate: ServingCertificate,
}

impl Webhook {
    pub(crate) fn new(client: Client, settings: Arc<Settings>, metrics: Arc<Metrics>) -> Arc<Self> {
        let certificate = ServingCertificate::new(client.clone(), settings.name.clone());
        Arc::new(Self { client, settings, metrics, certificate })
    }

    /// Whether the webhook can answer requests, or is turned off.
    pub(crate) fn is_ready(&self) -> bool {
        self.settings.webhook_port.is_none() || self.certificate.acceptor().is_some()
    }

    /// Serves admission requests. Returns only if that fails.
    pub(crate) async fn run(self: Arc<Self>) -> anyhow::Result<()> {
        let Some(port) = self.settings.webhook_port else { return future::pending().await };
        let address = self.settings.listen_address(port);
        let connections = TcpIncoming::from(TcpListener::bind(address).await?)
            .map(|socket| self.clone().handshake(socket))
            .buffer_unordered(CONCURRENT_HANDSHAKES)
            .filter(|connection| future::ready(connection.is_ok()));
        let routes = Router::new().route("/inject", post(review)).with_state(self.clone());
        let server = Server::builder().accept_http1(true).add_routes(routes.into());
        tokio::select! {
            served = server.serve_with_incoming(connections) => Ok(served?),
            () = self.certificate.maintain() => Ok(()),
        }
    }

    async fn handshake(
        self: Arc<Self>,
        socket: io::Result<TcpStream>,
    ) -> io::Result<TlsStream<TcpStream>> {
        let tls = self.certificate.acceptor().ok_or(io::ErrorKind::NotConnected)?;
        timeout(HANDSHAKE_TIMEOUT, tls.accept(socket?)).await?
    }

    async fn admit(&self, request: &AdmissionRequest<Pod>) -> anyhow::Result<AdmissionResponse> {
        let mut response = AdmissionResponse::from(request);
        let Some(pod) = &request.object else { return Ok(response) };
        let Some(name) = sidecar::wanted_cluster(pod)? else { return Ok(response) };
        let name = ClusterName {
            namespace: request.namespace.clone().or(pod.namespace()).unwrap_or_default(),
            name: name.into(),
        };
        let cluster = Api::<StorageCluster>::namespaced(self.client.clone(), &name.namespace)
            .get_opt(&name.name)
            .await?;
        // This is only a warning. The cluster may be created later or run elsewhere, and the
        // sidecar takes its address from the credentials Secret.
        if cluster.is_none() {
            response.warnings = Some(vec![format!(
                "there is no StorageCluster {name}, so the sidecar has the operator's image"
            )]);
        }
        Ok(response.with_patch(sidecar::patch(
            pod,
            cluster.as_ref().map(|cluster| &cluster.spec),
            &self.settings,
        )?)?)
    }
}

async fn review(
    State(webhook): State<Arc<Webhook>>,
    Json(review): Json<AdmissionReview<Pod>>,
) -> Json<AdmissionReview<DynamicObject>> {
    let response = match review.request {
        Some(request) => {
            let request = AdmissionRequest { types: review.types, ..request };
            let refuse = |cause| {
                AdmissionResponse::from(&request)
                    .deny(format_args!("cannot add Runnel's sidecar: {cause}"))
            };
            webhook.admit(&request).await.unwrap_or_else(refuse)
        }
        None => AdmissionResponse::invalid("the review has no request"),
    };
    let outcome = if response.allowed { "admitted" } else { "refused" };
    webhook.metrics.admissions.with_label_values(&[outcome]).inc();
    Json(response.into_review())
}
