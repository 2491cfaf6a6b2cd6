//! The interface between a Source's runtime and the system that it reads.

use anyhow::Result;
use bytes::Bytes;
use runnel_client::Client;
use runnel_outside::Secret;

use crate::job::Job;

/// A batch takes no further message once it has this many, or this much.
pub(super) const BATCH_MESSAGES: usize = 10_000;
pub(super) const BATCH_BYTES: usize = 2 << 20;

/// A connection to the system that a Source reads. It is dropped after any failure, and opened again.
pub(crate) trait Feed: Sized {
    type Settings;
    /// Whether a message's topic is one that the stream's `mqttTopic` takes tags from.
    const HAS_MQTT_TOPICS: bool;

    async fn open(settings: &Self::Settings, secret: &Secret, context: Context<'_>)
    -> Result<Self>;

    /// Waits for the next messages.
    async fn read(&mut self, context: Context<'_>) -> Result<Batch>;

    /// Called once the last batch is durable.
    async fn acknowledge(&mut self, context: Context<'_>) -> Result<()>;
}

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) job: &'a Job<'a>,
    pub(crate) client: &'a Client,
    pub(crate) stream: &'a str,
}

pub(crate) struct Batch {
    /// If the same messages come again with this writer and their sequences, the cluster stores them once.
    pub(crate) writer: u128,
    pub(crate) messages: Vec<Received>,
}

pub(crate) struct Received {
    pub(crate) topic: String,
    pub(crate) payload: Bytes,
    /// The time of the rows that state none.
    pub(crate) time_nanos: i64,
    /// Rises with each of the writer's messages, from 1.
    pub(crate) sequence: u64,
}
