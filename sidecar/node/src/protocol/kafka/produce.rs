//! Producing. Whatever `acks` says, a batch is answered only once it is durable.

use std::{collections::HashMap, time::Instant};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use kafka_protocol::{
    ResponseError,
    messages::{
        InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse,
        produce_response::{PartitionProduceResponse, TopicProduceResponse},
    },
};
use runnel_consensus::Verdict;
use runnel_kafka::{
    Produced, Producer,
    request::{Oversized, Request},
};
use runnel_model::{Incoming, Invalid, PartitionId, Privilege};
use runnel_proto::Reason;
use uuid::Uuid;

use super::{Answer, Call, Topics, refusal, text};
use crate::{
    Error,
    error::{Result, error},
    protocol::room::{Share, too_large},
    region::Turn,
    write::writer_named,
};

pub(super) const NO_TRANSACTIONS: &str = "Runnel has no transactions";

/// Stands in for a producer that is not idempotent, since the node itself repeats a batch when a leader changes.
pub(super) struct Unnamed {
    writer: Uuid,
    sequences: HashMap<PartitionId, i32>,
}

impl Unnamed {
    pub(super) fn new() -> Self {
        Self { writer: Uuid::new_v4(), sequences: HashMap::new() }
    }

    /// A partition forgets a quiet writer. The client knows of no sequence, but a new connection starts afresh.
    fn check(verdict: Verdict) -> Result<Verdict> {
        match verdict {
            Verdict::Placed(_) => Ok(verdict),
            _ => Err(error!(
                Unavailable,
                "the partition has lost track of this connection's batches"
            )),
        }
    }
}

enum Failure {
    Refused(ResponseError, String),
    /// The batch may yet be stored, and those behind it must not overtake it. Ending the connection
    /// makes the client send them all again.
    InDoubt(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.reason {
            Reason::Unavailable => Self::InDoubt(error),
            _ => Self::Refused(refusal::of_partition(error.clone()), error.message),
        }
    }
}

impl From<ResponseError> for Failure {
    fn from(code: ResponseError) -> Self {
        let message = match code {
            ResponseError::InvalidTopicException => {
                "only a `topic` or a `kafka in` can be written to"
            }
            ResponseError::TransactionalIdAuthorizationFailed => NO_TRANSACTIONS,
            _ => "",
        };
        Self::Refused(code, message.into())
    }
}

fn refused_as(code: ResponseError) -> impl Fn(Invalid) -> Failure {
    move |Invalid(message)| Failure::Refused(code, message)
}

