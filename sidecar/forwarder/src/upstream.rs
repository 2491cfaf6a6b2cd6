//! The network between a forwarder and its cluster, as a trait that a test or a simulator replaces.

use futures::{StreamExt, stream::BoxStream};
use runnel_client::{Description, Relay};
use runnel_env::Instant;
use runnel_error::{Error, Result};
use runnel_model::MqttRoute;
use runnel_proto::{WriteRequest, WriteResponse};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

/// The acknowledgements of one `Write` call, in the order of its requests.
pub type Acknowledgements = BoxStream<'static, Result<WriteResponse, Status>>;

/// The calls that a forwarder makes of its cluster. None of them retries.
#[tonic::async_trait]
pub trait Upstream: Send + Sync {
    async fn describe(&self, stream: &str) -> Result<Description>;

    async fn mqtt_routes(&self) -> Result<Vec<MqttRoute>>;

    async fn write(
        &self,
        requests: UnboundedReceiverStream<WriteRequest>,
    ) -> Result<Acknowledgements, Status>;

    /// Explains why a write that started at `began` broke. The next call may go to another node.
    fn failure(&self, began: Instant, status: &Status) -> Error;
}

#[tonic::async_trait]
impl Upstream for Relay {
    async fn describe(&self, stream: &str) -> Result<Description> {
        Ok(Relay::describe(self, stream).await?)
    }

    async fn mqtt_routes(&self) -> Result<Vec<MqttRoute>> {
        Ok(Relay::mqtt_routes(self).await?)
    }

    async fn write(
        &self,
        requests: UnboundedReceiverStream<WriteRequest>,
    ) -> Result<Acknowledgements, Status> {
        Ok(Relay::write(self, requests).await?.boxed())
    }

    fn failure(&self, began: Instant, status: &Status) -> Error {
        Relay::failure(self, began.into_std(), status).into()
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use arrow::array::record_batch;
    use parking_lot::Mutex;
    use runnel_auth::Security;
    use runnel_catalog::Caller;
    use runnel_client::ConnectOptions;
    use runnel_env::Env;
    use runnel_error::error;
    use runnel_write::{Destination, Session, Write};

    use super::*;
    use crate::forwarder::{Acknowledge, ForwardSettings, Forwarder};

    /// A cluster that breaks its first call, and always refuses the stream `db.refused`.
    #[derive(Clone, Default)]
    struct FlakyCluster {
        received: Arc<Mutex<Vec<WriteRequest>>>,
    }

    #[tonic::async_trait]
    impl Upstream for FlakyCluster {
        async fn describe(&self, _: &str) -> Result<Description> {
            Err(error!(Unavailable, "it does not say"))
        }

        async fn mqtt_routes(&self) -> Result<Vec<MqttRoute>> {
            Ok(Vec::new())
        }

        async fn write(
            &self,
            requests: UnboundedReceiverStream<WriteRequest>,
        ) -> Result<Acknowledgements, Status> {
            let received = self.received.clone();
            let answer = move |request: WriteRequest| {
                received.lock().push(request.clone());
                match &*request.stream {
                    _ if received.lock().len() == 1 => Err(Status::unavailable("broken")),
                    "db.refused" => Err(error!(Invalid, "refused").into()),
                    _ => Ok(WriteResponse { sequence: request.sequence, set_aside_rows: 0 }),
                }
            };
            Ok(requests.map(answer).boxed())
        }

        fn failure(&self, _: Instant, status: &Status) -> Error {
            error!(Unavailable, "{}", status.message())
        }
    }

    #[tokio::test]
    async fn a_broken_call_is_repeated_under_the_same_sequence_and_a_refused_batch_is_set_aside() {
        let folder = tempfile::tempdir().unwrap();
        let env = Env::system();
        let settings = ForwardSettings {
            acknowledge: Acknowledge::Local,
            data: folder.path().into(),
            cluster: ConnectOptions::new("http://127.0.0.1:1"),
            buffer_bytes: 1 << 20,
            precision: Default::default(),
            drain_timeout: Duration::from_mins(1),
            security: Security::none(&env),
            env: env.clone(),
        };
        let cluster = FlakyCluster::default();
        let forwarder =
            Forwarder::open_with(settings, None, |_| Arc::new(cluster.clone())).await.unwrap();
        let mut session = forwarder.session(Caller::trusted());
        for stream in ["db.first", "db.refused", "db.last"] {
            let batch = record_batch!(("n", Int64, [1])).unwrap();
            let write = Write {
                stream: stream.parse().unwrap(),
                writer: env.new_uuid(),
                sequence: 1,
                batch,
                encoded: None,
            };
            session.submit(write, env.now()).await.unwrap().await.unwrap();
        }
        forwarder.run(async {}).await.unwrap();

        let received = cluster.received.lock().clone();
        assert_eq!(received[0].sequence, received[1].sequence);
        assert_eq!(received.last().unwrap().stream, "db.last");
        let figures = forwarder.figures().await.unwrap();
        assert_eq!(figures.forwarded.unwrap().batches, 2);
        let set_aside = forwarder.list_set_aside(0).await.unwrap();
        assert_eq!(
            set_aside.iter().map(|batch| &*batch.stream).collect::<Vec<_>>(),
            ["db.refused"]
        );
    }
}
