//! Lets a `DoPut` call go on although its client reads no replies, as most Flight clients do not.
//!
//! Unread replies fill the call's flow-control window, and would then hold up its writes. So those
//! that cannot be sent yet are counted, which takes no memory while they are alike.

use std::{iter, mem, sync::Arc};

use arrow_flight::PutResult;
use futures::{StreamExt, stream};
use runnel_listener::{ConnectionState, STALL_TIMEOUT};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::call::ResponseStream;

/// The memory that one call's unsent replies may take.
const MAX_UNSENT_BYTES: usize = 1 << 20;

type Reply = Result<PutResult, Status>;
/// Replies in order, each with how often it is repeated.
type Runs = Vec<(Reply, usize)>;

/// Polls `replies` whether or not the result is polled.
pub(crate) fn never_waiting(
    replies: ResponseStream<PutResult>,
    connection: Arc<ConnectionState>,
) -> ResponseStream<PutResult> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        // Nothing else can tell a client that reads nothing, and it would wait for ever.
        if let Err(cause) = relay(replies, sender).await {
            connection.evict(&cause);
        }
    });
    let repeat = |runs: Runs| {
        stream::iter(runs.into_iter().flat_map(|(reply, count)| iter::repeat_n(reply, count)))
    };
    ReceiverStream::new(receiver).flat_map(repeat).boxed()
}

/// Fails if the call cannot go on before its client reads, and the client does not.
async fn relay(
    mut replies: ResponseStream<PutResult>,
    sender: mpsc::Sender<Runs>,
) -> Result<(), String> {
    let mut unsent = Runs::new();
    let mut unsent_bytes = 0;
    loop {
        let reply = tokio::select! {
            biased;
            Ok(slot) = sender.reserve(), if !unsent.is_empty() => {
                slot.send(mem::take(&mut unsent));
                unsent_bytes = 0;
                continue;
            }
            () = sender.closed() => return Ok(()),
            reply = replies.next() => reply,
        };
        match (reply, unsent.last_mut()) {
            (Some(Ok(reply)), Some((Ok(last), count))) if reply == *last => *count += 1,
            (Some(Ok(reply)), _) => {
                unsent_bytes += size_of::<(Reply, usize)>() + reply.app_metadata.len();
                unsent.push((Ok(reply), 1));
            }
            (Some(Err(failure)), _) => {
                let cause =
                    format!("it reads no replies, and its write has failed: {}", failure.message());
                unsent.push((Err(failure), 1));
                let deliver = async {
                    let _ = sender.send(unsent).await;
                    sender.closed().await;
                };
                return timeout(STALL_TIMEOUT, deliver).await.map_err(|_| cause);
            }
            (None, _) => return sender.send(unsent).await.or(Ok(())),
        }
        if unsent_bytes > MAX_UNSENT_BYTES {
            let sent = timeout(STALL_TIMEOUT, sender.send(mem::take(&mut unsent))).await;
            sent.map(drop)
                .map_err(|_| "it sends metadata with its batches, and reads none of the echoes")?;
            unsent_bytes = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn replies_are_taken_without_a_reader_and_none_is_lost() {
        let (sender, mut receiver) = mpsc::channel(1);
        let (all_taken, is_taken) = tokio::sync::oneshot::channel();
        let end = stream::once(async { all_taken.send(()).unwrap() }).filter_map(async |()| None);
        let replies = stream::repeat(Ok(PutResult::default())).take(100_000).chain(end);
        tokio::spawn(relay(replies.boxed(), sender));
        is_taken.await.unwrap();
        let mut count = 0;
        while let Some(runs) = receiver.recv().await {
            count += runs.iter().map(|(_, count)| count).sum::<usize>();
        }
        assert_eq!(count, 100_000);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_that_nobody_reads_ends_the_call() {
        let (sender, _receiver) = mpsc::channel(1);
        let replies =
            stream::iter([Ok(PutResult::default()), Err(Status::invalid_argument("bad"))]);
        assert!(relay(replies.boxed(), sender).await.unwrap_err().ends_with("bad"));
    }
}
