//! Passes an application's batches straight to the cluster, for a forwarder whose folder may vanish.
//!
//! They keep the application's writer and sequence, so the cluster itself recognises a retry.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use runnel_env::Env;
use runnel_error::{Error, Reason, Result, error};
use runnel_proto::WriteRequest;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use crate::upstream::Upstream;

/// How long a batch is retried. It hides a failover from the clients that do not retry.
pub(crate) const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Sends the batches of one of an application's calls, in order.
pub(crate) struct DirectWriter(mpsc::UnboundedSender<InFlight>);

struct InFlight {
    request: WriteRequest,
    outcome: oneshot::Sender<Result<()>>,
}

struct SendTask {
    env: Env,
    upstream: Arc<dyn Upstream>,
    /// The forwarder's write budget bounds this channel.
    incoming: mpsc::UnboundedReceiver<InFlight>,
    in_flight: VecDeque<InFlight>,
    failing_since: Option<Instant>,
}

impl DirectWriter {
    pub(crate) fn new(env: Env, upstream: Arc<dyn Upstream>) -> Self {
        let (queue, incoming) = mpsc::unbounded_channel();
        tokio::spawn(
            SendTask { env, upstream, incoming, in_flight: VecDeque::new(), failing_since: None }
                .run(),
        );
        Self(queue)
    }

    /// Queues a batch. The future ends once the cluster has stored it.
    pub(crate) fn send(&self, request: WriteRequest) -> BoxFuture<'static, Result<()>> {
        let (outcome, received) = oneshot::channel();
        // If the task has ended, this drops the sender, which the receiver reports.
        let _ = self.0.send(InFlight { request, outcome });
        received
            .map(|outcome| {
                outcome.map_err(|_| error!(Unavailable, "an earlier batch was not stored"))?
            })
            .boxed()
    }
}

impl SendTask {
    async fn run(mut self) {
        loop {
            if self.in_flight.is_empty() {
                let Some(batch) = self.incoming.recv().await else { return };
                self.in_flight.push_back(batch);
                self.failing_since = None;
            }
            let began = self.env.now();
            let Err(status) = self.call().await else { return };
            let failure = self.upstream.failure(began, &status);
            if let Some(failure) = self.final_form_of(failure) {
                return self
                    .in_flight
                    .drain(..)
                    .for_each(|batch| drop(batch.outcome.send(Err(failure.clone()))));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// What the application is told of a failure. `None` if the batches are to be sent again.
    fn final_form_of(&mut self, failure: Error) -> Option<Error> {
        let since = *self.failing_since.get_or_insert_with(|| self.env.now());
        match failure.reason {
            Reason::Unavailable if self.env.elapsed(since) < RETRY_TIMEOUT => None,
            // The forwarder's password may be in rotation, and the caller's own is not at fault.
            Reason::Unavailable | Reason::Unauthenticated => {
                Some(error!(Unavailable, "the cluster has not taken the rows: {failure}"))
            }
            _ => Some(failure),
        }
    }

    /// Runs one `Write` call. It returns `Ok` only once the application's call has ended.
    async fn call(&mut self) -> Result<(), Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        // If the call has ended, its responses say why.
        let send = |batch: &InFlight| drop(requests.send(batch.request.clone()));
        self.in_flight.iter().for_each(send);
        let mut responses = self.upstream.write(UnboundedReceiverStream::new(outgoing)).await?;
        let mut is_open = true;
        while is_open || !self.in_flight.is_empty() {
            tokio::select! {
                batch = self.incoming.recv(), if is_open => {
                    is_open = batch.is_some();
                    self.in_flight.extend(batch.inspect(send));
                }
                response = responses.next() => {
                    let sequence = response.transpose()?.map(|response| response.sequence);
                    let stored = self.in_flight.pop_front_if(|batch| Some(batch.request.sequence) == sequence);
                    let stored = stored.ok_or_else(|| Status::unavailable("the node ended the call"))?;
                    let _ = stored.outcome.send(Ok(()));
                    self.failing_since = None;
                }
            }
        }
        // Dropping the call would reset it, and a server drops a connection that resets too many.
        drop(requests);
        responses.next().await;
        Ok(())
    }
}
