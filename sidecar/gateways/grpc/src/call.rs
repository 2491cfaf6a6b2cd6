//! What the calls of all services have in common.

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_listener::{Reservation, ResponseMemory, keep_until};
use runnel_write::{Destination, Session, Submitted, Write};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};
use uuid::Uuid;

/// Up to this many writes that are ready together get one arrival time, so that one check of the
/// catalog serves them all.
const WRITES_PER_ARRIVAL: usize = 32;
/// The writes of one call that may be in flight. The node's write budget bounds their bytes.
const PIPELINED_WRITES: usize = 256;

pub(crate) type CallResult<T> = Result<Response<T>, Status>;
pub(crate) type ResponseStream<T> = BoxStream<'static, Result<T, Status>>;

/// A call's writes, each with its reservation and the response to send once it is durable.
pub(crate) type Writes<T> = ResponseStream<(Write, Reservation, T)>;

/// The response to one write.
pub(crate) trait Acknowledgement: Send + 'static {
    /// Tells the writer that this many of the write's rows went to `_rejected`.
    fn note_set_aside(&mut self, rows: usize);
}

/// Stores `writes` in order, and yields each one's response once it is durable. A failure comes
/// after the responses to all earlier writes, and no later write is submitted.
pub(crate) fn acknowledge<T: Acknowledgement>(
    destination: &impl Destination,
    caller: Caller,
    writes: Writes<T>,
) -> ResponseStream<T> {
    let mut session = destination.session(caller);
    let env = destination.env().clone();
    let mut writes = writes.ready_chunks(WRITES_PER_ARRIVAL).flat_map(move |together| {
        let arrived = env.now();
        stream::iter(together).map(move |write| (write, arrived))
    });
    let (queue, submitted) = mpsc::channel(PIPELINED_WRITES);
    tokio::spawn(async move {
        while let Some((next, arrived)) = writes.next().await {
            let submit = async {
                let (write, reservation, mut response) = next?;
                let Submitted { set_aside_rows, durable } = session.submit(write, arrived).await?;
                response.note_set_aside(set_aside_rows);
                Ok((keep_until(reservation, durable), response))
            };
            let outcome: Result<_, Status> = submit.await;
            let is_refused = outcome.is_err();
            if queue.send(outcome).await.is_err() || is_refused {
                break;
            }
        }
    });
    ReceiverStream::new(submitted)
        .and_then(async |(durable, response)| Ok(durable.await.map(|()| response)?))
        .boxed()
}

/// Splits a request into the caller that the guard has found, and the message.
pub(crate) fn into_caller_and_message<T>(request: Request<T>) -> Result<(Caller, T)> {
    let (_, mut extensions, message) = request.into_parts();
    let caller = extensions.remove().ok_or_else(|| error!(Internal, "the call has no caller"))?;
    Ok((caller, message))
}

/// A response that keeps `memory` reserved until it has been sent.
pub(crate) fn response_in<T>(memory: Reservation, message: T) -> Response<T> {
    let mut response = Response::new(message);
    response.extensions_mut().insert(ResponseMemory::from(memory));
    response
}

/// Parses an id, which an error calls `what`.
pub(crate) fn uuid(what: &str, bytes: &[u8]) -> Result<Uuid> {
    Uuid::from_slice(bytes).map_err(|_| error!(Invalid, "{what} must be 16 bytes"))
}
