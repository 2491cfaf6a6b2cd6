//! The loop that every Sink runs: gather messages, write them until the target has answered, and commit.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, anyhow};
use itertools::Itertools;
use runnel_client::{Client, Consumer, Message, Polled, Position};
use runnel_crds::{Reset, SinkSpec};
use runnel_model::ipc;
use tokio::time::timeout;

use super::{
    part::{self, Part},
    subscription::Subscription,
    target::{Batching, Context, Target, WriteError},
};
use crate::{backoff::Backoff, job::Job};

/// A batch is held in memory, and takes no further poll once it has this much.
const BATCH_BYTES: usize = 64 << 20;
/// A subscription delivers no more once 16,384 messages are uncommitted, so this leaves room for other replicas.
const BATCH_MESSAGES: usize = 4_096;
/// How often a Sink checks whether it has been reset, or its topic edited.
const IDLE_POLL: Duration = Duration::from_secs(5);
/// A connection that has not been used for this long is replaced, since the server may have closed it.
const LONGEST_IDLE: Duration = Duration::from_secs(45);
/// An attempt that has taken this long shows in the status, and goes on.
const SLOW_ATTEMPT: Duration = Duration::from_mins(1);
/// It is long, since altering or sweeping a large table is slow.
const ATTEMPT_TIMEOUT: Duration = Duration::from_mins(30);

/// Returns `Ok` when the Sink has to start over, because its group has been moved.
pub(crate) async fn deliver<T: Target>(
    settings: &T::Settings,
    spec: &SinkSpec,
    job: &Job<'_>,
    client: &Client,
    consumer: &mut Consumer,
) -> Result<()> {
    consumer.subscribe(&[&spec.topic]).await?;
    if let Some(Reset { id, to }) = &spec.reset {
        consumer.reset_once(&spec.topic, id, &to.to_string()).await?;
    }
    let subscription = Subscription::describe(consumer, &spec.topic).await?;
    let batching = T::batching(settings)?;
    let mut delivery =
        Delivery::<T> { settings, batching, job, client, consumer, subscription, target: None };
    match delivery.run().await {
        Err(error) if error.is::<Moved>() => Ok(()),
        outcome => outcome,
    }
}

/// The rows at hand are from before a seek, and must not be written.
#[derive(Debug, thiserror::Error)]
#[error("the group has been moved")]
struct Moved;

struct Delivery<'a, T: Target> {
    settings: &'a T::Settings,
    batching: Batching,
    job: &'a Job<'a>,
    client: &'a Client,
    consumer: &'a mut Consumer,
    subscription: Subscription,
    /// With the time of its last use.
    target: Option<(T, Instant)>,
}

