//! Reads and writes messages.

use std::{collections::VecDeque, future, sync::Arc};

use bytes::{Buf, BufMut, BytesMut};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use pgwire::messages::{
    DecodeContext, PgWireBackendMessage as Reply, PgWireFrontendMessage as Request, ProtocolVersion,
};
use runnel_error::{Result, error};
use runnel_listener::{
    Connection, ConnectionState, Reservation, STALL_BYTES, STALL_TIMEOUT, UNMETERED_BYTES, broken,
};
use runnel_model::limits;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf},
    time::timeout,
};

/// The most messages that are read while an earlier one is being served.
const READ_AHEAD: usize = 8;

pub(crate) fn split(socket: Connection) -> (Input, Output) {
    let connection = socket.state.clone();
    let (input, output) = tokio::io::split(socket);
    let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
    context.awaiting_frontend_ssl = false;
    let reader = Reader { socket: BufReader::new(input), connection, context };
    let requests = stream::try_unfold(reader, async |mut reader| {
        Ok(reader.read().await?.map(|request| (request, reader)))
    });
    (
        Input { requests: requests.fuse().boxed(), ahead: VecDeque::new() },
        Output { socket: output, pending: BytesMut::new() },
    )
}

pub(crate) struct Input {
    requests: BoxStream<'static, Result<(Request, Reservation)>>,
    ahead: VecDeque<Result<(Request, Reservation)>>,
}

impl Input {
    /// `None` once the client has left. Cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Option<Request>> {
        let next = match self.ahead.pop_front() {
            Some(next) => Some(next),
            None => self.requests.next().await,
        };
        Ok(next
            .transpose()?
            .map(|(request, _)| request)
            .filter(|request| !matches!(request, Request::Terminate(_))))
    }

    /// Ends if the client leaves. That shows only once all that it has sent is read. Cancel-safe.
    pub(crate) async fn closed(&mut self) {
        while self.ahead.len() < READ_AHEAD {
            match self.requests.next().await {
                Some(Ok(request)) => self.ahead.push_back(Ok(request)),
                Some(Err(error)) => return self.ahead.push_back(Err(error)),
                None => return,
            }
        }
        future::pending().await
    }
}

struct Reader {
    socket: BufReader<ReadHalf<Connection>>,
    connection: Arc<ConnectionState>,
    context: DecodeContext,
}

impl Reader {
    async fn read(&mut self) -> Result<Option<(Request, Reservation)>> {
        if self.socket.fill_buf().await.map_err(broken)?.is_empty() {
            return Ok(None);
        }
        let mut frame = BytesMut::new();
        // Only the first message has no type.
        if !self.context.awaiting_frontend_startup {
            frame.put_u8(self.socket.read_u8().await.map_err(broken)?);
        }
        let length = self.socket.read_u32().await.map_err(broken)?;
        frame.put_u32(length);
        let limit =
            if self.connection.is_logged_in() { limits::STATEMENT_BYTES } else { UNMETERED_BYTES };
        let body_bytes =
            (length as usize).checked_sub(size_of_val(&length)).filter(|bytes| *bytes <= limit);
        let body_bytes = body_bytes.ok_or_else(|| {
            error!(Invalid, "a message is over the limit of {}", limits::size(limit))
        })?;
        let (body, reservation) = self.connection.receive(&mut self.socket, body_bytes).await?;
        frame.put(body);
        let request = Request::decode(&mut frame, &self.context)
            .map_err(|cause| error!(Invalid, "a message cannot be read: {cause}"))?;
        self.context.awaiting_frontend_startup = false;
        Ok(Some((request.ok_or_else(|| error!(Invalid, "a message is cut short"))?, reservation)))
    }
}

pub(crate) struct Output {
    socket: WriteHalf<Connection>,
    pending: BytesMut,
}

impl Output {
    /// The message is sent by the next flush.
    pub(crate) fn push(&mut self, reply: Reply) -> Result<()> {
        reply
            .encode(&mut self.pending)
            .map_err(|cause| error!(Internal, "cannot encode a message: {cause}"))
    }

    pub(crate) async fn flush_if_full(&mut self) -> Result<()> {
        if self.pending.len() < STALL_BYTES { Ok(()) } else { self.flush().await }
    }

    /// Fails if the client stalls. Cancel-safe.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        while !self.pending.is_empty() {
            let mut due_bytes = self.pending.len().min(STALL_BYTES);
            let write = async {
                while due_bytes > 0 {
                    let written = self.socket.write(&self.pending[..due_bytes]).await?;
                    self.pending.advance(written);
                    due_bytes -= written;
                }
                self.socket.flush().await
            };
            timeout(STALL_TIMEOUT, write)
                .await
                .map_err(|_| error!(Unavailable, "the client has stopped reading"))?
                .map_err(broken)?;
        }
        // An idle connection should not keep the room that its largest result took.
        self.pending = BytesMut::new();
        Ok(())
    }
}
