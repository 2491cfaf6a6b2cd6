//! `Produce` and `InitProducerId`. Whatever `acks` says, a batch is acknowledged only once it is
//! durable.

use std::collections::HashMap;

use bytes::Bytes;
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use kafka_protocol::{
    ResponseError,
    messages::{
        InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse,
        produce_response::{PartitionProduceResponse, TopicProduceResponse},
    },
    protocol::StrBytes,
};
use runnel_auth::Direction;
use runnel_consensus::Outcome;
use runnel_env::Env;
use runnel_error::{Error, Result, error};
use runnel_kafka::{
    Produced, Producer,
    request::{Oversized, Request},
};
use runnel_listener::{Reservation, keep_until, too_large};
use runnel_model::{Incoming, Invalid, PartitionId, Privilege, ipc, kafka};
use runnel_proto::Reason;
use runnel_region::KafkaSequence;
use runnel_write::writer_named;
use uuid::Uuid;

use crate::{
    call::Call,
    codes,
    frames::{Response, text},
    offsets::{NONE, read_log},
    topics::Topics,
    typed::{Sessions, Source},
};

pub(crate) const NO_TRANSACTIONS: &str = "Runnel has no transactions";

/// Gives a writer's id and sequences to a connection whose producer is not idempotent. They are
/// needed even so, because the node itself sends a batch again when a leader changes.
pub(crate) struct FallbackProducer {
    writer: Uuid,
    sequences: HashMap<PartitionId, i32>,
}

impl FallbackProducer {
    pub(crate) fn new(env: &Env) -> Self {
        Self { writer: env.new_uuid(), sequences: HashMap::new() }
    }

    /// Closes the connection if the partition has forgotten this writer, as it does an idle one.
    /// The client knows nothing of these sequences, but its next connection gets a new writer.
    fn check(outcome: Outcome) -> Result<Outcome> {
        match outcome {
            Outcome::StoredAt(_) => Ok(outcome),
            _ => Err(error!(
                Unavailable,
                "the partition has lost track of this connection's batches"
            )),
        }
    }
}

/// Why a partition's batch was not acknowledged.
enum Failure {
    /// The batch was not stored.
    Refused(ResponseError, String),
    /// The partition does not know the producer. A Java client starts afresh only if it is told this, the
    /// partition's first offset.
    UnknownProducer(u64),
    /// The batch may yet be stored, and later ones must not overtake it. Closing the connection
    /// makes the client send them all again.
    InDoubt(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.reason {
            Reason::Unavailable => Self::InDoubt(error),
            _ => Self::Refused(codes::of_partition(error.clone()), error.message),
        }
    }
}

impl From<ResponseError> for Failure {
    fn from(code: ResponseError) -> Self {
        let message = match code {
            ResponseError::TransactionalIdAuthorizationFailed => NO_TRANSACTIONS,
            _ => "",
        };
        Self::Refused(code, message.into())
    }
}

/// A partition's batch, whose future gives its first offset once it is durable.
type Queued = Result<BoxFuture<'static, Result<i64, Failure>>, Failure>;

fn refused_as(code: ResponseError) -> impl Fn(Invalid) -> Failure {
    move |Invalid(message)| Failure::Refused(code, message)
}

