//! Reads a request into memory that is reserved for it.

use std::{mem, pin::pin, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use runnel_env::{OutOfMemory, Purpose, Reservation};
use runnel_error::{Error, Result, error};
use runnel_model::limits;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    task::unconstrained,
    time::{Instant, timeout_at},
};

use crate::{memory::too_large, spool::SpoolFile, state::ConnectionState};

/// How long a client that holds a reservation may take to send or read [`STALL_BYTES`].
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// See [`STALL_TIMEOUT`].
pub const STALL_BYTES: usize = 64 << 10;
/// How often an upload's pace is judged.
const PACE_INTERVAL: Duration = Duration::from_millis(250);
/// An upload is slow if, at its pace, it needs more than this many further intervals.
const MAX_INTERVALS_LEFT: usize = 8;

impl ConnectionState {
    /// Reserves memory for the next `length` bytes, and then reads them.
    pub async fn receive(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        length: usize,
    ) -> Result<(Bytes, Reservation)> {
        let mut message = Vec::new();
        let reservation = self.read_up_to(input, &mut message, length).await?;
        match message.len() == length {
            true => Ok((message.into(), reservation)),
            false => Err(error!(Invalid, "the request ends in the middle of a message")),
        }
    }

    /// Reserves memory for `length` bytes, and reads until `message` has that many or the input ends.
    /// Fails if the client stalls.
    pub async fn read_up_to(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        message: &mut Vec<u8>,
        length: usize,
    ) -> Result<Reservation> {
        let env = &self.memory().env;
        let reservation = self.reserve_for_request(length).await?;
        message.reserve_exact(length - message.len());
        let mut input = input.take((length - message.len()) as u64);
        let mut stall_at = env.now() + STALL_TIMEOUT;
        let mut due_bytes = message.len() + STALL_BYTES;
        loop {
            let before = message.len();
            if fill(&mut input, message, env.now() + PACE_INTERVAL).await? {
                return Ok(reservation);
            }
            let is_slow = (message.len() - before) * MAX_INTERVALS_LEFT < length - message.len();
            if is_slow
                && reservation.purpose().is_some()
                && let Some(mut file) = self.spool().create(length).await
            {
                file.append(mem::take(message)).await?;
                drop(reservation);
                self.spool_rest(&mut input, &mut file).await?;
                let reservation = self.reserve_for_request(length).await?;
                *message = file.into_bytes().await?;
                return Ok(reservation);
            }
            if message.len() >= due_bytes {
                stall_at = env.now() + STALL_TIMEOUT;
                due_bytes = message.len() + STALL_BYTES;
            } else if env.now() >= stall_at {
                return Err(stalled());
            }
        }
    }

    async fn spool_rest(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        file: &mut SpoolFile,
    ) -> Result<()> {
        loop {
            let mut part = Vec::with_capacity(STALL_BYTES);
            let deadline = self.memory().env.now() + STALL_TIMEOUT;
            if !fill(&mut input.take(STALL_BYTES as u64), &mut part, deadline).await? {
                return Err(stalled());
            }
            if part.is_empty() {
                return Ok(());
            }
            file.append(part).await?;
        }
    }

    /// Fails if the request is too large, or if too many of this connection's requests are waiting.
    async fn reserve_for_request(&self, bytes: usize) -> Result<Reservation> {
        if bytes > limits::REQUEST_BYTES {
            return Err(too_large());
        }
        let none = Reservation::default();
        let mut reservation =
            pin!(unconstrained(self.memory().reserve(Purpose::Request, bytes, &none)));
        if let Some(reservation) = reservation.as_mut().now_or_never() {
            return reservation;
        }
        let _waiting = self.waiting.try_acquire().map_err(|_| OutOfMemory)?;
        reservation.await
    }
}

/// Reads to the end of `input`, and returns whether that came before `deadline`.
async fn fill(
    input: &mut tokio::io::Take<impl AsyncRead + Unpin>,
    bytes: &mut Vec<u8>,
    deadline: Instant,
) -> Result<bool> {
    while input.limit() > 0 {
        let Ok(read) = timeout_at(deadline, input.read_buf(bytes)).await else { return Ok(false) };
        if read.map_err(broken)? == 0 {
            break;
        }
    }
    Ok(true)
}

/// The error for a client that has stopped sending.
pub fn stalled() -> Error {
    let least = limits::size(STALL_BYTES);
    error!(Unavailable, "the request came too slowly: under {least} in {STALL_TIMEOUT:?}")
}

/// The error for a connection that could not be read or written.
pub fn broken(cause: std::io::Error) -> Error {
    error!(Unavailable, "the connection broke: {cause}")
}
