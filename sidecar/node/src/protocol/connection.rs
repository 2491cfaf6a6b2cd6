//! Accepting connections.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, future, future::BoxFuture};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::transport::server::{Connected, TcpIncoming};

use super::{
    capacity::{Capacity, Ticket},
    link::Link,
};
use crate::Security;

/// Lets the kernel find the connections whose other end has vanished.
const KEEPALIVE: Duration = Duration::from_mins(1);
/// Accepting fails at once and for ever while the process has no descriptor left.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The first byte of every TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;
/// How much is read from a stranger at a time. HTTP/2's windows would let in megabytes.
const RATION_BYTES: usize = 64 << 10;
/// Time for the requests in one ration to reach the guard.
const RATION_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Port {
    Grpc,
    Http,
    Kafka,
    Peers,
}

impl Port {
    /// The first that a caller offers is chosen.
    fn alpn_protocols(self) -> &'static [&'static str] {
        match self {
            Self::Grpc | Self::Peers => &["h2"],
            // Over HTTP/2, curl 7 drops an answer that comes before it has sent its whole body.
            Self::Http => &["http/1.1", "h2"],
            Self::Kafka => &[],
        }
    }
}

pub(super) struct Connection {
    socket: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    pub(super) link: Arc<Link>,
    /// Gone once it has ended.
    evicted: Option<BoxFuture<'static, ()>>,
    /// None once somebody has logged in, or if nobody needs to.
    ration: Option<Ration>,
}

enum Ration {
    Left(usize),
    Awaited(BoxFuture<'static, ()>),
}

/// Handshakes run side by side, so that a silent caller holds up no other.
pub(super) fn accept(
    listener: TcpListener,
    port: Port,
    security: Security,
    capacity: Arc<Capacity>,
) -> impl Stream<Item = io::Result<Connection>> {
    let pause_after_failure = async |socket: io::Result<TcpStream>| {
        if let Err(error) = &socket {
            tracing::warn!(%error, "cannot accept a connection");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        socket
    };
    let open = move |socket: io::Result<TcpStream>| {
        let (security, ticket) = (security.clone(), Ticket::of_stranger(capacity.clone()));
        async move {
            let opening = ticket
                .evicted
                .clone()
                .run_until_cancelled_owned(Connection::open(socket?, ticket, port, &security));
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
        .filter(|it| future::ready(it.is_ok()))
}

impl Connection {
    async fn open(
        socket: TcpStream,
        ticket: Ticket,
        port: Port,
        security: &Security,
    ) -> io::Result<Self> {
        let (source, local) = (socket.peer_addr()?.ip().to_canonical(), socket.local_addr()?);
        let wants_tls = port != Port::Peers && security.has_tls();
        let socket = match &security.peer_tls {
            Some(tls) if port == Port::Peers => {
                Either::Right(tls.current().accept(socket).await?.into())
            }
            _ if wants_tls && speaks_tls(&socket).await? => {
                Either::Right(security.accept_client(socket, port.alpn_protocols()).await?.into())
            }
            _ => Either::Left(socket),
        };
        if port == Port::Peers {
            ticket.leave_strangers();
        }
        let evicted = Some(ticket.evicted.clone().cancelled_owned().boxed());
        let link = Link::new(ticket, source, local, wants_tls && matches!(socket, Either::Left(_)));
        let is_stranger = port != Port::Peers && !security.is_open();
        Ok(Self {
            socket,
            link: link.into(),
            evicted,
            ration: is_stranger.then_some(Ration::Left(RATION_BYTES)),
        })
    }

    fn poll_ration(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Some(Ration::Left(0)) = self.ration {
            let link = self.link.clone();
            let logins_over = async move {
                sleep(RATION_PAUSE).await;
                link.logins.closed().await;
            };
            let is_stranger = self.link.login.lock().is_none();
            self.ration = is_stranger.then(|| Ration::Awaited(logins_over.boxed()));
        }
        if let Some(Ration::Awaited(logins_over)) = &mut self.ration {
            ready!(logins_over.poll_unpin(context));
            self.ration = Some(Ration::Left(RATION_BYTES));
        }
        Poll::Ready(())
    }
}

async fn speaks_tls(socket: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    socket.peek(&mut first).await.map(|_| first == [TLS_HANDSHAKE])
}

impl Connected for Connection {
    type ConnectInfo = Arc<Link>;

    fn connect_info(&self) -> Arc<Link> {
        self.link.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.evicted.take_if(|evicted| evicted.poll_unpin(context).is_ready());
        if self.evicted.is_none() {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        ready!(self.poll_ration(context));
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        if let Some(Ration::Left(bytes)) = &mut self.ration {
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
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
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
