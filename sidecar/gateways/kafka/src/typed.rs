//! Writes the JSON that is produced to a typed stream as rows.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::TimestampMillisecondType,
};
use bytes::Bytes;
use futures::future::BoxFuture;
use runnel_error::{Result, error};
use runnel_ingest::WriteSession;
use runnel_kafka::{NANOS_PER_MILLI, Producer};
use runnel_listener::{LARGE_BYTES, Reservation, keep_until, too_large};
use runnel_model::{
    BadRows, JsonRow, StreamName,
    bad_rows::{BadRow, MarkedBatch},
    kafka,
};
use runnel_text::read::{self, Message, MessageRows, Target};
use runnel_write::{Destination, Session, Write, writer_of_request};
use uuid::Uuid;

use crate::call::Call;

/// About how many times larger a value is as records, and as rows.
const GROWTH_FACTOR: usize = 8;

/// A connection's session for each of Kafka's partitions. It keeps their batches in order when a stream's are raised.
pub(crate) type Sessions = HashMap<u16, WriteSession>;

/// Where a batch comes from.
pub(crate) struct Source<'a> {
    pub(crate) producer: Option<Producer>,
    pub(crate) partition: u16,
    /// The batch as it was sent.
    pub(crate) records: &'a [u8],
}

impl Call<'_> {
    /// Queues the values of `records`, which have Kafka's columns. The future ends once they are durable.
    pub(crate) async fn write_rows(
        self,
        stream: &StreamName,
        source: Source<'_>,
        records: &RecordBatch,
        held: &Reservation,
        sessions: &mut Sessions,
    ) -> Result<BoxFuture<'static, Result<()>>> {
        let ingest = &self.services.ingest;
        let env = ingest.env();
        let target: Target = ingest.describe(self.caller, stream).await?.into();
        let sets_aside = target.defaults.bad_rows == Some(BadRows::SetAside);
        let now_nanos = env.unix_nanos();
        let messages = messages(records, now_nanos);
        let likely_bytes =
            messages.iter().map(|message| message.payload.len()).sum::<usize>() * GROWTH_FACTOR;
        let read = {
            let messages = messages.clone();
            move |limit_bytes| {
                Ok(read::messages(&messages, &[], target.clone(), now_nanos, limit_bytes)?)
            }
        };
        let unpacked =
            self.connection.memory().unpack(likely_bytes.min(LARGE_BYTES), held, read).await?;
        let (MessageRows { batch, bad, .. }, memory) = unpacked.ok_or_else(too_large)?;

        let mut marked = MarkedBatch::read(batch)?;
        for (index, cause) in bad {
            if !sets_aside {
                return Err(error!(Invalid, "record {} of the batch: {cause}", index + 1));
            }
            marked.push(BadRow::new(
                &cause.0,
                &JsonRow::of_line(&messages[index].payload).finish(),
            ))?;
        }
        let write = Write {
            stream: stream.clone(),
            writer: self.writer(stream, &source),
            sequence: 1,
            batch: marked.to_batch()?,
            encoded: None,
        };
        let open = || {
            ingest.session_with_affinity(
                self.caller.clone(),
                Uuid::from_u128(source.partition.into()),
            )
        };
        let session = sessions.entry(source.partition).or_insert_with(open);
        session.change_writer();
        Ok(keep_until(memory, session.submit(write, env.now()).await?.durable))
    }

    /// Each batch is a writer of its own, since its rows may go to any partitions. An idempotent producer's
    /// retry has the same header, with its sequence and its checksum.
    fn writer(self, stream: &StreamName, source: &Source<'_>) -> Uuid {
        const CHECKSUM_TO_COUNT: std::ops::Range<usize> = 17..61;
        let unique = self.services.env.new_uuid();
        let batch =
            source.producer.and(source.records.get(CHECKSUM_TO_COUNT)).unwrap_or(unique.as_bytes());
        writer_of_request(&[
            self.caller.user.as_bytes(),
            stream.to_string().as_bytes(),
            &source.partition.to_be_bytes(),
            batch,
        ])
    }
}

fn messages(records: &RecordBatch, now_nanos: i64) -> Arc<[Message]> {
    let times = records.column(0).as_primitive::<TimestampMillisecondType>();
    let values = records[kafka::COLUMNS[2]].as_binary::<i32>();
    let bytes = Bytes::from(values.values().clone());
    let message = |(millis, ends): (Option<i64>, &[i32])| Message {
        payload: bytes.slice(ends[0] as usize..ends[1] as usize),
        tags: Vec::new(),
        time_nanos: millis
            .and_then(|millis| millis.checked_mul(NANOS_PER_MILLI))
            .unwrap_or(now_nanos),
    };
    times.iter().zip(values.value_offsets().windows(2)).map(message).collect()
}
