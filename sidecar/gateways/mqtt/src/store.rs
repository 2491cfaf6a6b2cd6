//! Writes the messages that have waited together, and sets aside those that cannot be used.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use arrow::{array::RecordBatch, datatypes::Schema};
use runnel_catalog::Caller;
use runnel_error::{Reason, Result};
use runnel_listener::{LARGE_BYTES, MemoryPools, Reservation, keep_until, too_large};
use runnel_model::{
    BadRows, JsonRow, MqttTarget, MqttTopic,
    bad_rows::{BadRow, MarkedBatch},
};
use runnel_text::read::{self, Message, MessageRows};
use runnel_write::{Destination, Submitted, WriterPool};

use crate::publication::{NO_ROUTE, Publication, Stored, abandoned};

/// About how many times larger a payload is as records, and as rows.
const GROWTH_FACTOR: usize = 8;

/// One user's writes to one target.
pub(crate) struct Store<'a, D> {
    pub(crate) destination: &'a D,
    pub(crate) memory: &'a MemoryPools,
    pub(crate) writers: &'a WriterPool,
    pub(crate) caller: &'a Caller,
    pub(crate) target: &'a MqttTarget,
}

impl<D: Destination> Store<'_, D> {
    /// Returns once each message has its outcome.
    pub(crate) async fn all(&self, batch: Vec<Publication>) {
        let mut pending = Vec::new();
        let mut rest = batch.into_iter().peekable();
        while let Some(first) = rest.next() {
            // A message with an id of its own is a write of its own.
            let mut run = vec![first];
            while let Some(next) = rest.next_if(|next| run[0].id.is_none() && next.id.is_none()) {
                run.push(next);
            }
            run.extract_if(.., |next| next.has_failed.load(Relaxed))
                .for_each(|next| next.finish(Err(abandoned())));
            if run.is_empty() {
                continue;
            }
            match self.submit(&run).await {
                Ok(submitted) => pending.push((run, submitted)),
                Err(cause) if cause.reason == Reason::Invalid => self.one_by_one(run).await,
                Err(cause) => self.finish(run, &Err(cause)),
            }
        }
        for (run, submitted) in pending {
            self.finish(run, &submitted.await);
        }
    }

    /// For messages that were refused together, for a fault that may be that of any one.
    async fn one_by_one(&self, run: Vec<Publication>) {
        for publication in run {
            let alone = [publication];
            let stored = async {
                if alone[0].has_failed.load(Relaxed) {
                    return Err(abandoned());
                }
                match self.submit(&alone).await {
                    Err(cause) if cause.reason == Reason::Invalid => {
                        self.set_aside(&alone, &cause.message).await?.await
                    }
                    submitted => submitted?.await,
                }
            };
            let outcome = stored.await;
            self.finish(alone, &outcome);
        }
    }

    fn finish(&self, run: impl IntoIterator<Item = Publication>, outcome: &Result<()>) {
        let had_route = matches!(self.target, MqttTarget::Stream(..));
        let outcome = outcome.clone().map(|()| Stored { had_route });
        run.into_iter().for_each(|publication| publication.finish(outcome.clone()));
    }

    async fn submit(&self, run: &[Publication]) -> Result<Submitted> {
        let MqttTarget::Stream(stream, _) = self.target else {
            return self.set_aside(run, NO_ROUTE).await;
        };
        let target: read::Target = self.destination.describe(self.caller, stream).await?.into();
        let tags = self.target.pattern().map(MqttTopic::tags).unwrap_or_default();
        let messages: Arc<[Message]> = run.iter().map(|next| next.message.clone()).collect();
        let likely_bytes = messages
            .iter()
            .map(|message| (message.payload.len() + 16) * GROWTH_FACTOR)
            .sum::<usize>();
        let now_nanos = self.destination.env().unix_nanos();
        let read = move |limit_bytes| {
            Ok(read::messages(&messages, &tags, target.clone(), now_nanos, limit_bytes)?)
        };
        let unpacked = self
            .memory
            .unpack(likely_bytes.min(LARGE_BYTES), &Reservation::default(), read)
            .await?;
        let (MessageRows { batch, bad, have_own_times }, memory) =
            unpacked.ok_or_else(too_large)?;

        let mut marked = MarkedBatch::read(batch)?;
        bad.iter().try_for_each(|(index, cause)| marked.push(bad_row(&run[*index], &cause.0)))?;
        // Without its own time, a new reading may be exactly like an earlier one, down to its packet's id.
        let id = run[0].id.filter(|_| have_own_times && bad.is_empty());
        let batch = BadRows::SetAside.state_in(marked.to_batch()?);
        let mut submitted =
            self.writers.submit(self.destination, self.caller, stream.clone(), batch, id).await?;
        submitted.durable = keep_until(memory, submitted.durable);
        Ok(submitted)
    }

    async fn set_aside(&self, run: &[Publication], cause: &str) -> Result<Submitted> {
        let mut marked = MarkedBatch::read(RecordBatch::new_empty(Schema::empty().into()))?;
        run.iter().try_for_each(|next| marked.push(bad_row(next, cause)))?;
        self.writers
            .submit(
                self.destination,
                self.caller,
                self.target.stream().clone(),
                marked.to_batch()?,
                None,
            )
            .await
    }
}

fn bad_row(publication: &Publication, cause: &str) -> BadRow {
    let mut row = JsonRow::of_line(&publication.message.payload);
    row.push_string("topic", &publication.topic);
    BadRow::new(cause, &row.finish())
}
