//! Reads requests and writes responses, each of which is preceded by its length.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures::{Stream, stream};
use kafka_protocol::protocol::{Encodable, StrBytes};
use runnel_error::{Result, error};
use runnel_kafka::request::{Oversized, Request};
use runnel_listener::{
    ConnectionState, Reservation, STALL_BYTES, STALL_TIMEOUT, UNMETERED_BYTES, broken, too_large,
};
use runnel_model::limits;
use tokio::{
    io::{self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    time::timeout,
};

/// What a client has sent.
pub(crate) enum Frame {
    Whole(Bytes, Reservation),
    /// The start of a produce request that is over the limit. The rest has been discarded.
    Oversized(Oversized),
}

/// Reads frames, each once its memory is reserved. Before a login, only small ones are allowed.
pub(crate) fn read(
    input: impl AsyncRead + Unpin,
    connection: Arc<ConnectionState>,
) -> impl Stream<Item = Result<Frame>> {
    stream::try_unfold((BufReader::new(input), connection), async |(mut input, connection)| {
        if input.fill_buf().await.map_err(broken)?.is_empty() {
            return Ok(None);
        }
        let length = input.read_u32().await.map_err(broken)? as usize;
        if length > UNMETERED_BYTES && !connection.is_logged_in() {
            return Err(error!(Unauthenticated, "a request of {length} bytes came before a login"));
        }
        let frame = if length > limits::REQUEST_BYTES {
            let start = Oversized::open(&connection.receive(&mut input, UNMETERED_BYTES).await?.0)
                .ok_or_else(too_large)?;
            io::copy(&mut (&mut input).take((length - UNMETERED_BYTES) as u64), &mut io::sink())
                .await
                .map_err(broken)?;
            Frame::Oversized(start)
        } else {
            let (frame, reservation) = connection.receive(&mut input, length).await?;
            Frame::Whole(frame, reservation)
        };
        Ok(Some((frame, (input, connection))))
    })
}

/// An encoded response. The default sends nothing, as a producer with `acks=0` expects.
#[derive(Default)]
pub(crate) struct Response {
    frame: Vec<u8>,
    _reservation: Reservation,
}

impl Response {
    pub(crate) fn to(request: &Request, message: &impl Encodable) -> Result<Self> {
        Self::new(request.correlation, request.version, message)
    }

    pub(crate) fn new(correlation: i32, version: i16, message: &impl Encodable) -> Result<Self> {
        let failed = |cause| error!(Internal, "cannot encode a response: {cause}");
        let length = size_of_val(&correlation) + message.compute_size(version).map_err(failed)?;
        let mut frame = Vec::with_capacity(size_of::<u32>() + length);
        frame.put_u32(length as u32);
        frame.put_i32(correlation);
        message.encode(&mut frame, version).map_err(failed)?;
        Ok(Self { frame, _reservation: Reservation::default() })
    }

    /// A frame with nothing in it.
    pub(crate) fn empty() -> Self {
        Self { frame: vec![0; size_of::<u32>()], _reservation: Reservation::default() }
    }

    /// Holds a reservation until the response has been sent.
    pub(crate) fn with_reservation(self, reservation: Reservation) -> Self {
        Self { _reservation: reservation, ..self }
    }

    /// Fails if the client stalls.
    pub(crate) async fn send(self, output: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        for part in self.frame.chunks(STALL_BYTES) {
            let write = async { output.write_all(part).await.and(output.flush().await) };
            timeout(STALL_TIMEOUT, write)
                .await
                .map_err(|_| error!(Unavailable, "the client has stopped reading"))?
                .map_err(broken)?;
        }
        Ok(())
    }
}

/// A string, as Kafka's messages hold it.
pub(crate) fn text(value: impl Into<String>) -> StrBytes {
    StrBytes::from_string(value.into())
}
