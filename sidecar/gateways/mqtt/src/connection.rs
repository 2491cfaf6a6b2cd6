//! Serves a client that has logged in: reads its packets, and answers them in order.

use std::{
    num::NonZeroU16,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::BytesMut;
use futures::{FutureExt, channel::oneshot};
use rmqtt_codec::types::{Publish, QoS};
use runnel_auth::Authenticator;
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_listener::{ConnectionState, Purpose, Reservation, STALL_TIMEOUT, broken, stalled};
use runnel_model::MqttTarget;
use runnel_text::read::Message;
use runnel_write::{BatchId, Destination, writer_of_request};
use tokio::{
    io::{AsyncBufRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc::{self, Receiver, Sender},
    time::timeout,
};

use crate::{
    batcher::Batcher,
    publication::{NO_ROUTE, Publication, Stored, abandoned, is_final},
    sessions::{ClientId, Outcome, Session},
    wire::{self, Codec, MAX_IN_FLIGHT, Reply, Request},
};

/// What a waiting message takes besides its topic and its payload.
const MESSAGE_OVERHEAD_BYTES: usize = 512;

pub(crate) struct Client<D> {
    pub(crate) destination: D,
    pub(crate) batcher: Batcher,
    pub(crate) authenticator: Authenticator,
    pub(crate) connection: Arc<ConnectionState>,
    pub(crate) caller: Caller,
    pub(crate) id: ClientId,
    pub(crate) session: Session,
    /// See [`Publication::has_failed`].
    pub(crate) has_failed: Arc<AtomicBool>,
    /// When its last packet had been dealt with.
    pub(crate) heard_nanos: AtomicI64,
}

/// A reply that is owed.
enum Pending {
    Ready(Box<Reply>),
    /// A message of QoS 0 has no id, and is answered only if it fails.
    Storing(Option<NonZeroU16>, QoS, Outcome),
}

impl<D: Destination> Client<D> {
    /// Returns whether the client has said goodbye, so that its will is void.
    pub(crate) async fn serve(
        &self,
        input: &mut (impl AsyncBufRead + Unpin),
        output: &mut (impl AsyncWrite + Unpin),
        codec: &mut Codec,
        keep_alive: Option<Duration>,
    ) -> Result<bool> {
        let (owed, pending) = mpsc::channel(MAX_IN_FLIGHT.into());
        let mut reading = pin!(self.read(input, codec.duplicate(), keep_alive, owed));
        let mut answering = pin!(answer(output, codec, pending));
        tokio::select! {
            // Whatever has ended the reading, the messages before it get their answers.
            ended = &mut reading => match answering.await {
                Err(cause) if !matches!(ended, Ok(true)) => Err(cause),
                _ => ended,
            },
            Err(cause) = &mut answering => Err(cause),
            () = self.session.ended.cancelled() => Err(error!(InUse, "another connection has the same client id")),
        }
    }

    async fn read(
        &self,
        input: &mut (impl AsyncBufRead + Unpin),
        mut codec: Codec,
        keep_alive: Option<Duration>,
        owed: Sender<Pending>,
    ) -> Result<bool> {
        let patience = keep_alive.map_or(Duration::MAX, |interval| interval * 3 / 2);
        loop {
            let frame = timeout(patience, wire::read_frame(input, &self.connection)).await;
            let frame = frame
                .map_err(|_| error!(Unavailable, "the client has missed its keep-alive"))??;
            let Some((frame, memory)) = frame else { return Ok(false) };
            let ready = |reply| Pending::Ready(Box::new(reply));
            let pending = match codec.decode(frame)? {
                // An idle connection should not carry this large future.
                Request::Publish(publish) => {
                    Box::pin(self.take(*publish, memory, codec.has_reason_codes())).await?
                }
                Request::Release(id) => {
                    self.session.release(id);
                    ready(Reply::Released(id))
                }
                Request::Subscribe { id, filters } => ready(Reply::NotSubscribed { id, filters }),
                Request::Unsubscribe { id, filters } => ready(Reply::Unsubscribed { id, filters }),
                Request::Ping => {
                    self.authenticator.recent_rights(&self.caller).map(|_| ready(Reply::Pong))?
                }
                Request::Disconnect { keeps_will } => return Ok(!keeps_will),
            };
            self.heard_nanos.store(self.destination.env().unix_nanos(), Relaxed);
            owed.send(pending).await.map_err(|_| abandoned())?;
        }
    }

    async fn take(
        &self,
        publish: Publish,
        memory: Reservation,
        has_reason_codes: bool,
    ) -> Result<Pending> {
        let Publish { dup, qos, topic, packet_id, payload, .. } = publish;
        let now_nanos = self.destination.env().unix_nanos();
        let target = match (self.destination.mqtt_target(&self.caller, &topic).await, packet_id) {
            (Err(cause), Some(id)) if is_final(&cause) && has_reason_codes => {
                return Ok(Pending::Ready(
                    Reply::Published { id, qos, refusal: Some(cause) }.into(),
                ));
            }
            // No later message is read, since the device will send all of them again.
            (target, _) => target?,
        };
        let message = Message { payload, tags: Vec::new(), time_nanos: now_nanos };
        let Some(id) = packet_id.filter(|_| qos == QoS::ExactlyOnce) else {
            return Ok(Pending::Storing(
                packet_id,
                qos,
                self.publish(target, topic.into(), message, None, memory).await?,
            ));
        };
        let (user, client) = &self.id;
        let writer = writer_of_request(&[
            user.as_bytes(),
            client.as_bytes(),
            &id.get().to_be_bytes(),
            topic.as_bytes(),
            &message.payload,
        ]);
        // Only a copy can be a repeat. A first attempt has a sequence above any before it.
        let batch_id = BatchId { writer, sequence: if dup { 1 } else { now_nanos.unsigned_abs() } };
        let outcome = match self.session.earlier(id, writer).filter(|_| dup) {
            Some(outcome) => outcome,
            None => self.publish(target, topic.into(), message, Some(batch_id), memory).await?,
        };
        self.session.hold(id, writer, outcome.clone());
        Ok(Pending::Storing(packet_id, qos, outcome))
    }

    /// Gives a message its tags, and queues it. `memory` is what reading it has reserved, which is nothing if it is small.
    pub(crate) async fn publish(
        &self,
        target: MqttTarget,
        topic: String,
        mut message: Message,
        id: Option<BatchId>,
        mut memory: Reservation,
    ) -> Result<Outcome> {
        if memory.purpose().is_none() {
            let bytes = 2 * topic.len() + message.payload.len() + MESSAGE_OVERHEAD_BYTES;
            memory = self.destination.env().memory().reserve(Purpose::Request, bytes).await?;
        }
        message.tags =
            target.pattern().map(|pattern| pattern.values_in(&topic)).unwrap_or_default();
        let (outcome, stored) = oneshot::channel();
        let publication = Publication {
            topic,
            message,
            id,
            has_failed: self.has_failed.clone(),
            outcome,
            _memory: memory,
        };
        self.batcher.push(&self.destination, (self.caller.clone(), target), publication).await;
        Ok(stored.shared())
    }
}

/// Sends the replies in order, and those that are ready together in one write.
async fn answer(
    output: &mut (impl AsyncWrite + Unpin),
    codec: &mut Codec,
    mut pending: Receiver<Pending>,
) -> Result<()> {
    let mut unsent = BytesMut::new();
    while let Some(next) = pending.recv().await {
        let reply = match next {
            Pending::Ready(reply) => Ok(Some(*reply)),
            Pending::Storing(id, qos, outcome) => {
                if outcome.clone().now_or_never().is_none() {
                    flush(output, &mut unsent).await?;
                }
                acknowledgement(
                    id,
                    qos,
                    outcome.await.unwrap_or_else(|_| Err(abandoned())),
                    codec.has_reason_codes(),
                )
            }
        };
        if let Ok(Some(reply)) = reply {
            codec.encode(reply, &mut unsent)?;
        } else if let Err(cause) = reply {
            return flush(output, &mut unsent).await.and(Err(cause));
        }
        if pending.is_empty() {
            flush(output, &mut unsent).await?;
        }
    }
    flush(output, &mut unsent).await
}

/// An error closes the connection, which is how a client learns to send a message again. In version 3.1.1
/// and for QoS 0, it is also the only way to refuse one.
fn acknowledgement(
    id: Option<NonZeroU16>,
    qos: QoS,
    outcome: Result<Stored>,
    has_reason_codes: bool,
) -> Result<Option<Reply>> {
    let refusal = match outcome {
        Ok(Stored { had_route }) => {
            (!had_route).then(|| error!(NotFound, "{NO_ROUTE}; the message is in _rejected"))
        }
        Err(cause) if is_final(&cause) && has_reason_codes && id.is_some() => Some(cause),
        Err(cause) => return Err(cause),
    };
    Ok(id.map(|id| Reply::Published { id, qos, refusal }))
}

pub(crate) async fn flush(
    output: &mut (impl AsyncWrite + Unpin),
    unsent: &mut BytesMut,
) -> Result<()> {
    if unsent.is_empty() {
        return Ok(());
    }
    let send = async {
        output.write_all_buf(unsent).await?;
        output.flush().await
    };
    timeout(STALL_TIMEOUT, send).await.map_err(|_| stalled())?.map_err(broken)
}
