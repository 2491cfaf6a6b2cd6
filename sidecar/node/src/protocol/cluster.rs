use std::io;

use futures::{StreamExt, TryStreamExt, stream};
use runnel_proto::{
    BackupChunk, BackupRequest, FoundRequest, FoundResponse, ScaleRequest, ScaleResponse,
    SurveyRequest, SurveyResponse,
    cluster_server::Cluster,
    peers::{AskRequest, AskResponse, peers_server::Peers},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::StreamReader;
use tonic::{Request, Response, Streaming};

use super::{Replies, Reply, opened};
use crate::{Gate, backup::BackupReader};

/// Well under the 4 MiB that gRPC clients take by default.
const CHUNK_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl Cluster for Gate {
    type BackupStream = Replies<BackupChunk>;

    async fn survey(&self, _: Request<SurveyRequest>) -> Reply<SurveyResponse> {
        let cluster = match self.node() {
            Some(node) => Some(node.cluster_figures().await),
            None => None,
        };
        Ok(Response::new(SurveyResponse { cluster }))
    }

    async fn found(&self, _: Request<FoundRequest>) -> Reply<FoundResponse> {
        Ok(Response::new(FoundResponse { id: self.found(None).await?.cluster.id.to_string() }))
    }

    async fn restore(&self, request: Request<Streaming<BackupChunk>>) -> Reply<FoundResponse> {
        let bytes = request.into_inner().map_ok(|chunk| chunk.data).map_err(io::Error::other);
        let membership = self.found(Some(BackupReader::new(StreamReader::new(bytes)))).await?;
        Ok(Response::new(FoundResponse { id: membership.cluster.id.to_string() }))
    }

    async fn scale(&self, request: Request<ScaleRequest>) -> Reply<ScaleResponse> {
        let ScaleRequest { replicas, replication_factor } = request.into_inner();
        let (refusal, needed) = self.member()?.scale(replicas, replication_factor).await?;
        Ok(Response::new(ScaleResponse {
            refusal: refusal.map(Into::into),
            nodes_needed: needed.into(),
        }))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let (caller, BackupRequest {}) = opened(request)?;
        let (node, (sender, parts)) = (self.member()?.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            if let Err(error) = node.back_up(&sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        let chunks = ReceiverStream::new(parts).map_ok(|part| {
            let chunk = |data| Ok::<_, crate::Error>(BackupChunk { data: part.slice_ref(data) });
            stream::iter(part.chunks(CHUNK_BYTES).map(chunk).collect::<Vec<_>>())
        });
        Ok(Response::new(
            self.member()?.while_system(caller, chunks.try_flatten().err_into().boxed()),
        ))
    }
}

#[tonic::async_trait]
impl Peers for Gate {
    async fn ask(&self, request: Request<AskRequest>) -> Reply<AskResponse> {
        Ok(Response::new(AskResponse { body: self.answer(request.into_inner()).await? }))
    }
}
