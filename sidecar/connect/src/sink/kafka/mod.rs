//! Produces rows as JSON, keyed so that each device's rows share a partition.

use anyhow::{Result, bail};
use futures::future::try_join_all;
use itertools::Itertools;
use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord, Producer as _},
};
use runnel_crds::KafkaTarget;
use runnel_model::{Category, JsonRow};
use runnel_text::write::Cells;
use tokio::task::block_in_place;

use super::{
    part::Part,
    target::{Batching, Context, Target, WriteError},
};
use crate::kafka::{self, LastFailure, METADATA_TIMEOUT};

/// Fewer than the 100,000 that librdkafka queues.
const ROWS_PER_WRITE: usize = 20_000;
/// After this long without an acknowledgement, the Sink shows why, and starts again with the same rows.
const DELIVERY_TIMEOUT_MS: &str = "15000";

pub(crate) struct Producer {
    producer: FutureProducer<LastFailure>,
    topic: String,
    failure: LastFailure,
}

impl Target for Producer {
    type Settings = KafkaTarget;

    fn batching(_: &KafkaTarget) -> Result<Batching> {
        Ok(Batching { rows_per_write: ROWS_PER_WRITE, ..Batching::default() })
    }

    async fn open(settings: &KafkaTarget, context: Context<'_>) -> Result<Self> {
        let failure = LastFailure::default();
        let producer: FutureProducer<_> = kafka::config(settings.cluster(), context.secret)?
            // This keeps the order through the producer's own retries, and waits for all replicas.
            .set("enable.idempotence", "true")
            // The partitioner of Java's client, so that other producers put a key in the same partition.
            .set("partitioner", "murmur2_random")
            .set("compression.type", "lz4")
            .set("message.timeout.ms", DELIVERY_TIMEOUT_MS)
            .create_with_context(failure.clone())?;
        let metadata = block_in_place(|| {
            producer.client().fetch_metadata(Some(&settings.topic), METADATA_TIMEOUT)
        });
        if let Some(code) = metadata
            .map_err(|error| failure.explain(error))?
            .topics()
            .iter()
            .find_map(|topic| topic.error())
        {
            bail!(
                "cannot use Kafka's topic {:?}: {}",
                settings.topic,
                RDKafkaErrorCode::from(code)
            );
        }
        Ok(Self { producer, topic: settings.topic.clone(), failure })
    }

    async fn write(&mut self, parts: &[Part]) -> Result<(), WriteError> {
        let mut deliveries = Vec::new();
        for part in parts {
            let cells = Cells::of(&part.rows)?;
            let deletions = part.deletions();
            let stream = Header { key: "runnel-stream", value: Some(&part.stream.name) };
            for (row, key) in keys(part).enumerate() {
                let mut record = FutureRecord::to(&self.topic)
                    .key(&key)
                    .headers(OwnedHeaders::new().insert(stream.clone()));
                let value = cells.json_object(row);
                record.payload =
                    Some(&value).filter(|_| deletions.is_none_or(|flags| !flags.value(row)));
                deliveries.push(
                    self.producer.send_result(record).map_err(|(error, _)| self.classify(error))?,
                );
            }
        }
        let outcomes = try_join_all(deliveries).await?;
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop).map_err(|(error, _)| self.classify(error)))
    }
}

impl Producer {
    fn classify(&self, error: KafkaError) -> WriteError {
        use RDKafkaErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
        match error.rdkafka_error_code() {
            Some(MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord) => {
                WriteError::Unfit(error.into())
            }
            _ => self.failure.explain(error).into(),
        }
    }
}

/// Each row's key: a JSON object of its table's key, or else of its tags. Nulls are left out, so a tag that is
/// added later moves no device that lacks it.
fn keys(part: &Part) -> impl Iterator<Item = String> {
    let fields = part.rows.schema_ref().fields().iter().zip(part.rows.columns());
    let columns = fields.filter(|(field, _)| match part.stream.is_table {
        true => part.stream.key.contains(field.name()),
        false => Category::stated_by(field) == Ok(Some(Category::Tag)),
    });
    let columns = columns.collect_vec();
    (0..part.row_count()).map(move |row| {
        let mut key = JsonRow::default();
        columns.iter().for_each(|(field, values)| key.push_cell(field.name(), values, row));
        if columns.is_empty() {
            key.push_string("_stream", &part.stream.name);
            key.push_json("_partition", &part.partition.to_string());
        }
        key.finish()
    })
}
