//! The interface between a Sink's runtime and the system that it writes to.

use std::time::Duration;

use anyhow::Result;
use runnel_client::{Client, Consumer};
use runnel_outside::Secret;

use super::{part::Part, subscription::Subscription};
use crate::status::Status;

/// A connection to the system that a Sink writes to. It is dropped after any failure, and opened again.
pub(crate) trait Target: Sized {
    type Settings;

    fn batching(_: &Self::Settings) -> Result<Batching> {
        Ok(Batching::default())
    }

    async fn open(settings: &Self::Settings, context: Context<'_>) -> Result<Self>;

    /// Returns once the rows are durable. It may have been given some of them before.
    async fn write(&mut self, parts: &[Part]) -> Result<(), WriteError>;
}

/// What a target may need as it opens.
pub(crate) struct Context<'a> {
    pub(crate) secret: &'a Secret,
    pub(crate) subscription: &'a Subscription,
    pub(crate) client: &'a Client,
    pub(crate) consumer: &'a Consumer,
    pub(crate) status: &'a Status,
}

/// How rows are grouped into writes.
pub(crate) struct Batching {
    /// How long a row waits for more.
    pub(crate) wait: Duration,
    pub(crate) rows_per_write: usize,
}

impl Default for Batching {
    fn default() -> Self {
        Self { wait: Duration::ZERO, rows_per_write: usize::MAX }
    }
}

pub(crate) enum WriteError {
    /// The target will never take these rows together. They are tried in halves, and one that fails alone goes
    /// to `_rejected`.
    Unfit(anyhow::Error),
    /// The same rows are tried again, after a pause that is no shorter than this.
    Retry(anyhow::Error, Duration),
}

impl<E: Into<anyhow::Error>> From<E> for WriteError {
    fn from(error: E) -> Self {
        Self::Retry(error.into(), Duration::ZERO)
    }
}

impl WriteError {
    /// For a step whose failure says nothing about the rows.
    pub(crate) fn into_cause(self) -> anyhow::Error {
        let (Self::Unfit(cause) | Self::Retry(cause, _)) = self;
        cause
    }
}
