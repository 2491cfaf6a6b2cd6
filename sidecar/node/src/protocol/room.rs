//! Bounds the memory that callers' bytes take, on all ports together. A request waits for its share
//! before it is read, so the wait reaches its sender as a full window.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use runnel_model::limits;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{
    Error,
    error::{Result, blocking, error, holding},
};

/// So much needs no share, so that commits and heartbeats never wait behind rows.
pub(super) const FREE_BYTES: usize = 16 << 10;
/// Past this, only one thing is in memory at a time.
pub(super) const LARGE_BYTES: usize = 8 << 20;
const POOL_BYTES: usize = 32 << 20;
const PATIENCE: Duration = Duration::from_mins(1);

/// Each has its own pool, since a request holds its share while it waits for the next.
#[derive(Clone, Copy)]
pub(super) enum Use {
    Request,
    Unpacked,
    Reply,
}

pub(super) struct Room {
    pools: [Arc<Semaphore>; 3],
    turn: Arc<Semaphore>,
}

#[derive(Default)]
pub(super) struct Share {
    permit: Option<OwnedSemaphorePermit>,
    /// Whether it is the one turn for what is large, which covers whatever comes of the request too.
    is_turn: bool,
}

impl Default for Room {
    fn default() -> Self {
        Self {
            pools: [(); 3].map(|()| Semaphore::new(POOL_BYTES).into()),
            turn: Semaphore::new(1).into(),
        }
    }
}

impl Room {
    /// `held` is what the same request has already.
    pub(super) async fn take(&self, purpose: Use, bytes: usize, held: &Share) -> Result<Share> {
        let is_turn = bytes > LARGE_BYTES;
        let (source, count) = match is_turn {
            _ if bytes <= FREE_BYTES || held.is_turn => return Ok(Share::default()),
            true => (&self.turn, 1),
            false => (&self.pools[purpose as usize], bytes as u32),
        };
        let permit = timeout(PATIENCE, source.clone().acquire_many_owned(count)).await;
        Ok(Share { permit: Some(permit.ok().and_then(Result::ok).ok_or_else(busy)?), is_turn })
    }

    /// Gives `unpack` ever more room, until it no longer answers that it needs more. None if even the
    /// limit of a request is too little.
    pub(super) async fn unpack<T: Send + 'static>(
        &self,
        likely_bytes: usize,
        held: &Share,
        unpack: impl Fn(usize) -> Result<Option<T>> + Clone + Send + 'static,
    ) -> Result<Option<(T, Share)>> {
        let smaller = [likely_bytes.max(FREE_BYTES), LARGE_BYTES].into_iter();
        let smaller = smaller.filter(|_| likely_bytes <= LARGE_BYTES && !held.is_turn);
        for limit_bytes in smaller.chain([limits::REQUEST_BYTES]) {
            let (share, unpack) =
                (self.take(Use::Unpacked, limit_bytes, held).await?, unpack.clone());
            if let Some(unpacked) = blocking(move || unpack(limit_bytes)).await? {
                return Ok(Some((unpacked, share)));
            }
        }
        Ok(None)
    }
}

impl Share {
    pub(super) fn keep_until<T: Send + 'static>(
        self,
        work: BoxFuture<'static, Result<T>>,
    ) -> BoxFuture<'static, Result<T>> {
        match self.permit {
            Some(permit) => holding(permit, work),
            None => work,
        }
    }
}

pub(super) fn busy() -> Error {
    error!(Unavailable, "the node has no memory to spare for more requests just now; try again")
}

pub(super) fn too_large() -> Error {
    error!(
        Invalid,
        "the request is over the limit of 64 MiB, as sent or unpacked; send smaller batches"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_pool_holds_up_only_its_own_use_and_nothing_small() {
        let (room, none) = (Room::default(), Share::default());
        let mut shares = Vec::new();
        for _ in 0..POOL_BYTES / LARGE_BYTES {
            shares.push(room.take(Use::Request, LARGE_BYTES, &none).await.unwrap());
        }
        assert!(room.take(Use::Request, FREE_BYTES + 1, &none).await.is_err());
        assert!(room.take(Use::Request, FREE_BYTES, &none).await.is_ok());
        assert!(room.take(Use::Unpacked, LARGE_BYTES, &none).await.is_ok());
        shares.pop();
        assert!(room.take(Use::Request, LARGE_BYTES, &none).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn large_requests_take_turns_and_do_not_wait_for_themselves() {
        let (room, none) = (Room::default(), Share::default());
        let turn = room.take(Use::Request, LARGE_BYTES + 1, &none).await.unwrap();
        assert!(room.take(Use::Unpacked, LARGE_BYTES + 1, &none).await.is_err());
        assert!(room.take(Use::Unpacked, LARGE_BYTES + 1, &turn).await.is_ok());
    }
}
