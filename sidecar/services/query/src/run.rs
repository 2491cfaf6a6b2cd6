//! Runs a plan, as far as its client reads.

use std::{sync::Arc, time::Duration};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use runnel_auth::Direction;
use runnel_catalog::Caller;
use runnel_error::{Error, Result, error};
use runnel_model::{Privilege, StreamName, ipc};
use runnel_sql::Batches;
use tokio::time::timeout;

use crate::{failure::from_engine, script::Output, service::Queries, tables::GrantedTables};

/// About the most that a client gets in one batch.
const OUTPUT_BYTES: usize = 1 << 20;
/// A page of a query as it is stored, decoded, and encoded for the client.
pub(crate) const QUERY_BYTES: usize = 8 << 20;

pub(crate) struct Running {
    queries: Queries,
    caller: Caller,
    sources: Vec<StreamName>,
    batches: Batches,
    /// What is left of the last of them.
    unsent: RecordBatch,
    /// Every query returns at least one batch, so that its caller learns the result's columns.
    has_returned_batch: bool,
    /// The time that it has worked. Waiting for the client does not count.
    pub(crate) worked: Duration,
    pub(crate) time_limit: Option<Duration>,
    /// Whether it is too little work to hand to another thread.
    pub(crate) is_light: bool,
    /// Operators that cannot be interrupted stop once this is dropped.
    pub(crate) presence: Arc<()>,
}

impl Running {
    pub(crate) fn new(
        queries: &Queries,
        caller: &Caller,
        tables: &GrantedTables,
        schema: SchemaRef,
        batches: Batches,
    ) -> Self {
        Self {
            queries: queries.clone(),
            caller: caller.clone(),
            sources: tables.opened.lock().iter().map(|stream| stream.name.clone()).collect(),
            batches,
            unsent: RecordBatch::new_empty(schema),
            has_returned_batch: false,
            worked: Duration::ZERO,
            time_limit: None,
            is_light: false,
            presence: Arc::default(),
        }
    }

    /// Dropping it stops the query.
    pub(crate) fn output(self) -> Output {
        stream::try_unfold(self, Self::next_batch).boxed()
    }

    async fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while self.unsent.num_rows() == 0 {
            match self.pull().await? {
                Some(batch) => self.unsent = batch,
                None if self.has_returned_batch => return Ok(None),
                None => break,
            }
        }
        // A privilege may have been revoked since the last batch.
        let rights = self.queries.authorizer.recent_rights(&self.caller)?;
        self.sources.iter().try_for_each(|name| rights.require(Privilege::Select, name))?;

        let rows = self.unsent.num_rows();
        let count = rows.div_ceil(ipc::data_bytes(&self.unsent).div_ceil(OUTPUT_BYTES).max(1));
        let batch = self.unsent.slice(0, count);
        self.unsent = self.unsent.slice(count, rows - count);
        self.has_returned_batch = true;
        self.queries
            .authorizer
            .meter(&rights, Direction::Read)
            .pace_holding(ipc::data_bytes(&batch), QUERY_BYTES)
            .await?;
        Ok(Some((batch, self)))
    }

    async fn pull(&mut self) -> Result<Option<RecordBatch>> {
        if self.is_light {
            return self.batches.try_next().await.map_err(from_engine);
        }
        let env = &self.queries.env;
        let began = env.now();
        let batches = std::mem::replace(&mut self.batches, stream::empty().boxed());
        let work = env.in_background(batches.into_future());
        let (next, rest) = match self.time_limit {
            None => work.await?,
            Some(limit) => timeout(limit.saturating_sub(self.worked), work)
                .await
                .map_err(|_| out_of_time(limit))??,
        };
        self.worked += env.elapsed(began);
        // A stream that has ended must not be polled again.
        if next.is_some() {
            self.batches = rest;
        }
        next.transpose().map_err(from_engine)
    }
}

pub(crate) fn out_of_time(limit: Duration) -> Error {
    error!(Invalid, "the query was stopped at its time limit of {limit:?}")
}
