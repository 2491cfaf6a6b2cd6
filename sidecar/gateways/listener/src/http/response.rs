//! Keeps a response's memory reserved until it has been sent, and takes it back from a client that
//! has stopped reading.

use std::{sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http_body_util::BodyExt;
use runnel_env::Reservation;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::state::ConnectionState;

/// While others wait for memory, a client gets this long for a part of its response, and longer by
/// the time that the part takes at [`MIN_BYTES_PER_SECOND`].
const MIN_PATIENCE: Duration = Duration::from_secs(2);
const MIN_BYTES_PER_SECOND: f64 = 1e6;
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);

/// An extension of a response: the memory that was reserved for it.
#[derive(Clone)]
pub struct ResponseMemory(Arc<Reservation>);

impl From<Reservation> for ResponseMemory {
    fn from(reservation: Reservation) -> Self {
        Self(reservation.into())
    }
}

/// A part of a response. The server drops it once it is written to the socket.
struct Unsent {
    bytes: Bytes,
    _memory: ResponseMemory,
    _eviction: AbortOnDropHandle<()>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl ConnectionState {
    /// Ties the response's [`ResponseMemory`], if it has any, to its body.
    pub fn metered(self: Arc<Self>, mut response: Response) -> Response {
        let memory = response.extensions_mut().remove::<ResponseMemory>();
        let Some(memory) = memory.filter(|memory| memory.0.purpose().is_some()) else {
            return response;
        };
        let watch = move |bytes: Bytes| {
            let eviction = tokio::spawn(self.clone().evict_if_in_the_way(bytes.len()));
            Bytes::from_owner(Unsent {
                bytes,
                _memory: memory.clone(),
                _eviction: AbortOnDropHandle::new(eviction),
            })
        };
        response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&watch))))
    }

    async fn evict_if_in_the_way(self: Arc<Self>, bytes: usize) {
        sleep(MIN_PATIENCE + Duration::from_secs_f64(bytes as f64 / MIN_BYTES_PER_SECOND)).await;
        while !self.memory().env.memory().is_contended() {
            sleep(RECHECK_INTERVAL).await;
        }
        self.evict("it is not reading its response, and others need the memory");
    }
}
