//! What the requests of one connection share.

use std::{
    net::{IpAddr, SocketAddr},
    pin::pin,
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_model::limits;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::{Semaphore, watch},
    task::unconstrained,
    time::timeout_at,
};

use crate::{
    limits::ConnectionSlot,
    memory::{MemoryPools, Purpose, Reservation, busy, too_large},
};

/// How long a client that holds a reservation may take to send or read [`STALL_BYTES`].
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// See [`STALL_TIMEOUT`].
pub const STALL_BYTES: usize = 64 << 10;
/// The requests of one connection that may wait for a reservation. Over HTTP/2, each fills a
/// quarter of the connection's window, so this leaves a quarter for the requests that have one.
const WAITING_REQUESTS: usize = 3;

/// One connection's addresses, its login, and its access to the memory pools.
pub struct ConnectionState {
    /// The client's address.
    pub source: IpAddr,
    /// The address at which the client has reached this node.
    pub local: SocketAddr,
    /// Whether the client came without TLS to a port that requires it. Such a connection is
    /// accepted only so that the gateway can tell the client why it is refused.
    pub lacks_tls: bool,
    login: Mutex<Option<Login>>,
    /// Has a receiver for each login that is under way.
    logins: watch::Sender<()>,
    slot: ConnectionSlot,
    waiting: Semaphore,
}

/// A connection's last successful login.
struct Login {
    caller: Caller,
    /// The credentials as they were sent, if the protocol repeats them in every request. A request
    /// with the same ones is spared the throttle.
    token: Option<Vec<u8>>,
}

impl ConnectionState {
    pub(crate) fn new(
        slot: ConnectionSlot,
        source: IpAddr,
        local: SocketAddr,
        lacks_tls: bool,
    ) -> Self {
        let waiting = Semaphore::new(WAITING_REQUESTS);
        Self {
            source,
            local,
            lacks_tls,
            login: Mutex::default(),
            logins: watch::Sender::default(),
            slot,
            waiting,
        }
    }

    /// While the result lives, a connection that has not logged in gets no new quota to read.
    pub(crate) fn pause_reading(&self) -> impl Send + use<> {
        self.logins.subscribe()
    }

    pub(crate) async fn until_logins_end(&self) {
        self.logins.closed().await;
    }

    /// Records that `caller` has logged in. Fails if the process is at its limit of connections.
    pub fn admit(&self, caller: &Caller) -> Result<()> {
        self.admit_with_token(None, caller)
    }

    pub(crate) fn admit_with_token(&self, token: Option<&[u8]>, caller: &Caller) -> Result<()> {
        self.slot.authenticate()?;
        *self.login.lock() = Some(Login { caller: caller.clone(), token: token.map(Vec::from) });
        Ok(())
    }

    /// Whether any caller has been admitted on this connection.
    pub fn is_logged_in(&self) -> bool {
        self.login.lock().is_some()
    }

    /// The caller of the last login, if that came with `token`. The comparison need not take
    /// constant time, since this same connection sent both tokens.
    pub(crate) fn caller_with_token(&self, token: Option<&[u8]>) -> Option<Caller> {
        let login = self.login.lock();
        Some(login.as_ref().filter(|login| login.token.as_deref() == token)?.caller.clone())
    }

    /// The memory pools of the process.
    pub fn memory(&self) -> &MemoryPools {
        &self.slot.resource_limits.memory
    }

    /// Waits for the memory to read a request of this size. Fails if the request is too large, or
    /// if too many of this connection's requests are waiting already.
    pub async fn reserve_for_request(&self, bytes: usize) -> Result<Reservation> {
        if bytes > limits::REQUEST_BYTES {
            return Err(too_large());
        }
        let none = Reservation::default();
        let mut reservation =
            pin!(unconstrained(self.memory().reserve(Purpose::Request, bytes, &none)));
        if let Some(reservation) = reservation.as_mut().now_or_never() {
            return reservation;
        }
        let _waiting = self.waiting.try_acquire().map_err(|_| busy())?;
        reservation.await
    }

    /// Reads until `message` has `length` bytes. Returns false if the input ends first, and fails
    /// if the client stalls.
    pub async fn read_up_to(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        message: &mut Vec<u8>,
        length: usize,
    ) -> Result<bool> {
        message.reserve_exact(length - message.len());
        let mut input = input.take((length - message.len()) as u64);
        let mut deadline = self.memory().env.now();
        let mut due_bytes = 0;
        while message.len() < length {
            if message.len() >= due_bytes {
                deadline = self.memory().env.now() + STALL_TIMEOUT;
                due_bytes = message.len() + STALL_BYTES;
            }
            let read = timeout_at(deadline, input.read_buf(message)).await;
            let read = read.map_err(|_| {
                let least = limits::size(STALL_BYTES);
                error!(
                    Unavailable,
                    "the request came too slowly: under {least} in {STALL_TIMEOUT:?}"
                )
            })?;
            if read.map_err(broken)? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reserves memory for the next `length` bytes, and then reads them.
    pub async fn receive(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        length: usize,
    ) -> Result<(Bytes, Reservation)> {
        let reservation = self.reserve_for_request(length).await?;
        let mut message = Vec::new();
        match self.read_up_to(input, &mut message, length).await? {
            true => Ok((message.into(), reservation)),
            false => Err(error!(Invalid, "the request ends in the middle of a message")),
        }
    }
}

/// The error for a connection that could not be read or written.
pub fn broken(cause: std::io::Error) -> runnel_error::Error {
    error!(Unavailable, "the connection broke: {cause}")
}
