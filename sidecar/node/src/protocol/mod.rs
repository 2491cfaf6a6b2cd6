//! The listeners, and a thin adapter for each protocol.
//!
//! A stream of replies is not polled while its client is not reading. Work that takes a lock or a
//! share of a budget therefore runs on a task of its own, never inside such a stream.

mod capacity;
mod cluster;
mod connection;
mod consumers;
mod flight;
mod forwarder;
mod guard;
mod http;
mod kafka;
mod link;
mod messages;
mod resources;
mod room;
mod server;
mod streams;

use std::time::Instant;

pub use forwarder::{ForwarderListeners, serve_forwarder};
use futures::{
    Stream, StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
pub use kafka::Broker;
pub(crate) use kafka::ReadBroker;
use room::Share;
pub use server::{Listeners, serve};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};
use uuid::Uuid;

use crate::{
    Node,
    access::Caller,
    error::{Result, error},
    write::{Destination, Session, Write},
};

/// Writes that have arrived together share one look at the catalog.
const WRITES_PER_ARRIVAL: usize = 32;
/// The unanswered writes of one call. Their bytes are bounded by the node's write budget.
const PIPELINED_WRITES: usize = 256;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// A write, the room that it takes, and what to answer once it is durable.
type Writes<T> = Replies<(Write, Share, T)>;

/// Stores `writes` in order, and gives each one's tag once it is durable. A failure comes after
/// the tags of all the writes before it, and no write after it is submitted.
fn acknowledge<T: Send + 'static>(mut session: impl Session, writes: Writes<T>) -> Replies<T> {
    let mut writes = writes.ready_chunks(WRITES_PER_ARRIVAL).flat_map(|together| {
        let arrived = Instant::now();
        stream::iter(together).map(move |write| (write, arrived))
    });
    let (queue, submitted) = mpsc::channel(PIPELINED_WRITES);
    tokio::spawn(async move {
        while let Some((next, arrived)) = writes.next().await {
            let submit = async {
                let (write, share, tag) = next?;
                Ok((share.keep_until(session.submit(write, arrived).await?), tag))
            };
            let outcome: Result<_, Status> = submit.await;
            let is_refused = outcome.is_err();
            if queue.send(outcome).await.is_err() || is_refused {
                break;
            }
        }
    });
    ReceiverStream::new(submitted)
        .and_then(async |(durable, tag)| Ok(durable.await.map(|()| tag)?))
        .boxed()
}

impl Node {
    fn acknowledge<T: Send + 'static>(&self, caller: Caller, writes: Writes<T>) -> Replies<T> {
        acknowledge(self.session(caller), self.until_stopping(writes))
    }

    /// Ends a long answer once its caller has lost SYSTEM.
    fn while_system<T: Send + 'static>(
        &self,
        caller: Caller,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Replies<T> {
        let node = self.clone();
        self.until_stopping(items.map(move |item| {
            node.recent_rights(&caller)?.require_system()?;
            item
        }))
    }

    /// Ends a stream that could go on for ever, with an error that tells its client to come back.
    fn until_stopping<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Replies<T> {
        let stopping = self.stopping.clone();
        let cut_short = stream::once(async move {
            match stopping.is_cancelled() {
                true => Err(error!(Unavailable, "the node is stopping").into()),
                false => Ok(None),
            }
        });
        let items = items.take_until(self.stopping.clone().cancelled_owned());
        items.chain(cut_short.try_filter_map(future::ok)).boxed()
    }
}

/// A request's message, and whom the guard has found it to be from.
fn opened<T>(request: Request<T>) -> Result<(Caller, T)> {
    let (_, mut extensions, message) = request.into_parts();
    let caller = extensions.remove().ok_or_else(|| error!(Internal, "the call has no caller"))?;
    Ok((caller, message))
}

fn uuid(what: &str, bytes: &[u8]) -> Result<Uuid> {
    Uuid::from_slice(bytes).map_err(|_| error!(Invalid, "{what} must be 16 bytes"))
}
