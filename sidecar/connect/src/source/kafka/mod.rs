//! Reads every partition of some Kafka topics. It joins no Kafka group, since its offsets are kept in Runnel.

mod cursor;

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures::FutureExt;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::BorrowedMessage,
};
use runnel_crds::{KafkaFeed, KafkaStart};
use runnel_model::time;
use runnel_outside::Secret;
use tokio::{task::block_in_place, time::timeout};

use self::cursor::{Cursor, MAX_LENGTH};
use super::feed::{BATCH_BYTES, BATCH_MESSAGES, Batch, Context, Feed, Received};
use crate::{
    kafka::{self, LastFailure, METADATA_TIMEOUT},
    status::Stalled,
};

/// How often the lag is measured, and new partitions are looked for.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// What librdkafka reads ahead, in KiB.
const QUEUED_KILOBYTES: &str = "16384";

/// A topic, and the number of one of its partitions.
type PartitionName = (String, i32);

pub(crate) struct Reader {
    consumer: StreamConsumer<LastFailure>,
    settings: KafkaFeed,
    partitions: BTreeMap<PartitionName, Partition>,
    /// The partition of the last batch, and the offset after it.
    last_batch: Option<(PartitionName, i64)>,
    surveyed: Instant,
}

struct Partition {
    cursor: Cursor,
    /// Each has the offset after its own as its sequence.
    waiting: VecDeque<Received>,
}

impl Partition {
    /// How many of the waiting messages make the next batch, and the offsets that it spans.
    fn next_batch(&self) -> Option<(usize, i64, i64)> {
        let end_of = |message: &Received| message.sequence.cast_signed();
        let before = |end| self.waiting.partition_point(|message| end_of(message) <= end);
        if let Some(end) = self.cursor.unfinished_end() {
            return (end_of(self.waiting.back()?) >= end).then_some((
                before(end),
                self.cursor.start()?,
                end,
            ));
        }
        let start = end_of(self.waiting.front()?) - 1;
        let count = before(start + MAX_LENGTH);
        Some((count, start, end_of(&self.waiting[count - 1])))
    }
}

impl Feed for Reader {
    type Settings = KafkaFeed;
    const HAS_MQTT_TOPICS: bool = false;

    async fn open(settings: &KafkaFeed, secret: &Secret, context: Context<'_>) -> Result<Self> {
        let consumer = kafka::config(settings.cluster(), secret)?
            // librdkafka needs a group's name even to assign partitions. Nothing is committed under it.
            .set("group.id", format!("runnel-{}", context.job.owner.name))
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("queued.max.messages.kbytes", QUEUED_KILOBYTES)
            .set("fetch.queue.backoff.ms", "10")
            .create_with_context(LastFailure::default())?;
        let mut reader = Self {
            consumer,
            settings: settings.clone(),
            partitions: BTreeMap::new(),
            last_batch: None,
            surveyed: Instant::now(),
        };
        let Some(reset) = &settings.reset else {
            return reader.survey(KafkaStart::Earliest, context).await.map(|()| reader);
        };
        // Partitions and topics that appear after the reset is done are read whole.
        let mut done = Cursor::read(format!("{}/{}", context.job.owner, reset.id), context).await?;
        reader
            .survey(if done.start().is_some() { KafkaStart::Earliest } else { reset.to }, context)
            .await?;
        done.set(0, 0, context).await.map(|()| reader)
    }

    async fn read(&mut self, context: Context<'_>) -> Result<Batch> {
        loop {
            if self.surveyed.elapsed() >= SURVEY_INTERVAL {
                self.survey(KafkaStart::Earliest, context).await?;
            }
            let next = self
                .partitions
                .iter_mut()
                .find_map(|(name, partition)| Some((partition.next_batch()?, name, partition)));
            if let Some(((count, start, end), name, partition)) = next {
                partition.cursor.set(start, end, context).await?;
                self.last_batch = Some((name.clone(), end));
                return Ok(Batch {
                    writer: partition.cursor.writer(),
                    messages: partition.waiting.drain(..count).collect(),
                });
            }
            self.fetch().await?;
        }
    }

    async fn acknowledge(&mut self, context: Context<'_>) -> Result<()> {
        if let Some((name, end)) = self.last_batch.take()
            && let Some(partition) = self.partitions.get_mut(&name)
        {
            partition.cursor.set(end, end, context).await?;
        }
        Ok(())
    }
}

impl Reader {
    /// Waits a while for a record, and takes those that have come with it.
    async fn fetch(&mut self) -> Result<()> {
        let mut next = timeout(SURVEY_INTERVAL, self.consumer.recv()).await.ok();
        let mut bytes = 0;
        for count in 1.. {
            let Some(record) = next else { break };
            let record = record.map_err(|error| self.consumer.context().explain(error))?;
            bytes += record.payload_len();
            if let Some(partition) =
                self.partitions.get_mut(&(record.topic().into(), record.partition()))
            {
                partition.waiting.push_back(received(&record));
            }
            let has_room = count < BATCH_MESSAGES && bytes < BATCH_BYTES;
            next = has_room.then(|| self.consumer.recv().now_or_never()).flatten();
        }
        Ok(())
    }

