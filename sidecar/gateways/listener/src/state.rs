//! What the requests of one connection share.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use parking_lot::Mutex;
use runnel_catalog::Caller;
use runnel_error::Result;
use tokio::sync::{Semaphore, watch};

use crate::{limits::ConnectionSlot, memory::MemoryPools, spool::Spool};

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
    pub(crate) waiting: Semaphore,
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

    /// Like [`Self::admit`], within the limit of MQTT connections.
    pub fn admit_device(&self, caller: &Caller) -> Result<()> {
        self.slot.authenticate_device()?;
        self.admit(caller)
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

    pub(crate) fn spool(&self) -> &Arc<Spool> {
        &self.slot.resource_limits.spool
    }

    /// Closes the connection, with all its calls.
    pub fn evict(&self, cause: &str) {
        tracing::warn!(client = %self.source, cause, "closing a connection");
        self.slot.evicted.cancel();
    }
}
