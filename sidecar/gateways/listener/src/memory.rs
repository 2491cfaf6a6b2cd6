//! Limits the memory that requests and responses take, on all ports together.
//!
//! A request waits for its reservation before it is read, so its sender sees the wait as a full
//! flow-control window.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use runnel_env::Env;
use runnel_error::{Error, Result, blocking, error, holding};
use runnel_model::limits;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// Up to this size no reservation is needed, so commits and heartbeats never wait behind rows.
pub const UNMETERED_BYTES: usize = 16 << 10;
/// Past this size, only one request or response is in memory at a time.
pub const LARGE_BYTES: usize = 8 << 20;
const POOL_BYTES: usize = 32 << 20;
const RESERVE_TIMEOUT: Duration = Duration::from_mins(1);

/// What memory is reserved for. Each purpose has its own pool, because a request holds one
/// reservation while it waits for the next, and a single pool could deadlock.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// A request as it was sent.
    Request,
    /// A request's rows, once they are decompressed and parsed.
    Unpacked,
    /// A response.
    Reply,
}

/// The memory pools of a process.
pub struct MemoryPools {
    pub(crate) env: Env,
    pools: [Arc<Semaphore>; 3],
    /// The one permit for anything over [`LARGE_BYTES`].
    large: Arc<Semaphore>,
}

/// Memory that is reserved until this is dropped. The default reserves nothing.
#[derive(Default)]
pub struct Reservation {
    permit: Option<OwnedSemaphorePermit>,
    /// Whether this is the one permit for a large request. It covers all else that the request
    /// needs.
    is_large: bool,
}

impl MemoryPools {
    pub(crate) fn new(env: Env) -> Self {
        let pools = [(); 3].map(|()| Semaphore::new(POOL_BYTES).into());
        Self { env, pools, large: Semaphore::new(1).into() }
    }

    /// Waits until `bytes` are free, and fails if that takes too long. `held` is the reservation
    /// that the same request has already.
    pub async fn reserve(
        &self,
        purpose: Purpose,
        bytes: usize,
        held: &Reservation,
    ) -> Result<Reservation> {
        let is_large = bytes > LARGE_BYTES;
        let (source, count) = match is_large {
            _ if bytes <= UNMETERED_BYTES || held.is_large => return Ok(Reservation::default()),
            true => (&self.large, 1),
            false => (&self.pools[purpose as usize], bytes as u32),
        };
        let permit = timeout(RESERVE_TIMEOUT, source.clone().acquire_many_owned(count)).await;
        Ok(Reservation {
            permit: Some(permit.ok().and_then(Result::ok).ok_or_else(busy)?),
            is_large,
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
        let smaller = smaller.filter(|_| likely_bytes <= LARGE_BYTES && !held.is_large);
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

impl Reservation {
    /// Holds the reservation until `work` ends, whether or not the result is polled.
    pub fn keep_until<T: Send + 'static>(
        self,
        work: BoxFuture<'static, Result<T>>,
    ) -> BoxFuture<'static, Result<T>> {
        match self.permit {
            Some(permit) => holding(permit, work),
            None => work,
        }
    }
}

pub(crate) fn busy() -> Error {
    error!(Unavailable, "the node has no memory to spare for more requests just now; try again")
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
    async fn a_full_pool_holds_up_only_its_own_use_and_nothing_small() {
        let memory = MemoryPools::new(Env::system());
        let none = Reservation::default();
        let mut reservations = Vec::new();
        for _ in 0..POOL_BYTES / LARGE_BYTES {
            reservations.push(memory.reserve(Purpose::Request, LARGE_BYTES, &none).await.unwrap());
        }
        assert!(memory.reserve(Purpose::Request, UNMETERED_BYTES + 1, &none).await.is_err());
        assert!(memory.reserve(Purpose::Request, UNMETERED_BYTES, &none).await.is_ok());
        assert!(memory.reserve(Purpose::Unpacked, LARGE_BYTES, &none).await.is_ok());
        reservations.pop();
        assert!(memory.reserve(Purpose::Request, LARGE_BYTES, &none).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn large_requests_take_turns_and_do_not_wait_for_themselves() {
        let memory = MemoryPools::new(Env::system());
        let none = Reservation::default();
        let large = memory.reserve(Purpose::Request, LARGE_BYTES + 1, &none).await.unwrap();
        assert!(memory.reserve(Purpose::Unpacked, LARGE_BYTES + 1, &none).await.is_err());
        assert!(memory.reserve(Purpose::Unpacked, LARGE_BYTES + 1, &large).await.is_ok());
    }
}
