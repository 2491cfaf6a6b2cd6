//! The loop that every Source runs: read messages, store their rows, and acknowledge them.

use std::slice;

use anyhow::Result;
use arrow::{array::RecordBatch, datatypes::Schema};
use runnel_client::{BadRows, Checkpoint, Client, Description, Error, Invalid, Reason};
use runnel_model::{
    JsonRow, MqttTopic,
    bad_rows::{BadRow, MarkedBatch},
    invalid, limits, time,
};
use runnel_text::read::{self, Message, Target};

use super::feed::{Batch, Context, Feed, Received};
use crate::job::Job;

/// Leaves room in a request for the bad rows.
const ROWS_BYTES: usize = limits::REQUEST_BYTES - limits::BAD_ROWS_BYTES;

/// Returns only if something fails.
pub(crate) async fn take_in<F: Feed>(
    settings: &F::Settings,
    stream: &str,
    job: &Job<'_>,
    client: &Client,
) -> Result<()> {
    let context = Context { job, client, stream };
    // This changes nothing, but shows a missing grant before there are any messages.
    client.swap_cursor(stream, "", 0, 0).await?;
    let mut feed = F::open(settings, &job.read_secret()?, context).await?;
    job.status.set_running();
    loop {
        let Batch { writer, messages } = feed.read(context).await?;
        let mut description = client.describe(stream).await?;
        let pattern = description.input.mqtt_topic.take().filter(|_| F::HAS_MQTT_TOPICS);
        Intake { context, description, pattern, writer }.store(&messages).await?;
        feed.acknowledge(context).await?;
    }
}

struct Intake<'a> {
    context: Context<'a>,
    description: Description,
    pattern: Option<MqttTopic>,
    writer: u128,
}

impl Intake<'_> {
    /// If the messages are refused together, nothing is stored, and each is tried alone.
    async fn store(&self, messages: &[Received]) -> Result<(), Error> {
        let is_refusal = |error: &Error| error.reason() == Reason::Invalid;
        match self.read_and_write(messages).await {
            Err(error) if is_refusal(&error) => {}
            outcome => return outcome,
        }
        for message in messages {
            match self.read_and_write(slice::from_ref(message)).await {
                Err(error) if is_refusal(&error) => {
                    let mut alone =
                        MarkedBatch::read(RecordBatch::new_empty(Schema::empty().into()))?;
                    alone.push(bad_row(message, &error.to_string()))?;
                    self.write(&alone, message.sequence).await?;
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn read_and_write(&self, messages: &[Received]) -> Result<(), Error> {
        let Some(last) = messages.last() else { return Ok(()) };
        self.write(&self.read(messages)?, last.sequence).await
    }

    fn read(&self, messages: &[Received]) -> Result<MarkedBatch, Invalid> {
        let pattern = self.pattern.as_ref();
        let (routed, strays): (Vec<_>, Vec<_>) = messages
            .iter()
            .partition(|message| pattern.is_none_or(|pattern| pattern.matches(&message.topic)));
        let readable = routed.iter().map(|message| Message {
            payload: message.payload.clone(),
            tags: pattern.map(|pattern| pattern.values_in(&message.topic)).unwrap_or_default(),
            time_nanos: message.time_nanos,
        });
        let tags = pattern.map(MqttTopic::tags).unwrap_or_default();
        let target = Target::from(self.description.clone());
        let rows =
            read::messages(&readable.collect::<Vec<_>>(), &tags, target, time::now(), ROWS_BYTES)?
                .ok_or_else(|| {
                    invalid!("the rows are over the limit of {}", limits::size(ROWS_BYTES))
                })?;

        let mut marked = MarkedBatch::read(rows.batch)?;
        rows.bad
            .iter()
            .try_for_each(|(index, cause)| marked.push(bad_row(routed[*index], &cause.0)))?;
        let stray = "the topic does not match the stream's input.mqttTopic";
        strays.iter().try_for_each(|message| marked.push(bad_row(message, stray)))?;
        Ok(marked)
    }

    async fn write(&self, rows: &MarkedBatch, sequence: u64) -> Result<(), Error> {
        let Context { job, client, stream } = self.context;
        let mut writer =
            client.resume_writer(Checkpoint { writer: self.writer, batches: sequence - 1 });
        writer.send(stream, &BadRows::SetAside.state_in(rows.to_batch()?)).await?;
        writer.flush().await?;
        job.status.add_delivered((writer.acknowledged_rows() - writer.set_aside_rows()) as usize);
        job.status.add_rejected(writer.set_aside_rows() as usize);
        if let Some(bad) = rows.first_bad() {
            job.status.note_error(format!("a message went to _rejected: {}", bad.error));
        }
        Ok(())
    }
}

fn bad_row(message: &Received, cause: &str) -> BadRow {
    let mut row = JsonRow::of_line(&message.payload);
    row.push_string("topic", &message.topic);
    BadRow::new(cause, &row.finish())
}
