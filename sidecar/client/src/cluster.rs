//! Running the cluster itself: founding, scaling, backing up and restoring.

use bytes::Bytes;
use futures::{Stream, StreamExt};
use runnel_proto::{
    BackupChunk, BackupRequest, ClusterFigures, FoundRequest, ScaleRequest, SurveyRequest,
    cluster_client::ClusterClient,
};

use crate::{Client, Error, Result, nodes::Transport};

impl Client {
    /// The nodes and regions, as the connected node finds them. None if it is in no cluster yet.
    pub async fn survey(&self) -> Result<Option<ClusterFigures>> {
        let survey = || async { self.cluster().survey(SurveyRequest {}).await };
        Ok(self.retrying(survey).await?.cluster)
    }

    /// Makes the connected node, an empty node 0, the first of a new cluster. Returns its id.
    pub async fn found(&self) -> Result<String> {
        Ok(self.answer(self.cluster().found(FoundRequest {}).await)?.id)
    }

    /// Like [`Self::found`], with the contents of a backup. A chunk may have up to 4 MB.
    pub async fn restore(
        &self,
        backup: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<String> {
        Ok(self.answer(self.cluster().restore(backup.map(|data| BackupChunk { data })).await)?.id)
    }

    /// The bytes of a backup file. It is whole only if the stream ends without an error.
    pub async fn backup(&self) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let chunks =
            self.retrying(|| async { self.cluster().backup(BackupRequest {}).await }).await?;
        let client = self.clone();
        Ok(chunks.map(move |chunk| chunk.map(|it| it.data).map_err(|status| client.error(&status))))
    }

    /// Has the nodes numbered below `replicas` hold the regions, which then move by themselves.
    pub async fn scale(&self, replicas: u32, replication_factor: Option<u32>) -> Result<()> {
        let scale =
            || async { self.cluster().scale(ScaleRequest { replicas, replication_factor }).await };
        match self.retrying(scale).await?.refusal {
            Some(refusal) => {
                Err(Error::Refused { reason: refusal.reason(), message: refusal.message })
            }
            None => Ok(()),
        }
    }

    fn cluster(&self) -> ClusterClient<Transport> {
        ClusterClient::new(self.nodes.transport())
    }
}