impl Call<'_> {
    /// Queues the request's batches. The future that it returns ends once they are durable.
    pub(super) async fn produce(
        self,
        request: Request,
        share: Share,
        unnamed: &mut Unnamed,
    ) -> Result<BoxFuture<'static, Result<Answer>>> {
        let ProduceRequest { transactional_id, acks, topic_data, .. } = request.message()?;
        let (correlation, version, arrived) =
            (request.correlation, request.version, Instant::now());
        let (topics, mut queued) = (self.topics().await?, Vec::new());
        let is_welcome = self.node.check_room_since(arrived).await;
        for topic in topic_data {
            let mut partitions = Vec::new();
            for data in topic.partition_data {
                let outcome = match &is_welcome {
                    _ if transactional_id.is_some() => {
                        Err(ResponseError::TransactionalIdAuthorizationFailed.into())
                    }
                    _ if !(-1..=1).contains(&acks) => {
                        Err(ResponseError::InvalidRequiredAcks.into())
                    }
                    Err(full) => Err(full.clone().into()),
                    Ok(()) => {
                        self.queue(
                            &topics,
                            (&topic.name, data.index),
                            data.records.unwrap_or_default(),
                            &share,
                            unnamed,
                        )
                        .await
                    }
                };
                if let Err(Failure::InDoubt(error)) = outcome {
                    return Err(error);
                }
                partitions.push((data.index, outcome));
            }
            // A copy, since the name shares its memory with the whole request.
            queued.push((text(&**topic.name), partitions));
        }

        let answer = async move {
            let mut responses = Vec::new();
            for (name, partitions) in queued {
                let mut response = TopicProduceResponse::default().with_name(name.into());
                for (index, queued) in partitions {
                    let placed = async { offset(queued?.await?) }.await;
                    response.partition_responses.push(partition_response(
                        index,
                        placed,
                        acks != 0,
                    )?);
                }
                responses.push(response);
            }
            match acks {
                0 => Ok(Answer::default()),
                _ => Answer::new(
                    correlation,
                    version,
                    &ProduceResponse::default().with_responses(responses),
                ),
            }
        };
        Ok(share.keep_until(answer.boxed()))
    }

    async fn queue(
        self,
        topics: &Topics,
        (topic, index): (&str, i32),
        records: Bytes,
        held: &Share,
        unnamed: &mut Unnamed,
    ) -> Result<BoxFuture<'static, Result<Verdict>>, Failure> {
        let (inlet, index) = topics.half(topic, index, Privilege::Insert)?;
        let produced =
            Produced::open(&records).map_err(refused_as(ResponseError::InvalidRecord))?;
        if produced.is_transactional() {
            return Err(ResponseError::TransactionalIdAuthorizationFailed.into());
        }
        let (producer, likely_bytes) =
            (produced.producer(), records.len() * if produced.is_compressed() { 8 } else { 1 });
        let unpacked = self
            .link
            .room()
            .unpack(likely_bytes, held, move |limit_bytes| Ok(produced.rows(limit_bytes)?))
            .await?;
        let (rows, share) = unpacked
            .ok_or_else(|| Failure::Refused(ResponseError::MessageTooLarge, too_large().message))?;
        let incoming = Incoming::new(&rows).map_err(refused_as(ResponseError::MessageTooLarge))?;

        // The reading half may have more partitions, each of which has sequences of its own.
        let (stored_index, rows) =
            (index % inlet.layout.partitioning.count, rows.num_rows() as i32);
        let next = unnamed.sequences.entry(PartitionId::new(inlet.id, stored_index)).or_default();
        let turn = match producer {
            Some(Producer { id, epoch, sequence }) => {
                let writer = writer_named(&[
                    self.caller.user.as_bytes(),
                    &id.to_be_bytes(),
                    &index.to_be_bytes(),
                ]);
                Turn { writer, epoch, sequence, rows }
            }
            None => Turn { writer: unnamed.writer, epoch: 0, sequence: *next, rows },
        };
        let verdict =
            self.node.produce(&topics.catalog, inlet, stored_index, turn, incoming).await?;
        if producer.is_some() {
            return Ok(share.keep_until(verdict));
        }
        *next = turn.next_sequence();
        Ok(share.keep_until(verdict.map(|it| it.and_then(Unnamed::check)).boxed()))
    }
}

fn offset(verdict: Verdict) -> Result<u64, Failure> {
    match verdict {
        Verdict::Placed(offset) => Ok(offset),
        Verdict::Unfounded => Err(ResponseError::UnknownProducerId.into()),
        Verdict::Applied | Verdict::Stale => Err(ResponseError::OutOfOrderSequenceNumber.into()),
    }
}

/// A producer that wants no answer learns of a refusal from the end of its connection.
fn partition_response(
    index: i32,
    placed: Result<u64, Failure>,
    is_answered: bool,
) -> Result<PartitionProduceResponse> {
    let response = PartitionProduceResponse::default().with_index(index);
    match placed {
        Ok(offset) => Ok(response.with_base_offset(offset.cast_signed())),
        Err(Failure::InDoubt(error)) => Err(error),
        Err(Failure::Refused(code, message)) if !is_answered => {
            Err(error!(Invalid, "{code}: {message}"))
        }
        Err(Failure::Refused(code, message)) => Ok(response
            .with_base_offset(-1)
            .with_error_code(code.code())
            .with_error_message((!message.is_empty()).then(|| text(message)))),
    }
}

pub(super) fn refuse_oversized(
    Oversized { version, correlation, topic, partition }: Oversized,
) -> Result<Answer> {
    let refusal = partition_response(
        partition,
        Err(Failure::Refused(ResponseError::MessageTooLarge, too_large().message)),
        true,
    )?;
    let topic = TopicProduceResponse::default()
        .with_name(text(topic).into())
        .with_partition_responses(vec![refusal]);
    Answer::new(correlation, version, &ProduceResponse::default().with_responses(vec![topic]))
}

/// An id is never looked up, so one drawn at random needs no record.
pub(super) fn init_producer_id(request: &InitProducerIdRequest) -> InitProducerIdResponse {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    match request.transactional_id {
        Some(_) => InitProducerIdResponse::default()
            .with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code()),
        None => InitProducerIdResponse::default()
            .with_producer_id(((high ^ low) >> 1).cast_signed().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_stand_in_ends_its_connection() {
        let failure = Failure::from(Unnamed::check(Verdict::Unfounded).unwrap_err());
        assert!(partition_response(0, Err(failure), true).is_err());
    }
}
