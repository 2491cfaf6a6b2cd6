//! Accepts connections, runs their TLS handshakes, and limits what is read before a login.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{
    FutureExt, Stream, StreamExt,
    future::{self, BoxFuture},
};
use runnel_auth::Security;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::transport::server::{Connected, TcpIncoming};

use crate::{
    limits::{ConnectionSlot, ResourceLimits},
    state::ConnectionState,
};

/// Lets the kernel find the connections whose other end has vanished.
const KEEPALIVE: Duration = Duration::from_mins(1);
/// While the process is out of file descriptors, accepting fails at once. This avoids a busy loop.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte of every TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;
/// How much is read at a time from a connection that has not logged in. Without this, flow-control
/// windows would let anybody put megabytes in memory.
const QUOTA_BYTES: usize = 64 << 10;
/// The time that the requests in one such read get to start their logins.
const QUOTA_PAUSE: Duration = Duration::from_millis(5);

/// Who a port is for.
#[derive(Clone, Copy)]
pub enum Port {
    /// Clients, who log in. The first of the ALPN protocols that a client offers is chosen.
    Clients { alpn: &'static [&'static str] },
    /// Like `Clients`, in a protocol that agrees on TLS in plain text. `negotiate` is told whether the node has it.
    Negotiating {
        alpn: &'static [&'static str],
        negotiate: fn(&mut TcpStream, bool) -> BoxFuture<'_, io::Result<()>>,
    },
    /// Other nodes and the operator, who show a certificate.
    Peers,
}

/// An accepted connection, after its TLS handshake if it has one.
pub struct Connection {
    socket: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    pub state: Arc<ConnectionState>,
    /// Ends when the connection is evicted. It is `None` after that.
    evicted: Option<BoxFuture<'static, ()>>,
    /// `None` once somebody has logged in, or if nobody needs to.
    quota: Option<ReadQuota>,
}

/// What may still be read before a login.
enum ReadQuota {
    /// So many more bytes.
    Left(usize),
    /// Nothing, until the logins that are under way have ended.
    Paused(BoxFuture<'static, ()>),
}

/// The connections to a port. Those whose handshake fails are left out.
///
/// Handshakes run concurrently, so that a silent client holds up no other.
pub fn accept(
    listener: TcpListener,
    port: Port,
    security: Security,
    resource_limits: Arc<ResourceLimits>,
) -> impl Stream<Item = io::Result<Connection>> {
    let pause_after_failure = async |socket: io::Result<TcpStream>| {
        if let Err(error) = &socket {
            tracing::warn!(%error, "cannot accept a connection");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        socket
    };
    let open = move |socket: io::Result<TcpStream>| {
        let security = security.clone();
        let slot = ConnectionSlot::unauthenticated(resource_limits.clone());
        async move {
            let opening = slot
                .evicted
                .clone()
                .run_until_cancelled_owned(Connection::open(socket?, slot, port, &security));
            let opened = timeout(HANDSHAKE_TIMEOUT, opening)
                .await?
                .ok_or(io::ErrorKind::ConnectionAborted)?;
            opened.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed"))
        }
    };
    let sockets =
        TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE));
    sockets
        .then(pause_after_failure)
        .map(open)
        .buffer_unordered(usize::MAX)
        .filter(|opened| future::ready(opened.is_ok()))
}

/// Serves each of the `connections` on a task of its own. Dropping the result ends them all.
pub async fn serve_each<F>(
    connections: impl Stream<Item = io::Result<Connection>>,
    serve: impl Fn(Connection) -> F,
) where
    F: Future<Output: Send> + Send + 'static,
{
    let mut connections = pin!(connections);
    let mut tasks = JoinSet::new();
    while let Some(Ok(connection)) = connections.next().await {
        while tasks.try_join_next().is_some() {}
        tasks.spawn(serve(connection));
    }
}

impl Connection {
    async fn open(
        mut socket: TcpStream,
        slot: ConnectionSlot,
        port: Port,
        security: &Security,
    ) -> io::Result<Self> {
        let source = socket.peer_addr()?.ip().to_canonical();
        let local = socket.local_addr()?;
        let is_for_peers = matches!(port, Port::Peers);
        let wants_tls = !is_for_peers && security.has_tls();
        if let Port::Negotiating { negotiate, .. } = port {
            negotiate(&mut socket, wants_tls).await?;
        }
        let socket = match port {
            Port::Peers if security.has_peer_tls() => {
                Either::Right(security.accept_peer(socket).await?.into())
            }
            Port::Clients { alpn } | Port::Negotiating { alpn, .. }
                if wants_tls && speaks_tls(&socket).await? =>
            {
                Either::Right(security.accept_client(socket, alpn).await?.into())
            }
            _ => Either::Left(socket),
        };
        if is_for_peers {
            slot.exempt_from_eviction();
        }
        let evicted = Some(slot.evicted.clone().cancelled_owned().boxed());
        let lacks_tls = wants_tls && matches!(socket, Either::Left(_));
        let state = ConnectionState::new(slot, source, local, lacks_tls);
        let needs_login = !is_for_peers && !security.is_open();
        Ok(Self {
            socket,
            state: state.into(),
            evicted,
            quota: needs_login.then_some(ReadQuota::Left(QUOTA_BYTES)),
        })
    }

    fn check_not_evicted(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        self.evicted.take_if(|evicted| evicted.poll_unpin(context).is_ready());
        self.evicted.as_ref().map(drop).ok_or_else(|| io::ErrorKind::ConnectionAborted.into())
    }

    fn poll_quota(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Some(ReadQuota::Left(0)) = self.quota {
            let state = self.state.clone();
            let logins_over = async move {
                sleep(QUOTA_PAUSE).await;
                state.until_logins_end().await;
            };
            let needs_login = !self.state.is_logged_in();
            self.quota = needs_login.then(|| ReadQuota::Paused(logins_over.boxed()));
        }
        if let Some(ReadQuota::Paused(logins_over)) = &mut self.quota {
            ready!(logins_over.poll_unpin(context));
            self.quota = Some(ReadQuota::Left(QUOTA_BYTES));
        }
        Poll::Ready(())
    }
}

async fn speaks_tls(socket: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    socket.peek(&mut first).await.map(|_| first == [TLS_HANDSHAKE])
}

impl Connected for Connection {
    type ConnectInfo = Arc<ConnectionState>;

    fn connect_info(&self) -> Arc<ConnectionState> {
        self.state.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.check_not_evicted(context)?;
        ready!(self.poll_quota(context));
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        if let Some(ReadQuota::Left(bytes)) = &mut self.quota {
            *bytes = bytes.saturating_sub(buffer.filled().len() - before);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.check_not_evicted(context)?;
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_not_evicted(context)?;
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
