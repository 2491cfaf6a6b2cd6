//! Stores a request of a monitoring agent, which may have rows for several streams.
//!
//! An agent drops a request that is refused, so the good rows are stored, and the bad ones are set aside. It
//! sends a request again, whole, if any part has failed. The parts that were stored are then recognised.

use std::iter;

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::TimestampNanosecondType,
};
use futures::future::{join_all, try_join_all};
use runnel_agents::{Points, Table};
use runnel_catalog::Caller;
use runnel_error::{Error, Reason, Result, blocking, error};
use runnel_model::{
    BadRows, StreamName,
    bad_rows::{BadRow, MarkedBatch},
    limits,
};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    destination::{Destination, StreamDescription, writer_of_request},
    writer_pool::{BatchId, WriterPool},
};

pub struct AgentRequest {
    points: Points,
    digest: u128,
}

/// The rows of a request that were not stored.
pub struct Rejected {
    pub count: usize,
    /// Says what became of them, and what is wrong with the first.
    pub message: String,
}

/// The rows for one stream.
struct Part {
    stream: StreamName,
    marked: MarkedBatch,
    writer: Option<Uuid>,
}

impl AgentRequest {
    /// `points` were read from `body`.
    pub fn new(points: Points, body: &[u8]) -> Self {
        Self { points, digest: xxh3_128(body) }
    }

    /// Returns once all that is stored is durable. With [`BadRows::Refuse`], a bad row fails the request.
    pub async fn store(
        self,
        destination: &impl Destination,
        writers: &WriterPool,
        caller: &Caller,
        database: &str,
        bad_rows: BadRows,
    ) -> Result<Option<Rejected>> {
        let Self { points: Points { tables, mut broken, .. }, digest } = self;
        if let Some(first) = broken.first().filter(|_| tables.is_empty()) {
            return Err(refusal(first));
        }
        let streams: Vec<_> = tables
            .keys()
            .map(|table| StreamName::new(database, table))
            .collect::<Result<_, _>>()?;
        let targets =
            try_join_all(streams.iter().map(|stream| destination.describe(caller, stream))).await?;
        let user = caller.user.clone();
        let prepare = move || {
            let request = [user.as_bytes(), &digest.to_be_bytes()].concat();
            let part = |((stream, target), table)| {
                Part::new(stream, target, table, std::mem::take(&mut broken), &request)
            };
            iter::zip(iter::zip(streams, targets), tables.into_values())
                .map(part)
                .collect::<Result<Vec<_>>>()
        };
        let parts = blocking(destination.env(), prepare).await?;
        let first_bad = parts.iter().find_map(|part| part.marked.first_bad()).cloned();
        if let Some(first) = first_bad.as_ref().filter(|_| bad_rows == BadRows::Refuse) {
            return Err(refusal(first));
        }

        let mut pending = Vec::new();
        for Part { stream, marked, writer } in parts {
            let batch = bad_rows.state_in(marked.to_batch()?);
            let row_count = batch.num_rows();
            let submitted =
                writers.submit(destination, caller, stream, batch, writer.map(BatchId::new)).await;
            pending.push(async move {
                let stored = async {
                    let submitted = submitted?;
                    submitted.durable.await.map(|()| submitted.set_aside_rows)
                };
                stored.await.map_err(|cause| (row_count, cause))
            });
        }
        report(join_all(pending).await, first_bad)
    }
}

impl Part {
    /// `request` is the same for a retry of the request, and differs for any other.
    fn new(
        stream: StreamName,
        target: StreamDescription,
        table: Table,
        broken: Vec<BadRow>,
        request: &[u8],
    ) -> Result<Self> {
        let schema = target.schema.unwrap_or_default();
        let has_all_times = table.has_all_times();
        let batch = table.into_batch(&schema)?;
        let first_time = first_time(&batch);
        let mut marked = MarkedBatch::read(batch)?;
        let allowed =
            if target.refuses_new_columns { 0 } else { limits::COLUMNS - schema.columns().len() };
        marked.mark_new_columns(&schema, allowed)?;
        // A fault of the whole batch is left for the write to report, so that the other streams get their rows.
        let _ = marked.mark_unfit(&schema, target.precision);
        broken.into_iter().try_for_each(|bad| marked.push(bad))?;
        // The same body is another write in another precision, or once its bad rows have been made to fit.
        let name = stream.to_string();
        let parts = [
            request,
            name.as_bytes(),
            &first_time.to_be_bytes(),
            &marked.bad_count().to_be_bytes(),
        ];
        let writer = has_all_times.then(|| writer_of_request(&parts));
        Ok(Self { stream, marked, writer })
    }
}

fn first_time(batch: &RecordBatch) -> i64 {
    batch.column(0).as_primitive::<TimestampNanosecondType>().value(0)
}

fn refusal(bad: &BadRow) -> Error {
    error!(Invalid, "{}, in {}", bad.error, &bad.row[..bad.row.floor_char_boundary(200)])
}

/// Each outcome has the number of rows that were set aside, or else of those that were refused.
fn report(
    outcomes: Vec<Result<usize, (usize, Error)>>,
    first_bad: Option<BadRow>,
) -> Result<Option<Rejected>> {
    let set_aside: usize = outcomes.iter().flatten().sum();
    let is_partial = outcomes.iter().any(Result::is_ok);
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    let is_final = |cause: &Error| {
        matches!(cause.reason, Reason::Invalid | Reason::NameConflict | Reason::IncompatibleChange)
    };
    if let Some((_, cause)) = failures
        .iter()
        .find(|(_, cause)| !is_final(cause))
        .or(failures.first().filter(|_| !is_partial))
    {
        return Err(cause.clone());
    }
    let refused: usize = failures.iter().map(|(rows, _)| rows).sum();
    let cause = first_bad.map(|bad| format!(": {}", refusal(&bad))).unwrap_or_default();
    let notes = [
        failures.first().map(|(_, cause)| format!("{refused} refused: {cause}")),
        (set_aside > 0).then(|| format!("{set_aside} set aside in _rejected{cause}")),
    ];
    let message = notes.into_iter().flatten().collect::<Vec<_>>().join("; ");
    Ok((!message.is_empty()).then_some(Rejected { count: set_aside + refused, message }))
}
