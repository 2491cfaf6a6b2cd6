//! The network between nodes: the trait that a simulator replaces, and its gRPC implementation.

use std::{collections::HashMap, error::Error as _, time::Duration};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use runnel_error::{Error, Result, error};
use runnel_proto::{
    Reason,
    peers::{RpcRequest, peers_client::PeersClient},
    root_cause,
};
use tokio::{net::lookup_host, time::timeout};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

/// The largest message between nodes. It leaves a margin over a client's largest request, whose rows
/// can grow when they are converted to their stream's types.
pub const MESSAGE_BYTES: usize = 256 << 20;
/// A deleted pod's address drops packets rather than refusing them, so only pings can tell that it
/// has gone. The timeouts for connecting follow from this too.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// HTTP/2's flow-control window for one RPC.
const WINDOW_BYTES: u32 = 4 << 20;

/// Carries encoded RPCs to other nodes.
#[tonic::async_trait]
pub trait Network: Send + Sync {
    /// The addresses behind a `HOST:PORT`. A name that cannot be resolved is returned as it is.
    async fn resolve(&self, name: &str) -> Vec<String>;

    async fn call(&self, address: &str, request: RpcRequest) -> Result<Bytes>;
}

/// Gives the TLS settings for a new connection. They change when certificates are renewed.
pub type TlsSource = Box<dyn Fn() -> ClientTlsConfig + Send + Sync>;

/// An attempt to connect. All calls that wait for it share its result, even if it fails.
type Connection = Shared<BoxFuture<'static, Result<Channel>>>;

/// Keeps one HTTP/2 connection to each peer.
#[derive(Default)]
pub struct GrpcNetwork {
    tls: Option<TlsSource>,
    connections: Mutex<HashMap<String, Connection>>,
}

impl GrpcNetwork {
    pub fn new(tls: Option<TlsSource>) -> Self {
        Self { tls, ..Self::default() }
    }
}

#[tonic::async_trait]
impl Network for GrpcNetwork {
    async fn resolve(&self, name: &str) -> Vec<String> {
        match lookup_host(name).await {
            Ok(found) => found.map(|address| address.to_string()).collect(),
            // The attempt to connect will say what is wrong.
            Err(_) => vec![name.into()],
        }
    }

    async fn call(&self, address: &str, request: RpcRequest) -> Result<Bytes> {
        let connect = || {
            let tls = self.tls.as_ref().map(|current| current());
            tokio::spawn(connect(address.to_owned(), tls))
                .map(|joined| joined.map_err(|cause| error!(Unavailable, "{cause}"))?)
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
                match peer.call(request).await {
                    Ok(response) => return Ok(response.into_inner().body),
                    Err(status) => match Reason::of(&status) {
                        Some(reason) => {
                            return Err(Error { reason, message: status.message().into() });
                        }
                        None => {
                            let cause =
                                status.source().map_or_else(|| status.message().into(), root_cause);
                            error!(Unavailable, "cannot reach {address}: {cause}")
                        }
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
        Some(tls) => Endpoint::from_shared(format!("https://{address}"))
            .and_then(|plain| plain.tls_config(tls)),
        None => Endpoint::from_shared(format!("http://{address}")),
    };
    let endpoint = endpoint
        .map_err(|cause| unreachable(&address, &cause))?
        .connect_timeout(PING_INTERVAL)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL * 3 / 2)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES * 4);
    let connected = timeout(PING_INTERVAL * 3, endpoint.connect()).await;
    connected
        .map_err(|cause| unreachable(&address, &cause))?
        .map_err(|cause| unreachable(&address, &cause))
}

fn unreachable(address: &str, cause: &(dyn std::error::Error + 'static)) -> Error {
    error!(Unavailable, "cannot reach {address}: {}", root_cause(cause))
}
