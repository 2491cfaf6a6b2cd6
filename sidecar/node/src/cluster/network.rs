//! Connections to other nodes.

use std::{collections::HashMap, error::Error as _, time::Duration};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use runnel_proto::{
    Reason,
    peers::{AskRequest, peers_client::PeersClient},
    root_cause,
};
use tokio::time::timeout;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use crate::{
    Error,
    access::{PeerTls, Watched},
    error::{Result, error},
};

/// The largest request, once its rows have been widened, with room to spare.
pub(crate) const MESSAGE_BYTES: usize = 256 << 20;
/// A deleted pod's address goes silent rather than refusing, so silence must be noticed.
const SILENCE: Duration = Duration::from_secs(1);
const WINDOW_BYTES: u32 = 4 << 20;

#[tonic::async_trait]
pub(crate) trait Network: Send + Sync {
    async fn ask(&self, address: &str, request: AskRequest) -> Result<Bytes>;
}

/// Shared, so that all who wait for one attempt to connect also fail with it.
type Connection = Shared<BoxFuture<'static, Result<Channel>>>;

#[derive(Default)]
pub(crate) struct GrpcNetwork {
    tls: Option<Watched<PeerTls>>,
    connections: Mutex<HashMap<String, Connection>>,
}

impl GrpcNetwork {
    pub(crate) fn new(tls: Option<Watched<PeerTls>>) -> Self {
        Self { tls, ..Self::default() }
    }
}

#[tonic::async_trait]
impl Network for GrpcNetwork {
    async fn ask(&self, address: &str, request: AskRequest) -> Result<Bytes> {
        let connect = || {
            let tls = self.tls.as_ref().map(|tls| tls.current().outgoing.clone());
            tokio::spawn(connect(address.to_owned(), tls))
                .map(|it| it.map_err(|cause| error!(Unavailable, "{cause}"))?)
        };
        let connection = self
            .connections
            .lock()
            .entry(address.into())
            .or_insert_with(|| connect().boxed().shared())
            .clone();
        let failure = match connection.clone().await {
            Err(error) => error,
            Ok(channel) => {
                let mut peer = PeersClient::new(channel).max_decoding_message_size(MESSAGE_BYTES);
                match peer.ask(request).await {
                    Ok(response) => return Ok(response.into_inner().body),
                    Err(status) => match Reason::of(&status) {
                        Some(reason) => {
                            return Err(Error { reason, message: status.message().into() });
                        }
                        None => unreachable(address, status.source().unwrap_or(&status)),
                    },
                }
            }
        };
        // The next attempt looks the name up again, since a new pod has a new address.
        self.connections.lock().retain(|_, current| !current.ptr_eq(&connection));
        Err(failure)
    }
}

async fn connect(address: String, tls: Option<ClientTlsConfig>) -> Result<Channel> {
    let endpoint = match tls {
        Some(tls) => {
            Endpoint::from_shared(format!("https://{address}")).and_then(|it| it.tls_config(tls))
        }
        None => Endpoint::from_shared(format!("http://{address}")),
    };
    let endpoint = endpoint
        .map_err(|cause| unreachable(&address, &cause))?
        .connect_timeout(SILENCE)
        .http2_keep_alive_interval(SILENCE)
        .keep_alive_timeout(SILENCE * 3 / 2)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES * 4);
    let connected = timeout(SILENCE * 3, endpoint.connect()).await;
    connected
        .map_err(|cause| unreachable(&address, &cause))?
        .map_err(|cause| unreachable(&address, &cause))
}

fn unreachable(address: &str, cause: &(dyn std::error::Error + 'static)) -> Error {
    error!(Unavailable, "cannot reach {address}: {}", root_cause(cause))
}
