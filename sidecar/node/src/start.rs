//! Start markers. A reader is made in the catalog, but where it begins is decided in each region's
//! log. Whoever makes one has its markers committed before answering, and upkeep finishes what is left.

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_language::decode_table_rows;
use runnel_model::{Id, PartitionId, time};
use serde::{Deserialize, Serialize};

use crate::{
    Node,
    catalog::{Definition, Extent, Feed, GroupId},
    cluster::Ask,
    error::{Result, blocking},
    region::{Command, Marker, Outgoing, Reads, RegionLeader, Shape, State},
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

    /// Starts the stages of the definitions that `is_wanted` accepts.
    pub(crate) async fn start_definitions(
        &self,
        is_wanted: impl Fn(&Definition) -> bool,
    ) -> Result<()> {
        let catalog = self.catalog.state();
        let tasks = catalog.tasks().iter().filter(|task| is_wanted(&task.definition));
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
        let mut markers = Vec::new();
        for feed in feeds.iter().filter(|feed| needs_marker(&state, feed)).collect_vec() {
            let reads = match (feed.extent, feed.partition.copy_for) {
                (Extent::Past, Some(_)) => Reads::Past { from: self.copy_table(feed).await? },
                (Extent::Past, None) => Reads::Past { from: 0 },
                (Extent::Future | Extent::Whole, _) => Reads::Future,
            };
            markers.push(Marker { reader: feed.reader, partition: feed.partition, reads });
        }
        self.run(Command::Start(markers)).await
    }

    /// Appends a table's rows to the feed's partition, and returns the position of the first. What
    /// lies before it is left from an attempt that was cut short.
    async fn copy_table(&self, feed: &Feed) -> Result<u64> {
        let state = self.state();
        // The table may have gained columns since the feed was made, but no rows while steps are held.
        let catalog = self.node.catalog_at(state.catalog_version).await?;
        let table = catalog.streams.get(feed.stream.id).unwrap_or(&feed.stream);
        let mut after = None;
        loop {
            let (leader, copied, table) = (self.clone(), feed.clone(), table.clone());
            let page;
            (page, after) = blocking(move || {
                let (schema, mut page) = (&table.layout.schema, Outgoing::default());
                let stored = leader.table_page(
                    original(&copied),
                    &[],
                    after,
                    Shape::of(schema).rows_per_page(),
                )?;
                if stored.last_key.is_some() {
                    let rows = decode_table_rows(schema, &stored.rows)?.into();
                    page.add(copied.partition, table.retention_class(), None, &rows, None)?;
                }
                Ok((page, stored.last_key))
            })
            .await?;
            if after.is_none() {
                return Ok(state.log(feed.partition).end);
            }
            self.node.check_room().await?;
            self.run(page.into_proposal(time::now())).await?;
        }
    }
}

fn needs_marker(state: &State, feed: &Feed) -> bool {
    // A reader that is already following a table's changes has no use for a copy.
    state.progress(feed).is_none() && state.find_progress(feed.reader, original(feed)).is_none()
}

fn original(feed: &Feed) -> PartitionId {
    PartitionId { copy_for: None, ..feed.partition }
}

#[cfg(test)]
mod tests {
    use arrow::array::record_batch;
    use runnel_model::{Incoming, Parameters};

    use super::*;
    use crate::{Gate, Settings, statement::Script};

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
        drop(node.execute(&script, &script.statements[0]).await.unwrap());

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
