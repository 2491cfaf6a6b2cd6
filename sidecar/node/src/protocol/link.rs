//! What the requests of one connection share.

use std::{
    net::{IpAddr, SocketAddr},
    pin::pin,
    time::Duration,
};

use axum::http::HeaderValue;
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use runnel_model::limits;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::{Semaphore, watch},
    task::unconstrained,
    time::{Instant, timeout_at},
};

use super::{
    capacity::Ticket,
    room::{Room, Share, Use, busy, too_large},
};
use crate::{
    access::Caller,
    error::{Result, error},
};

/// How long a caller that has a share of the room may take to send or read so much.
pub(super) const STALL: Duration = Duration::from_secs(30);
pub(super) const STALL_BYTES: usize = 64 << 10;
/// Each fills a quarter of its connection's HTTP/2 window, and the rest is for those that have room.
const WAITING_REQUESTS: usize = 3;

pub(super) struct Link {
    pub(super) source: IpAddr,
    /// Where the caller has reached this node.
    pub(super) local: SocketAddr,
    /// It came without TLS to a port that has it, and is kept only to be told so.
    pub(super) lacks_tls: bool,
    /// The last `authorization` that was right, which spares later calls the throttle.
    pub(super) login: Mutex<Option<(Option<HeaderValue>, Caller)>>,
    /// Has a receiver for each login under way.
    pub(super) logins: watch::Sender<()>,
    ticket: Ticket,
    waiting: Semaphore,
}

impl Link {
    pub(super) fn new(ticket: Ticket, source: IpAddr, local: SocketAddr, lacks_tls: bool) -> Self {
        let waiting = Semaphore::new(WAITING_REQUESTS);
        Self {
            source,
            local,
            lacks_tls,
            login: Mutex::default(),
            logins: watch::Sender::default(),
            ticket,
            waiting,
        }
    }

    /// While the result lives, a stranger's connection gets no further ration.
    pub(super) fn hold_reading(&self) -> impl Send + use<> {
        self.logins.subscribe()
    }

    pub(super) fn admit(&self, authorization: Option<&HeaderValue>, caller: &Caller) -> Result<()> {
        self.ticket.take_seat()?;
        *self.login.lock() = Some((authorization.cloned(), caller.clone()));
        Ok(())
    }

    pub(super) fn room(&self) -> &Room {
        &self.ticket.capacity.room
    }

    pub(super) async fn room_for_request(&self, bytes: usize) -> Result<Share> {
        if bytes > limits::REQUEST_BYTES {
            return Err(too_large());
        }
        let none = Share::default();
        let mut share = pin!(unconstrained(self.room().take(Use::Request, bytes, &none)));
        if let Some(share) = share.as_mut().now_or_never() {
            return share;
        }
        let _waiting = self.waiting.try_acquire().map_err(|_| busy())?;
        share.await
    }

    /// The next `length` bytes, once there is room for them.
    pub(super) async fn receive(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        length: usize,
    ) -> Result<(Bytes, Share)> {
        let share = self.room_for_request(length).await?;
        let mut message = Vec::new();
        match read_up_to(input, &mut message, length).await? {
            true => Ok((message.into(), share)),
            false => Err(error!(Invalid, "the request ends in the middle of a message")),
        }
    }
}

/// Says whether `message` has reached `length`, which it has unless the input ended first.
pub(super) async fn read_up_to(
    input: &mut (impl AsyncRead + Unpin),
    message: &mut Vec<u8>,
    length: usize,
) -> Result<bool> {
    message.reserve_exact(length - message.len());
    let mut input = input.take((length - message.len()) as u64);
    let (mut deadline, mut due_bytes) = (Instant::now(), 0);
    while message.len() < length {
        if message.len() >= due_bytes {
            (deadline, due_bytes) = (Instant::now() + STALL, message.len() + STALL_BYTES);
        }
        let read = timeout_at(deadline, input.read_buf(message)).await;
        let read = read.map_err(|_| {
            error!(Unavailable, "the request came too slowly: under 64 KiB in {STALL:?}")
        })?;
        if read.map_err(broken)? == 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) fn broken(cause: std::io::Error) -> crate::Error {
    error!(Unavailable, "the connection broke: {cause}")
}
