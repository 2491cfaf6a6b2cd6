//! Retention, as a region's leader carries it out. A stream's limits *expire* rows, which hides them
//! from queries and new readers. They are *trimmed* once no reader holds them.

mod shares;
mod tables;

use std::{collections::HashMap, ops::Range};

use itertools::Itertools;
use runnel_model::{Mode, PartitionId, Retention, time};
use runnel_storage::RetentionClass;
use shares::Shares;

use crate::{
    catalog::{Catalog, Feed, Stream},
    error::{Result, blocking},
    region::{Batch, Boundary, Command, Log, Marker, Reads, RegionLeader, State},
};

pub(crate) type Readers<'a> = HashMap<PartitionId, Vec<&'a Feed>>;

/// What becomes of the batch that a limit in bytes runs through.
#[derive(Clone, Copy)]
enum Straddler {
    /// A stream's limit is the most that it keeps. Its newest batch stays, or none could be read.
    Goes,
    /// A topic's limit is the least that it holds.
    Stays,
}

impl RegionLeader {
    /// Whoever is about to read calls this too, so that rows stop being readable at once.
    pub(crate) async fn expire(&self, partitions: &[PartitionId]) -> Result<()> {
        let known = self.node.catalog.state();
        let mut ends = self.due_to_expire(&known, partitions).await?;
        if ends.is_empty() {
            return Ok(());
        }
        // There is no way back, and the limits may just have been raised.
        let catalog = self.node.current_catalog().await?;
        if catalog.version() != known.version() {
            ends = self.due_to_expire(&catalog, partitions).await?;
        }
        self.record_readers(&catalog).await?;
        self.run(Command::Expire(ends)).await
    }

    /// Removes the rows that the partition does not keep, and that none of its `readers` holds.
    pub(crate) async fn trim_all(
        &self,
        state: &State,
        catalog: &Catalog,
        readers: &Readers<'_>,
    ) -> Result<()> {
        let mut shares = Shares::new(&self.node, catalog);
        let (mut ends, awaited) = (Vec::new(), catalog.awaited_streams());
        for (partition, log) in state.logs().collect_vec() {
            let Some(stream) = catalog.streams.get(partition.stream) else { continue };
            // The processor will not make these again, and an edit may bring their stream back.
            if catalog.holds_samples(partition) && !readers.contains_key(&partition) {
                continue;
            }
            // A definition that waits for another parent has no marker here yet.
            if awaited.contains(&stream.id)
                && partition.copy_for.is_none()
                && stream.retention_class() == RetentionClass::Transient
            {
                continue;
            }
            let kept = kept_from(stream, partition, log);
            let mut end = kept.position;
            for feed in readers.get(&partition).into_iter().flatten() {
                let needed = state.first_needed(*feed)..end;
                if !needed.is_empty() {
                    let mut hold = hold_for(catalog, feed);
                    hold.bytes = shares.of_hold(feed, state, hold.bytes).await;
                    end = match hold {
                        Retention::UNLIMITED => needed.start,
                        _ => self
                            .first_within(hold, Straddler::Stays, partition, needed, kept)
                            .await?
                            .map_or(end, |it| it.position),
                    };
                }
            }
            ends.extend((end > log.start).then_some((partition, end)));
        }
        if !ends.is_empty() {
            self.record_readers(catalog).await?;
        }
        for (partition, end) in ends {
            self.trim(partition, end).await?;
        }
        Ok(())
    }

    async fn due_to_expire(
        &self,
        catalog: &Catalog,
        partitions: &[PartitionId],
    ) -> Result<Vec<(PartitionId, Boundary)>> {
        let (state, mut shares, mut ends) =
            (self.state(), Shares::new(&self.node, catalog), Vec::new());
        for partition in partitions.iter().copied().filter(|it| it.copy_for.is_none()) {
            let Some(stream) = catalog.streams.get(partition.stream).filter(|it| !it.is_table())
            else {
                continue;
            };
            let log = state.log(partition);
            let limits =
                Retention { bytes: shares.of_stream(stream, log).await, ..stream.retention };
            let is_young = log.kept.arrival_nanos >= limits.oldest_nanos(time::now());
            if log.kept.position == log.end || is_young && limits.bytes.is_none() {
                continue;
            }
            let end = log.end_boundary();
            let kept = self
                .first_within(limits, Straddler::Goes, partition, log.kept.position..log.end, end)
                .await?
                .unwrap_or(end);
            ends.extend((kept.position > log.kept.position).then_some((partition, kept)));
        }
        Ok(ends)
    }

