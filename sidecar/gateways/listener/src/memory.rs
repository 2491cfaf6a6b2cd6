//! Reserves the memory of requests and responses from the process's budget.
//!
//! A request waits for its reservation before it is read, so its sender sees the wait as a full
//! flow-control window.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures::future::BoxFuture;
use runnel_env::{Env, Purpose, Reservation};
use runnel_error::{Error, Result, blocking, error, holding};
use runnel_model::limits;

/// Up to this size no reservation is needed, so commits and heartbeats never wait behind rows.
pub const UNMETERED_BYTES: usize = 16 << 10;
/// Past this size, only one request or response is in memory at a time.
pub const LARGE_BYTES: usize = 8 << 20;

/// The memory budget, as a gateway uses it.
pub struct MemoryPools {
    pub(crate) env: Env,
}

impl MemoryPools {
    /// Waits until `bytes` are free, and fails if that takes too long. `held` is the reservation
    /// that the same request has already.
    pub async fn reserve(
        &self,
        purpose: Purpose,
        bytes: usize,
        held: &Reservation,
    ) -> Result<Reservation> {
        let memory = self.env.memory();
        Ok(match bytes {
            _ if is_large(held) => Reservation::default(),
            ..=UNMETERED_BYTES => Reservation::default(),
            _ if bytes <= LARGE_BYTES => memory.reserve(purpose, bytes).await?,
            // This covers all else that the request needs.
            _ => memory.reserve(Purpose::Large, usize::MAX).await?,
        })
    }

    /// Runs `unpack` on a blocking thread, with a reservation whose size it is given as its limit.
    ///
    /// `unpack` returns `None` if it needs more, and is then run again with a larger one. The
    /// result is `None` if even the limit of a request is too small.
    pub async fn unpack<T: Send + 'static>(
        &self,
        likely_bytes: usize,
        held: &Reservation,
        unpack: impl Fn(usize) -> Result<Option<T>> + Clone + Send + 'static,
    ) -> Result<Option<(T, Reservation)>> {
        let smaller = [likely_bytes.max(UNMETERED_BYTES), LARGE_BYTES].into_iter();
        let smaller = smaller.filter(|_| likely_bytes <= LARGE_BYTES && !is_large(held));
        for limit_bytes in smaller.chain([limits::REQUEST_BYTES]) {
            let reservation = self.reserve(Purpose::Unpacked, limit_bytes, held).await?;
            let unpack = unpack.clone();
            if let Some(unpacked) = blocking(&self.env, move || unpack(limit_bytes)).await? {
                return Ok(Some((unpacked, reservation)));
            }
        }
        Ok(None)
    }
}

fn is_large(reservation: &Reservation) -> bool {
    reservation.purpose() == Some(Purpose::Large)
}

/// Holds `reservation` until `work` ends, whether or not the result is polled.
pub fn keep_until<T: Send + 'static>(
    reservation: Reservation,
    work: BoxFuture<'static, Result<T>>,
) -> BoxFuture<'static, Result<T>> {
    if reservation.purpose().is_some() { holding(reservation, work) } else { work }
}

/// Decompresses gzip. Returns `None` if the result is over `limit_bytes`.
pub fn gunzip(compressed: &[u8], limit_bytes: usize) -> Result<Option<Bytes>> {
    let mut bytes = Vec::new();
    let read = MultiGzDecoder::new(compressed).take(limit_bytes as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|cause| error!(Invalid, "bad gzip: {cause}"))?;
    Ok((bytes.len() <= limit_bytes).then(|| bytes.into()))
}

/// The error for a request over [`limits::REQUEST_BYTES`].
pub fn too_large() -> Error {
    let limit = limits::size(limits::REQUEST_BYTES);
    error!(
        Invalid,
        "the request is over the limit of {limit}, as sent or unpacked; send smaller batches"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn large_requests_take_turns_and_do_not_wait_for_themselves() {
        let memory = MemoryPools { env: Env::system() };
        let none = Reservation::default();
        let large = memory.reserve(Purpose::Request, LARGE_BYTES + 1, &none).await.unwrap();
        assert!(memory.reserve(Purpose::Unpacked, LARGE_BYTES + 1, &none).await.is_err());
        assert!(memory.reserve(Purpose::Unpacked, LARGE_BYTES + 1, &large).await.is_ok());
    }
}
