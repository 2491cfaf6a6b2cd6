//! `runnel.v1.Cluster`: a cluster's status, and its founding, scaling, backup and restore.

use std::{io, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use runnel_cluster::Joined;
use runnel_error::{Error, Result};
use runnel_maintenance::BackupReader;
use runnel_proto::{
    BackupChunk, BackupFigures, BackupRequest, FoundRequest, FoundResponse, RecordBackupResponse,
    RecoverRequest, RecoverResponse, ScaleRequest, ScaleResponse, SurveyRequest, SurveyResponse,
    cluster_server::Cluster,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::StreamReader;
use tonic::{Request, Response, Streaming};
use uuid::Uuid;

use crate::{
    call::{CallResult, ResponseStream, into_caller_and_message},
    services::Services,
};

/// The size of a backup's messages, well under the 4 MiB that gRPC clients accept by default.
const CHUNK_BYTES: usize = 1 << 20;

/// Founds a cluster on a node that is in none yet.
#[tonic::async_trait]
pub trait Founder: Send + Sync {
    /// Founds a cluster, which is empty or restored from `backup`, and returns its id.
    async fn found(&self, backup: Option<BackupReader>) -> Result<Uuid>;
}

/// A storage node, as its gRPC ports see it. It serves `runnel.v1.Cluster` even before it has
/// joined.
#[derive(Clone)]
pub struct NodeApi {
    pub services: Joined<Services>,
    pub founder: Arc<dyn Founder>,
}

#[tonic::async_trait]
impl Cluster for NodeApi {
    type BackupStream = ResponseStream<BackupChunk>;

    async fn survey(&self, _: Request<SurveyRequest>) -> CallResult<SurveyResponse> {
        let cluster = match self.services.get() {
            Ok(services) => Some(services.surveyor.cluster_figures().await),
            Err(_) => None,
        };
        Ok(Response::new(SurveyResponse { cluster, version: env!("CARGO_PKG_VERSION").into() }))
    }

    async fn found(&self, _: Request<FoundRequest>) -> CallResult<FoundResponse> {
        Ok(Response::new(FoundResponse { id: self.founder.found(None).await?.to_string() }))
    }

    async fn restore(&self, request: Request<Streaming<BackupChunk>>) -> CallResult<FoundResponse> {
        let bytes = request.into_inner().map_ok(|chunk| chunk.data).map_err(io::Error::other);
        let id = self.founder.found(Some(BackupReader::new(StreamReader::new(bytes)))).await?;
        Ok(Response::new(FoundResponse { id: id.to_string() }))
    }

    async fn scale(&self, request: Request<ScaleRequest>) -> CallResult<ScaleResponse> {
        let ScaleRequest { replicas, replication_factor, replace_after_ms, zones } =
            request.into_inner();
        let scaler = self.services.get()?.scaler;
        let replace_after = replace_after_ms.map(Duration::from_millis);
        scaler.set_zones(zones).await?;
        let (refusal, needed) = scaler.scale(replicas, replication_factor, replace_after).await?;
        Ok(Response::new(ScaleResponse {
            refusal: refusal.map(Into::into),
            nodes_needed: needed.into(),
        }))
    }

    async fn record_backup(
        &self,
        request: Request<BackupFigures>,
    ) -> CallResult<RecordBackupResponse> {
        self.services.get()?.maintenance.record_backup(request.into_inner()).await?;
        Ok(Response::new(RecordBackupResponse {}))
    }

    async fn recover(&self, request: Request<RecoverRequest>) -> CallResult<RecoverResponse> {
        Ok(Response::new(self.services.get()?.recoverer.recover(request.into_inner()).await?))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> CallResult<Self::BackupStream> {
        let (caller, BackupRequest {}) = into_caller_and_message(request)?;
        let services = self.services.get()?;
        let maintenance = services.maintenance.clone();
        let (sender, parts) = mpsc::channel(1);
        tokio::spawn(async move {
            if let Err(error) = maintenance.back_up(&sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        let chunks = ReceiverStream::new(parts).map_ok(|part| {
            let chunk = |data| Ok::<_, Error>(BackupChunk { data: part.slice_ref(data) });
            stream::iter(part.chunks(CHUNK_BYTES).map(chunk).collect::<Vec<_>>())
        });
        Ok(Response::new(services.while_system(caller, chunks.try_flatten().err_into().boxed())))
    }
}
