//! Start markers. A reader is made in the catalog, but where it begins is decided in each region's
//! log. Whoever makes one commits its markers before answering, and upkeep finishes what is left.

use futures::future::try_join_all;
use itertools::Itertools;
use runnel_model::{PartitionId, time};

use crate::{
    Node,
    catalog::{Definition, Extent, Feed},
    error::{Result, blocking},
    region::{Command, Marker, Outgoing, Reads, Shape, State},
};

impl Node {
    pub(crate) async fn start_readers(&self, feeds: &[Feed]) -> Result<()> {
        let is_waiting = |feed: &&Feed| needs_marker(&self.regions[feed.region].state(), feed);
        let by_region = feeds.iter().filter(is_waiting).into_group_map_by(|feed| feed.region);
        try_join_all(by_region.into_iter().map(|(region, feeds)| self.start_in(region, feeds)))
            .await?;
        Ok(())
    }

    /// For the markers that a crash or a cancelled call left undone. On a full disk this can fail,
    /// which must not stop the work that frees space.
    pub(crate) async fn finish_starting(&self, feeds: &[Feed]) {
        if let Err(error) = self.start_readers(feeds).await {
            tracing::error!(%error, "cannot start a reader");
        }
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

    async fn start_in(&self, region: usize, feeds: Vec<&Feed>) -> Result<()> {
        let region = &self.regions[region];
        // A table's copy and the marker in its changes must describe the same moment.
        let _tables_still = region.steps.lock().await;
        // An attempt that was cancelled may have left commands on their way. This one goes behind them.
        region.run(Command::Start(Vec::new())).await?;
        let state = region.state();
        let mut markers = Vec::new();
        for feed in feeds.into_iter().filter(|feed| needs_marker(&state, feed)).collect_vec() {
            let reads = match (feed.extent, feed.partition.copy_for) {
                (Extent::Past, Some(_)) => Reads::Past { from: self.copy_table(feed).await? },
                (Extent::Past, None) => Reads::Past { from: 0 },
                (Extent::Future | Extent::Whole, _) => Reads::Future,
            };
            markers.push(Marker { reader: feed.reader, partition: feed.partition, reads });
        }
        region.run(Command::Start(markers)).await
    }

    /// Appends a table's rows to the feed's partition, and returns the position of the first. What
    /// lies before it is left from an attempt that was cut short.
    async fn copy_table(&self, feed: &Feed) -> Result<u64> {
        let region = &self.regions[feed.region];
        let first = region.state().log(feed.partition).end;
        // The table may have gained columns since the feed was made, but no rows while steps are held.
        let table =
            self.catalog.state().streams.get(feed.stream.id).unwrap_or(&feed.stream).clone();
        let mut cursor = None;
        loop {
            let (node, feed, table) = (self.clone(), feed.clone(), table.clone());
            let page;
            (page, cursor) = blocking(move || {
                let (region, mut page) = (&node.regions[feed.region], Outgoing::default());
                if let Some(rows) = region.table_page(
                    original(&feed),
                    &[],
                    Shape::of(&table.layout.schema),
                    &mut cursor,
                )? {
                    page.add(feed.partition, table.retention_class(), None, &rows, None)?;
                }
                Ok((page, cursor))
            })
            .await?;
            if page.appends.is_empty() {
                return Ok(first);
            }
            self.store.check_room()?;
            region.run(page.into_proposal(time::now())).await?;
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
    use crate::{Settings, statement::Script};

    #[tokio::test]
    async fn a_page_that_a_cancelled_copy_left_on_its_way_is_not_part_of_the_next_copy() {
        let folder = tempfile::tempdir().unwrap();
        let node = Node::open(Settings::new(folder.path())).await.unwrap();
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
        let (feed, region) = (&feeds[0], &node.regions[feeds[0].region]);

        let rows =
            incoming.conform(&feed.stream.layout.schema, time::Precision::default(), 0).unwrap();
        let mut page = Outgoing::default();
        page.add(feed.partition, feed.stream.retention_class(), None, &rows.into(), None).unwrap();
        drop(region.submit(page.into_proposal(0)).await.unwrap());
        node.start_readers(&feeds).await.unwrap();

        assert_eq!(region.state().log(feed.partition).end, 1);
        assert_eq!(region.state().pending(feed), []);
    }
}