impl Call<'_> {
    /// Queues the request's batches. The future that it returns ends once they are durable.
    pub(crate) async fn produce(
        self,
        request: Request,
        reservation: Reservation,
        fallback_producer: &mut FallbackProducer,
        sessions: &mut Sessions,
    ) -> Result<BoxFuture<'static, Result<Response>>> {
        let ProduceRequest { transactional_id, acks, topic_data, .. } = request.message()?;
        let correlation = request.correlation;
        let version = request.version;

        let topics = self.topics().await?;
        let mut queued = Vec::new();

        for topic in topic_data {
            let mut partitions = Vec::new();
            for data in topic.partition_data {
                let outcome = match acks {
                    _ if transactional_id.is_some() => {
                        Err(ResponseError::TransactionalIdAuthorizationFailed.into())
                    }
                    ..-1 | 2.. => Err(ResponseError::InvalidRequiredAcks.into()),
                    _ => {
                        self.queue(
                            &topics,
                            (&topic.name, data.index),
                            data.records.unwrap_or_default(),
                            &reservation,
                            fallback_producer,
                            sessions,
                        )
                        .await
                    }
                };
                if let Err(Failure::InDoubt(error)) = outcome {
                    return Err(error);
                }
                partitions.push((data.index, outcome));
            }
            // The name is copied, since the original would keep the whole request in memory.
            queued.push((text(&**topic.name), partitions));
        }

        Ok(keep_until(reservation, respond(queued, acks, correlation, version).boxed()))
    }

    /// Decodes one partition's records, and submits them.
    #[tracing::instrument(level = "debug", skip_all, fields(topic = topic, partition = index))]
    async fn queue(
        self,
        topics: &Topics,
        (topic, index): (&str, i32),
        records: Bytes,
        held: &Reservation,
        fallback_producer: &mut FallbackProducer,
        sessions: &mut Sessions,
    ) -> Queued {
        let (write_target, index) = topics
            .stream_for(topic, index, Privilege::Insert)
            .map_err(|code| Failure::Refused(code, topics.explain(topic, code)))?;
        let produced =
            Produced::open(&records).map_err(refused_as(ResponseError::InvalidRecord))?;
        if produced.is_transactional() {
            return Err(ResponseError::TransactionalIdAuthorizationFailed.into());
        }
        let producer = produced.producer();
        let likely_bytes = records.len() * if produced.is_compressed() { 8 } else { 1 };
        let unpacked = self
            .connection
            .memory()
            .unpack(likely_bytes, held, move |limit_bytes| Ok(produced.rows(limit_bytes)?))
            .await?;
        let (rows, reservation) = unpacked
            .ok_or_else(|| Failure::Refused(ResponseError::MessageTooLarge, too_large().message))?;
        if !topics.catalog.takes_kafka_records(&write_target.name) {
            let source = Source { producer, partition: index, records: &records };
            let durable = self
                .write_rows(&write_target.name, source, &rows, held, sessions)
                .await
                .map_err(|cause| match cause.reason {
                    Reason::Invalid | Reason::PermissionDenied => cause.into(),
                    // No sequence holds a later batch back here, and its success would make a client take this one for stored.
                    _ => Failure::InDoubt(cause),
                })?;
            // The rows go to the partitions of their tags, so they have no one offset.
            return Ok(keep_until(reservation, durable)
                .map_ok(|()| NONE)
                .map_err(Failure::InDoubt)
                .boxed());
        }
        if write_target.kafka.is_compacted && rows[kafka::COLUMNS[0]].null_count() > 0 {
            return Err(Failure::Refused(
                ResponseError::InvalidRecord,
                "a compacted topic takes no record without a key".into(),
            ));
        }
        self.services
            .authorizer
            .meter(&topics.rights, Direction::Write)
            .pace(ipc::data_bytes(&rows))
            .await?;
        let incoming = Incoming::new(&rows).map_err(refused_as(ResponseError::MessageTooLarge))?;

        // The topic may list more partitions than the stream that is written to has. The producer
        // numbers its batches for each listed partition, so the writer's id below uses `index`.
        let stored_index = index % write_target.layout.partitioning.count;
        let rows = rows.num_rows() as i32;
        let next = fallback_producer
            .sequences
            .entry(PartitionId::new(write_target.id, stored_index))
            .or_default();
        let kafka_sequence = match producer {
            Some(Producer { id, epoch, sequence }) => {
                let writer = writer_named(&[
                    self.caller.user.as_bytes(),
                    &id.to_be_bytes(),
                    &index.to_be_bytes(),
                ]);
                KafkaSequence { writer, epoch, sequence, rows }
            }
            None => {
                KafkaSequence { writer: fallback_producer.writer, epoch: 0, sequence: *next, rows }
            }
        };
        let outcome = self
            .services
            .ingest
            .produce(&topics.catalog, write_target, stored_index, kafka_sequence, incoming)
            .await?;
        let mut outcome = keep_until(reservation, outcome);
        if producer.is_none() {
            *next = kafka_sequence.next_sequence();
            outcome = outcome.map(|stored| stored.and_then(FallbackProducer::check)).boxed();
        }
        let router = self.services.router.clone();
        let region = topics.catalog.region_of(write_target, stored_index);
        let partition = PartitionId::new(write_target.id, stored_index);
        let base_offset = async move {
            match outcome.await? {
                Outcome::StoredAt(offset) => Ok(offset.cast_signed()),
                Outcome::OutOfSequence => Err(Failure::UnknownProducer(
                    read_log(&router, region, partition).await?.kept.offset,
                )),
                Outcome::Applied | Outcome::Stale => {
                    Err(ResponseError::OutOfOrderSequenceNumber.into())
                }
            }
        };
        Ok(base_offset.boxed())
    }
}