impl<T: Target> Delivery<'_, T> {
    async fn run(&mut self) -> Result<()> {
        // A target that cannot be reached should show before there are any rows.
        self.write_until_answered(&[]).await?;
        self.job.status.set_running();
        loop {
            let messages = self.gather().await?;
            self.write(&messages).await?;
            self.consumer.commit(&messages).await?;
        }
    }

    /// Polls until a batch is due. It is empty if nothing came for a while.
    async fn gather(&mut self) -> Result<Vec<Message>> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut deadline = None;
        loop {
            let wait = deadline
                .map_or(IDLE_POLL, |due: Instant| due.saturating_duration_since(Instant::now()));
            let polled = self.consumer.poll(wait).await?.context("the topic has ended")?;
            self.take_note_of(&polled).await?;
            bytes += polled
                .messages
                .iter()
                .filter_map(Message::rows)
                .map(ipc::data_bytes)
                .sum::<usize>();
            batch.extend(polled.messages);
            let due = *deadline.get_or_insert_with(|| Instant::now() + self.batching.wait);
            if batch.is_empty()
                || Instant::now() >= due
                || bytes >= BATCH_BYTES
                || batch.len() >= BATCH_MESSAGES
            {
                return Ok(batch);
            }
        }
    }

    /// Follows what a poll tells of the subscription: new streams, a reset, or rows that are lost.
    async fn take_note_of(
        &mut self,
        Polled { messages, gaps, warnings, .. }: &Polled,
    ) -> Result<()> {
        warnings.iter().for_each(|warning| self.job.status.note_error(warning.clone()));
        let is_expected = |message: &Message| {
            message.place().epoch == self.subscription.epoch
                && self.subscription.streams.contains_key(&message.stream)
        };
        let is_due = messages.is_empty() || self.subscription.described.elapsed() > IDLE_POLL;
        if is_due || !gaps.is_empty() || !messages.iter().all(is_expected) {
            self.describe_again().await?;
        }
        if !gaps.is_empty() && self.subscription.can_copy_again() {
            let cause = "retention removed changes of a table, so its rows are delivered afresh";
            self.job.status.note_error(cause.into());
            self.consumer.seek(Position::Earliest).await?;
            return Err(Moved.into());
        }
        for gap in gaps {
            self.job
                .status
                .note_error(format!("retention removed {} rows of {}", gap.lost_rows, gap.stream));
        }
        Ok(())
    }

    async fn describe_again(&mut self) -> Result<()> {
        let current = Subscription::describe(self.consumer, &self.subscription.topic).await?;
        if (&current.id, current.epoch) != (&self.subscription.id, self.subscription.epoch) {
            return Err(Moved.into());
        }
        let shape = |subscription: &Subscription| {
            let streams = subscription.streams.values();
            streams
                .map(|stream| {
                    (
                        stream.name.clone(),
                        stream.is_table,
                        stream.key.clone(),
                        stream.is_filtered_by_value,
                    )
                })
                .collect_vec()
        };
        if shape(&current) != shape(&self.subscription) {
            self.target = None;
        }
        self.subscription = current;
        Ok(())
    }

    /// Writes the rows in order. Those that the target cannot take are found by bisection, and rejected.
    async fn write(&mut self, messages: &[Message]) -> Result<()> {
        let part = |(index, message): (usize, &Message)| {
            Part::new(
                index,
                message,
                self.subscription.streams.get(&message.stream).ok_or(Moved)?.clone(),
            )
        };
        let mut pending: Vec<Vec<Part>> =
            vec![messages.iter().enumerate().map(part).try_collect()?];
        while let Some(parts) = pending.pop().filter(|parts| !parts.is_empty()) {
            let rows = part::row_count(&parts);
            if rows <= self.batching.rows_per_write {
                match self.write_until_answered(&parts).await? {
                    None => {
                        self.job.status.add_delivered(rows);
                        continue;
                    }
                    Some(cause) if rows == 1 => {
                        self.reject(messages, &parts[0], &cause).await?;
                        continue;
                    }
                    Some(_) => {}
                }
            }
            let (first, rest) = part::split(parts, (rows / 2).min(self.batching.rows_per_write));
            pending.extend([rest, first]);
        }
        Ok(())
    }

    async fn reject(
        &mut self,
        messages: &[Message],
        part: &Part,
        cause: &anyhow::Error,
    ) -> Result<()> {
        let (message, row) = part.origin;
        let cause = self.job.describe(cause);
        self.consumer.reject_rows(&messages[message], &[row as u32], &cause).await?;
        self.job.status.set_running();
        self.job.status.add_rejected(1);
        self.job.status.note_error(format!("a row went to _rejected: {cause}"));
        Ok(())
    }

    /// Tries until the target has taken the rows, or has said why it never will.
    async fn write_until_answered(&mut self, parts: &[Part]) -> Result<Option<anyhow::Error>> {
        let mut backoff = Backoff::default();
        loop {
            self.target.take_if(|(_, used)| used.elapsed() > LONGEST_IDLE);
            if self.target.is_none() {
                self.describe_again().await?;
            }
            let job = self.job;
            let attempt = {
                let mut attempt = pin!(timeout(ATTEMPT_TIMEOUT, self.write_once(parts)));
                match timeout(SLOW_ATTEMPT, &mut attempt).await {
                    Ok(outcome) => outcome,
                    Err(_) => {
                        job.hold_back(&anyhow!("the target has not answered for a minute"));
                        attempt.await
                    }
                }
            };
            match attempt.unwrap_or_else(|_| Err(anyhow!("the target does not answer").into())) {
                Ok(()) => return Ok(None),
                Err(WriteError::Unfit(cause)) => return Ok(Some(cause)),
                Err(WriteError::Retry(cause, requested_pause)) => {
                    self.target = None;
                    self.job.hold_back(&cause);
                    backoff.pause(requested_pause).await;
                }
            }
        }
    }

    async fn write_once(&mut self, parts: &[Part]) -> Result<(), WriteError> {
        let mut target = match self.target.take() {
            Some((target, _)) => target,
            None => {
                let context = Context {
                    secret: &self.job.read_secret()?,
                    subscription: &self.subscription,
                    client: self.client,
                    consumer: self.consumer,
                    status: &self.job.status,
                };
                T::open(self.settings, context).await?
            }
        };
        let outcome = if parts.is_empty() { Ok(()) } else { target.write(parts).await };
        self.target = Some((target, Instant::now()));
        outcome
    }
}
