//! Markers. A reader is made or moved in the catalog, but where it begins is decided in each region's
//! log. Whoever makes one has its markers committed before answering, and upkeep finishes what is left.

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_language::{KeyRange, decode_table_rows};
use runnel_model::{Id, Label, Mode, PartitionId, Position, time};
use serde::{Deserialize, Serialize};

use crate::{
    Node,
    catalog::{Catalog, Definition, Extent, Feed, GroupId, Tap, Task, Topic},
    cluster::Ask,
    error::{Result, blocking},
    region::{Command, Marker, Outgoing, PageLimits, Reads, RegionLeader, Shape, State},
};

impl Node {
    pub(crate) async fn start_readers(&self, feeds: &[Feed]) -> Result<()> {
        let catalog_version = self.catalog.state().version();
        let may_wait = |feed: &&Feed| {
            let state = self.regions[feed.region].following_replica().map(|it| it.state());
            needs_marker(&state.unwrap_or_default(), feed)
        };
        let by_region = feeds
            .iter()
            .filter(may_wait)
            .map(|it| (it.region, it.reader))
            .unique()
            .into_group_map();
        let asks = by_region.into_iter().map(|(region, readers)| {
            self.ask_leader(
                GroupId::Region(region),
                StartReaders { region, readers, catalog_version },
            )
        });
        try_join_all(asks).await.map(drop)
    }

    /// Starts or moves the subscriptions to a topic, as a change to it or to them calls for.
    pub(crate) async fn start_subscriptions(&self, topic: &Label) -> Result<()> {
        let catalog = self.catalog.state();
        let subscriptions = catalog.subscriptions.of_topic(catalog.topic(topic)?.id);
        self.start_readers(&catalog.feeds_of_all(subscriptions)).await
    }

    /// Starts the definitions that `is_wanted` accepts, and all that were bound after `before`, since one
    /// change can set going those of other resources.
    pub(crate) async fn start_definitions(
        &self,
        before: &Catalog,
        is_wanted: impl Fn(&Definition) -> bool,
    ) -> Result<()> {
        let catalog = self.catalog.state();
        let is_new = |task: &Task| before.streams.get(task.output.id).is_none();
        let tasks =
            catalog.tasks().iter().filter(|task| is_new(task) || is_wanted(&task.definition));
        self.start_readers(&tasks.map(|task| task.input.clone()).collect_vec()).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StartReaders {
    region: usize,
    readers: Vec<Id>,
    catalog_version: u64,
}

impl Ask for StartReaders {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        let leader = node.region_leader(self.region).await?;
        let catalog = node.catalog_at(self.catalog_version).await?;
        let feeds = self.readers.iter().flat_map(|reader| catalog.feeds_read_by(*reader));
        leader.start(&feeds.filter(|feed| feed.region == self.region).collect_vec()).await
    }
}

impl RegionLeader {
    pub(crate) async fn start(&self, feeds: &[Feed]) -> Result<()> {
        let state = self.state();
        if !feeds.iter().any(|feed| needs_marker(&state, feed)) {
            return Ok(());
        }
        // A table's copy and the marker in its changes must describe the same moment.
        let _tables_still = self.hold_steps().await?;
        // An attempt that was cancelled may have left commands on their way. This one goes behind them.
        self.run(Command::Start(Vec::new())).await?;
        let state = self.state();
        let waiting = feeds.iter().filter(|feed| needs_marker(&state, feed)).collect_vec();
        self.expire(&waiting.iter().map(|feed| feed.partition).unique().collect_vec()).await?;
        let mut markers = Vec::new();
        for feed in waiting {
            markers.push(self.marker(feed).await?);
        }
        self.run(Command::Start(markers)).await
    }

    async fn marker(&self, feed: &Feed) -> Result<Marker> {
        let (Tap { reader, partition, extent, epoch }, state) = (feed.into(), self.state());
        let topic = self.node.catalog.state().topic_of(reader).cloned();
        let moving = topic.and_then(|topic| Some((due_seek(feed, &topic, &state)?, topic)));
        let reads = match (extent, partition.copy_for) {
            (_, Some(_)) if matches!(moving, Some((Position::Latest, _))) => {
                Reads::Copy { from: state.log(partition).end }
            }
            (_, Some(_)) => Reads::Copy { from: self.copy_table(feed).await? },
            (Extent::Whole, None) => Reads::Whole,
            (Extent::Kept | Extent::Since(_), None) => Reads::Kept,
            (Extent::Past, None) => Reads::Past,
            (Extent::Future, None) => Reads::Future,
        };
        let seek = match moving.filter(|_| partition.copy_for.is_none()) {
            Some((to, topic)) => Some(self.destination(feed, to, &topic).await?),
            None if let Extent::Since(nanos) = extent => {
                Some(self.first_since(partition, nanos).await?)
            }
            None => None,
        };
        Ok(Marker { reader, partition, epoch, reads, seek })
    }