    /// The start of the first batch at `positions` that is within `limits`, counting bytes back from
    /// `top`.
    async fn first_within(
        &self,
        limits: Retention,
        straddler: Straddler,
        partition: PartitionId,
        positions: Range<u64>,
        top: Boundary,
    ) -> Result<Option<Boundary>> {
        let (leader, oldest_nanos) = (self.clone(), limits.oldest_nanos(time::now()));
        let is_within = move |batch: &Batch| {
            let bytes_after =
                top.bytes_before - batch.boundary().bytes_before - batch.summary.bytes;
            let fits = |limit| match straddler {
                Straddler::Goes => bytes_after == 0 || bytes_after + batch.summary.bytes <= limit,
                Straddler::Stays => bytes_after < limit,
            };
            batch.arrival_nanos >= oldest_nanos && limits.bytes.is_none_or(fits)
        };
        blocking(move || {
            Ok(leader.search(partition, positions, is_within)?.as_ref().map(Batch::boundary))
        })
        .await
    }

    /// A reader of a whole partition has no record until it reads. It needs one before any row goes,
    /// or an edit of its topic would start it afresh, and hide what it has missed.
    async fn record_readers(&self, catalog: &Catalog) -> Result<()> {
        let state = self.state();
        let unrecorded = catalog.feeds_in(self.index).iter().filter(|feed| {
            state.progress(*feed).is_some()
                && state.find_progress(feed.reader, feed.partition).is_none()
        });
        let marker = |&Feed { reader, partition, .. }| Marker {
            reader,
            partition,
            epoch: None,
            reads: Reads::Whole,
            seek: None,
        };
        match unrecorded.map(marker).collect_vec() {
            markers if markers.is_empty() => Ok(()),
            markers => self.run(Command::Start(markers)).await,
        }
    }

    async fn trim(&self, partition: PartitionId, end: u64) -> Result<()> {
        loop {
            let (leader, start) = (self.clone(), self.state().log(partition).start);
            let ends = blocking(move || leader.batch_ends(partition, &(start..end))).await?;
            if ends.is_empty() {
                return Ok(());
            }
            self.run(Command::Trim { partition, ends }).await?;
        }
    }
}

/// Where the rows begin that the partition keeps whether or not a reader needs them.
fn kept_from(stream: &Stream, partition: PartitionId, log: Log) -> Boundary {
    let keeps_none =
        partition.copy_for.is_some() || stream.retention_class() == RetentionClass::Transient;
    if keeps_none { log.end_boundary() } else { log.kept }
}

/// How much of what a partition does not keep is held for this reader.
fn hold_for(catalog: &Catalog, feed: &Feed) -> Retention {
    let all_unless = |is_let_go| if is_let_go { Retention::NOTHING } else { Retention::UNLIMITED };
    let Some((subscription, topic)) =
        catalog.subscriptions.get(feed.reader).zip(catalog.topic_of(feed.reader))
    else {
        let definition = catalog
            .streams
            .get(feed.reader)
            .and_then(|output| catalog.definitions.find(&output.name));
        let is_stopped = definition.is_some_and(|definition| definition.is_stopped);
        return all_unless(
            is_stopped && feed.stream.retention_class() != RetentionClass::Transient,
        );
    };
    match topic.settings.mode() {
        Mode::Snapshot => all_unless(subscription.is_abandoned(time::now())),
        // Copies and samples stand for rows that their stream may well still keep.
        _ if feed.partition.copy_for.is_some() => Retention::UNLIMITED,
        Mode::Incremental | Mode::Live => topic.settings.retention(),
    }
}