    /// Begins to read any partition that is new, and reports the lag.
    async fn survey(&mut self, start: KafkaStart, context: Context<'_>) -> Result<()> {
        let names = self.partition_names()?;
        let lows = self.offsets(&names, Offset::Beginning)?;
        let highs = self.offsets(&names, Offset::End)?;

        let reset = self.settings.reset.as_ref().map_or("", |reset| &reset.id);
        let mut added = Vec::new();
        for name in names.iter().filter(|name| !self.partitions.contains_key(name)) {
            let owner = &context.job.owner;
            added.push((
                name,
                Cursor::read(format!("{owner}/{reset}/{}/{}", name.0, name.1), context).await?,
            ));
        }

        let mut assignment = TopicPartitionList::new();
        for (name, mut cursor) in added {
            let (low, high) = (lows[name], highs[name]);
            match cursor.start() {
                None if start == KafkaStart::Latest => cursor.set(high, high, context).await?,
                None => cursor.set(low, low, context).await?,
                Some(next) => catch_up(&mut cursor, next, name, low..high, context).await?,
            }
            assignment.add_partition_offset(
                &name.0,
                name.1,
                Offset::Offset(cursor.start().unwrap_or(low).max(low)),
            )?;
            self.partitions.insert(name.clone(), Partition { cursor, waiting: VecDeque::new() });
        }
        if assignment.count() > 0 {
            self.consumer.incremental_assign(&assignment)?;
        }
        context.job.status.set_lag(self.lag(&highs)?);
        self.surveyed = Instant::now();
        Ok(())
    }

    fn lag(&self, highs: &BTreeMap<PartitionName, i64>) -> Result<u64> {
        // The consumer's position is also past the markers of transactions, which are no records.
        let positions = self.consumer.position()?.to_topic_map();
        let lag = |(name, partition): (&PartitionName, &Partition)| {
            let next = positions
                .get(name)
                .and_then(|offset| offset.to_raw())
                .max(partition.cursor.start())?;
            Some((highs.get(name)? - next).max(0).cast_unsigned() + partition.waiting.len() as u64)
        };
        Ok(self.partitions.iter().filter_map(lag).sum())
    }

    fn partition_names(&self) -> Result<Vec<PartitionName>> {
        let mut names = Vec::new();
        for topic in &self.settings.topics {
            let metadata =
                self.ask(|consumer| consumer.fetch_metadata(Some(topic), METADATA_TIMEOUT))?;
            for found in metadata.topics() {
                if let Some(code) = found.error() {
                    bail!("cannot read Kafka's topic {topic:?}: {}", RDKafkaErrorCode::from(code));
                }
                names.extend(
                    found.partitions().iter().map(|partition| (topic.clone(), partition.id())),
                );
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The offset at one `end` of each partition.
    fn offsets(
        &self,
        names: &[PartitionName],
        end: Offset,
    ) -> Result<BTreeMap<PartitionName, i64>> {
        let mut request = TopicPartitionList::new();
        names
            .iter()
            .try_for_each(|(topic, number)| request.add_partition_offset(topic, *number, end))?;
        let answer = self
            .ask(|consumer| consumer.offsets_for_times(request, METADATA_TIMEOUT))?
            .to_topic_map();
        let known = answer
            .into_iter()
            .filter_map(|(name, offset)| Some((name, offset.to_raw().filter(|raw| *raw >= 0)?)));
        let offsets: BTreeMap<_, _> = known.collect();
        ensure!(
            names.iter().all(|name| offsets.contains_key(name)),
            "the brokers do not tell every partition's offsets"
        );
        Ok(offsets)
    }

    fn ask<T>(
        &self,
        call: impl FnOnce(&StreamConsumer<LastFailure>) -> KafkaResult<T>,
    ) -> Result<T> {
        block_in_place(|| call(&self.consumer)).map_err(|error: KafkaError| {
            // The cause is among the events, which only polling brings out.
            while let Some(Err(_)) = self.consumer.recv().now_or_never() {}
            self.consumer.context().explain(error)
        })
    }
}

/// Moves a cursor past the records that Kafka no longer has. `next` is its first offset that may not be stored.
async fn catch_up(
    cursor: &mut Cursor,
    next: i64,
    (topic, number): &PartitionName,
    kept: std::ops::Range<i64>,
    context: Context<'_>,
) -> Result<()> {
    let end = cursor.unfinished_end().unwrap_or(next);
    if end > kept.end {
        bail!(Stalled(format!(
            "partition {number} of {topic:?} ends before offset {end}, so it was made again or cut short; set kafka.reset to read it afresh"
        )));
    }
    if next < kept.start {
        let start = kept.start;
        context.job.status.add_lost((start - next).cast_unsigned());
        context.job.status.note_error(format!(
            "Kafka removed the offsets {next} to {} of {topic:?}, partition {number}",
            start - 1
        ));
        cursor.set(start, end.max(start), context).await?;
    }
    Ok(())
}

fn received(record: &BorrowedMessage<'_>) -> Received {
    let nanos = record.timestamp().to_millis().and_then(|millis| millis.checked_mul(1_000_000));
    Received {
        topic: record.topic().into(),
        payload: Bytes::copy_from_slice(record.payload().unwrap_or_default()),
        time_nanos: nanos.unwrap_or_else(time::now),
        sequence: record.offset().cast_unsigned() + 1,
    }
}
