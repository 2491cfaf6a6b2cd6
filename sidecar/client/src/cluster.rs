//! The calls that manage the cluster itself: founding, scaling, backing up and restoring.

use bytes::Bytes;
use futures::{Stream, StreamExt};
use runnel_proto::{
    BackupChunk, BackupFigures, BackupRequest, ClusterFigures, FoundRequest, RecoverRequest,
    RecoverResponse, ScaleRequest, SurveyRequest, cluster_client::ClusterClient,
};

use crate::{
    client::Client,
    error::{Error, Result},
    nodes::Transport,
};

impl Client {
    /// Returns the state of the nodes and regions, as the connected node sees it. `None` means that
    /// the node is in no cluster yet.
    pub async fn survey(&self) -> Result<Option<ClusterFigures>> {
        let survey = || async { self.cluster().survey(SurveyRequest {}).await };
        Ok(self.connection.retrying(survey).await?.cluster)
    }

    /// Starts a new cluster on the connected node, which must be an empty node 0. Returns the
    /// cluster's id.
    pub async fn found(&self) -> Result<String> {
        Ok(self.connection.answer(self.cluster().found(FoundRequest {}).await)?.id)
    }

    /// Like [`Self::found`], but the cluster starts with the contents of a backup. Each chunk may
    /// have up to 4 MB.
    pub async fn restore(
        &self,
        backup: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<String> {
        let chunks = backup.map(|data| BackupChunk { data });
        Ok(self.connection.answer(self.cluster().restore(chunks).await)?.id)
    }

    /// Streams the bytes of a backup file. The file is complete only if the stream ends without an
    /// error.
    pub async fn backup(&self) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let backup = || async { self.cluster().backup(BackupRequest {}).await };
        let chunks = self.connection.retrying(backup).await?;
        let connection = self.connection.clone();
        Ok(chunks.map(move |chunk| {
            chunk.map(|chunk| chunk.data).map_err(|status| connection.error(&status))
        }))
    }

    /// Tells the cluster that a backup has been stored whole, for its status and metrics.
    pub async fn record_backup(&self, backup: BackupFigures) -> Result<()> {
        let record = || async { self.cluster().record_backup(backup.clone()).await };
        self.connection.retrying(record).await.map(drop)
    }

    /// Assigns the regions to the nodes numbered below `replicas`. The regions then move in the
    /// background.
    pub async fn scale(&self, replicas: u32, replication_factor: Option<u32>) -> Result<()> {
        self.scale_with(ScaleRequest { replicas, replication_factor, ..ScaleRequest::default() })
            .await
    }

    /// Like [`Self::scale`], with all of the request's settings.
    pub async fn scale_with(&self, request: ScaleRequest) -> Result<()> {
        let scale = || async { self.cluster().scale(request.clone()).await };
        match self.connection.retrying(scale).await?.refusal {
            Some(refusal) => {
                Err(Error::Refused { reason: refusal.reason(), message: refusal.message })
            }
            None => Ok(()),
        }
    }

    /// Says what would be lost by carrying on from the nodes that answer, after a majority is lost
    /// for good. It does carry on if the request confirms the code of an earlier response.
    pub async fn recover(&self, request: RecoverRequest) -> Result<RecoverResponse> {
        self.connection.answer(self.cluster().recover(request).await)
    }

    fn cluster(&self) -> ClusterClient<Transport> {
        ClusterClient::new(self.connection.nodes.transport())
    }
}
