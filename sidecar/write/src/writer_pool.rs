//! Lends writers' ids to requests that bring none.
//!
//! Such a request needs an id even so, because the node itself sends a batch again when a leader
//! changes. A partition remembers each id for days, so a new one for each request would take more
//! space than a small write's rows.

use std::{collections::VecDeque, sync::Arc};

use arrow::array::RecordBatch;
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use runnel_catalog::Caller;
use runnel_env::Env;
use runnel_error::Result;
use runnel_model::StreamName;
use uuid::Uuid;

use crate::destination::{Destination, Session, Submitted, Write};

/// In a stream without a key, the id chooses the partition. To spread its rows, at least this many
/// ids take turns.
const MIN_WRITERS: usize = 64;
/// An id is replaced after this many requests, so that the spread evens out over time.
const REQUESTS_PER_WRITER: u64 = 256;

/// The writers that no request is using. Clones share them.
#[derive(Clone, Default)]
pub struct WriterPool(Arc<Mutex<VecDeque<BatchId>>>);

/// The writer and the sequence of one batch.
#[derive(Clone, Copy)]
pub struct BatchId {
    pub writer: Uuid,
    pub sequence: u64,
}

impl BatchId {
    /// A writer of only this batch.
    pub fn new(writer: Uuid) -> Self {
        Self { writer, sequence: 1 }
    }
}

impl WriterPool {
    /// Submits a batch under `id`, or else under one from the pool.
    pub async fn submit(
        &self,
        destination: &impl Destination,
        caller: &Caller,
        stream: StreamName,
        batch: RecordBatch,
        id: Option<BatchId>,
    ) -> Result<Submitted> {
        let env = destination.env();
        let lent = id.unwrap_or_else(|| self.lend(env));
        let write =
            Write { stream, writer: lent.writer, sequence: lent.sequence, batch, encoded: None };
        let mut submitted = destination.session(caller.clone()).submit(write, env.now()).await?;
        if id.is_none() {
            let pool = self.clone();
            submitted.durable = submitted.durable.map_ok(move |()| pool.take_back(lent)).boxed();
        }
        Ok(submitted)
    }

    fn lend(&self, env: &Env) -> BatchId {
        let mut idle = self.0.lock();
        let reused = if idle.len() >= MIN_WRITERS { idle.pop_front() } else { None };
        reused.unwrap_or_else(|| BatchId::new(env.new_uuid()))
    }

    /// Call it only once the batch is durable. One that was still on its way could be overtaken by
    /// the writer's next, and would then be dropped as a repeat.
    fn take_back(&self, BatchId { writer, sequence }: BatchId) {
        if sequence < REQUESTS_PER_WRITER {
            self.0.lock().push_back(BatchId { writer, sequence: sequence + 1 });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn many_requests_share_few_ids_and_none_that_is_in_use() {
        let env = Env::system();
        let pool = WriterPool::default();
        let unfinished = pool.lend(&env);
        let mut sequences = HashMap::new();
        for _ in 0..MIN_WRITERS as u64 * (REQUESTS_PER_WRITER + 1) {
            let id = pool.lend(&env);
            let last = sequences.insert(id.writer, id.sequence).unwrap_or(0);
            assert_eq!(id.sequence, last + 1);
            pool.take_back(id);
        }
        assert_eq!(sequences.len(), 2 * MIN_WRITERS);
        assert!(!sequences.contains_key(&unfinished.writer));
    }
}