    async fn destination(&self, feed: &Feed, to: Position, topic: &Topic) -> Result<u64> {
        let (state, partition) = (self.state(), feed.partition);
        let log = state.log(partition);
        let position = match to {
            Position::Earliest => 0,
            Position::Latest => log.end,
            Position::Arrival(nanos) => self.first_since(partition, nanos).await?,
        };
        let unread =
            || state.find_progress(feed.reader, partition).unwrap_or_default().first_pending(log);
        Ok(match (feed.stream.is_table(), topic.settings.mode()) {
            (false, _) => position,
            // Changes that have been committed are on their way out.
            (true, Mode::Incremental) => position.max(unread()),
            // The new copy has all of them.
            (true, _) => log.end,
        })
    }

    async fn first_since(&self, partition: PartitionId, nanos: i64) -> Result<u64> {
        let (leader, log) = (self.clone(), self.state().log(partition));
        let search =
            move || leader.search(partition, log.start..log.end, |it| it.arrival_nanos >= nanos);
        Ok(blocking(search).await?.map_or(log.end, |batch| batch.start))
    }

    /// Appends a table's rows to the feed's partition, and returns the position of the first. What
    /// lies before it is left from an attempt that was cut short.
    async fn copy_table(&self, feed: &Feed) -> Result<u64> {
        let state = self.state();
        // The table may have gained columns since the feed was made, but no rows while steps are held.
        let catalog = self.node.catalog_at(state.catalog_version).await?;
        let table = catalog.streams.get(feed.stream.id).unwrap_or(&feed.stream);
        let (mut rest, oldest_nanos) = (Some(KeyRange::ALL), table.oldest_row_nanos(time::now()));
        while let Some(keys) = rest {
            let (leader, copied, table) = (self.clone(), feed.clone(), table.clone());
            let page;
            (page, rest) = blocking(move || {
                let (schema, mut page) = (&table.layout.schema, Outgoing::default());
                let limits = PageLimits::of(Shape::of(schema), 1);
                let stored =
                    leader.table(original(&copied), Some(oldest_nanos)).page(&keys, limits)?;
                let rows = decode_table_rows(schema, &stored.values())?.into();
                page.add(copied.partition, table.retention_class(), None, &rows, None)?;
                Ok((page, stored.rest))
            })
            .await?;
            if !page.appends.is_empty() {
                self.node.check_room().await?;
                self.run(page.into_proposal(time::now())).await?;
            }
        }
        Ok(state.log(feed.partition).end)
    }
}

/// Where the feed is to be moved. One that an edit has brought in since the seek is not.
fn due_seek(feed: &Feed, topic: &Topic, state: &State) -> Option<Position> {
    let has_begun =
        feed.extent == Extent::Whole || state.find_progress(feed.reader, original(feed)).is_some();
    feed.seek.filter(|seek| has_begun || topic.edited < seek.id).map(|seek| seek.to)
}

fn needs_marker(state: &State, feed: &Feed) -> bool {
    // A reader that is already following a table's changes has no use for a copy.
    let changes = Tap { partition: original(feed), ..feed.into() };
    state.progress(feed).is_none() && state.progress(changes).is_none()
}

fn original(feed: &Feed) -> PartitionId {
    PartitionId { copy_for: None, ..feed.partition }
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;
    use runnel_model::{Incoming, Parameters};

    use super::*;
    use crate::{Gate, Settings, access::Caller, statement::Script};

    #[tokio::test]
    async fn a_page_that_a_cancelled_copy_left_on_its_way_is_not_part_of_the_next_copy() {
        let folder = tempfile::tempdir().unwrap();
        let gate = Gate::open(Settings::new(folder.path())).await.unwrap();
        let node = gate.node().unwrap();
        let (source, label) = ("rows".parse().unwrap(), "t".parse().unwrap());
        let incoming = Incoming::new(&record_batch!(("n", Int64, [1])).unwrap()).unwrap();
        node.transact(|draft| draft.prepare_stream(&source, &incoming)).await.unwrap();
        let script =
            Script::parse("t := rows -> (store table by n)".into(), String::new()).unwrap();
        drop(node.execute(&Caller::trusted(), &script, 0).await.unwrap());

        let only_the_table = Parameters::from([("table".into(), "t".into())]);
        node.transact(|draft| draft.create_topic(&label, only_the_table.clone(), false))
            .await
            .unwrap();
        let subscription = node.transact(|draft| draft.subscribe(&label, &label)).await.unwrap();
        let feeds = node.catalog.state().feeds(&subscription);
        let feed = &feeds[0];
        node.current_end(feed.region).await.unwrap();
        let leader = node.region_leader(feed.region).await.unwrap();

        let rows =
            incoming.conform(&feed.stream.layout.schema, time::Precision::default(), 0).unwrap();
        let mut page = Outgoing::default();
        page.add(feed.partition, feed.stream.retention_class(), None, &rows.into(), None).unwrap();
        assert!(futures::poll!(Box::pin(leader.run(page.into_proposal(0)))).is_pending());
        leader.start(&feeds).await.unwrap();

        assert_eq!(leader.state().log(feed.partition).end, 1);
        assert_eq!(leader.state().pending(feed), []);
    }
}