/// Waits for the batches of each topic and partition, and encodes the response.
async fn respond(
    topics: Vec<(StrBytes, Vec<(i32, Queued)>)>,
    acks: i16,
    correlation: i32,
    version: i16,
) -> Result<Response> {
    let mut responses = Vec::new();
    for (name, partitions) in topics {
        let mut response = TopicProduceResponse::default().with_name(name.into());
        for (index, queued) in partitions {
            let stored = async { queued?.await }.await;
            response.partition_responses.push(partition_response(index, stored, acks != 0)?);
        }
        responses.push(response);
    }
    match acks {
        0 => Ok(Response::default()),
        _ => Response::new(
            correlation,
            version,
            &ProduceResponse::default().with_responses(responses),
        ),
    }
}

/// A producer with `acks=0` gets no response, so it learns of a refusal when its connection closes.
fn partition_response(
    index: i32,
    stored: Result<i64, Failure>,
    expects_response: bool,
) -> Result<PartitionProduceResponse> {
    let response = PartitionProduceResponse::default().with_index(index);
    match stored {
        Ok(offset) => Ok(response.with_base_offset(offset)),
        Err(Failure::UnknownProducer(log_start)) => {
            let refused = partition_response(
                index,
                Err(ResponseError::UnknownProducerId.into()),
                expects_response,
            )?;
            Ok(refused.with_log_start_offset(log_start.cast_signed()))
        }
        Err(Failure::InDoubt(error)) => Err(error),
        Err(Failure::Refused(code, message)) if !expects_response => {
            Err(error!(Invalid, "{code}: {message}"))
        }
        Err(Failure::Refused(code, message)) => Ok(response
            .with_base_offset(-1)
            .with_error_code(code.code())
            .with_error_message((!message.is_empty()).then(|| text(message)))),
    }
}

/// The response to a produce request that is over the limit.
pub(crate) fn refuse_oversized(
    Oversized { version, correlation, topic, partition }: Oversized,
) -> Result<Response> {
    let refused = partition_response(
        partition,
        Err(Failure::Refused(ResponseError::MessageTooLarge, too_large().message)),
        true,
    )?;
    let topic = TopicProduceResponse::default()
        .with_name(text(topic).into())
        .with_partition_responses(vec![refused]);
    Response::new(correlation, version, &ProduceResponse::default().with_responses(vec![topic]))
}

/// Gives out a random producer id. Ids are never looked up, so none is stored.
pub(crate) fn init_producer_id(
    env: &Env,
    request: &InitProducerIdRequest,
) -> InitProducerIdResponse {
    let (high, low) = env.new_uuid().as_u64_pair();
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
    fn an_unknown_producer_is_told_where_the_log_starts() {
        let response = partition_response(0, Err(Failure::UnknownProducer(7)), true).unwrap();
        assert_eq!(
            (response.error_code, response.log_start_offset),
            (ResponseError::UnknownProducerId.code(), 7)
        );
    }

    #[test]
    fn a_forgotten_fallback_producer_ends_its_connection() {
        let failure = Failure::from(FallbackProducer::check(Outcome::OutOfSequence).unwrap_err());
        assert!(partition_response(0, Err(failure), true).is_err());
    }
}
