//! Requests and answers, each after its length.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures::{Stream, stream};
use kafka_protocol::protocol::Encodable;
use runnel_kafka::request::{Oversized, Request};
use runnel_model::limits;
use tokio::{
    io::{self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    time::timeout,
};

use crate::{
    error::{Result, error},
    protocol::{
        link::{Link, STALL, STALL_BYTES, broken},
        room::{FREE_BYTES, Share, too_large},
    },
};

pub(super) enum Frame {
    Whole(Bytes, Share),
    /// A produce request that is over the limit, and has been passed over.
    Oversized(Oversized),
}

pub(super) fn read(
    input: impl AsyncRead + Unpin,
    link: Arc<Link>,
) -> impl Stream<Item = Result<Frame>> {
    stream::try_unfold((BufReader::new(input), link), async |(mut input, link)| {
        if input.fill_buf().await.map_err(broken)?.is_empty() {
            return Ok(None);
        }
        let length = input.read_u32().await.map_err(broken)? as usize;
        if length > FREE_BYTES && link.login.lock().is_none() {
            return Err(error!(Unauthenticated, "a request of {length} bytes came before a login"));
        }
        let frame = if length > limits::REQUEST_BYTES {
            let start = Oversized::open(&link.receive(&mut input, FREE_BYTES).await?.0)
                .ok_or_else(too_large)?;
            io::copy(&mut (&mut input).take((length - FREE_BYTES) as u64), &mut io::sink())
                .await
                .map_err(broken)?;
            Frame::Oversized(start)
        } else {
            let (frame, share) = link.receive(&mut input, length).await?;
            Frame::Whole(frame, share)
        };
        Ok(Some((frame, (input, link))))
    })
}

/// The default is silence, which a producer may have asked for.
#[derive(Default)]
pub(super) struct Answer {
    frame: Vec<u8>,
    _share: Share,
}

impl Answer {
    pub(super) fn to(request: &Request, message: &impl Encodable) -> Result<Self> {
        Self::new(request.correlation, request.version, message)
    }

    pub(super) fn new(correlation: i32, version: i16, message: &impl Encodable) -> Result<Self> {
        let failed = |cause| error!(Internal, "cannot encode an answer: {cause}");
        let length = size_of_val(&correlation) + message.compute_size(version).map_err(failed)?;
        let mut frame = Vec::with_capacity(size_of::<u32>() + length);
        frame.put_u32(length as u32);
        frame.put_i32(correlation);
        message.encode(&mut frame, version).map_err(failed)?;
        Ok(Self { frame, _share: Share::default() })
    }

    /// A frame with nothing in it.
    pub(super) fn empty() -> Self {
        Self { frame: vec![0; size_of::<u32>()], _share: Share::default() }
    }

    pub(super) fn keeping(self, share: Share) -> Self {
        Self { _share: share, ..self }
    }

    pub(super) async fn send(self, output: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        for part in self.frame.chunks(STALL_BYTES) {
            let write = async { output.write_all(part).await.and(output.flush().await) };
            timeout(STALL, write)
                .await
                .map_err(|_| error!(Unavailable, "the client has stopped reading"))?
                .map_err(broken)?;
        }
        Ok(())
    }
}
