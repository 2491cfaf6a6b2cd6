//! Keepers. Each moves the clocks of one stage, from the leader of the region of its first partition.

use std::{collections::HashSet, convert::Infallible};

use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use itertools::Itertools;
use runnel_language::Timing;
use runnel_model::{Id, time};

use super::{reading::Look, upstream::Upstream};
use crate::{
    Node,
    catalog::{Catalog, Task},
    error::{Result, log_failure},
    region::{Clock, Command, RegionLeader},
};

impl RegionLeader {
    pub(crate) async fn run_clocks(&self) {
        let (mut catalogs, mut kept, mut keepers) =
            (self.node.catalog.watch(), HashSet::new(), FuturesUnordered::new());
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let firsts = catalog
                .tasks()
                .iter()
                .filter(|it| it.input.region == self.index && it.input.partition.index == 0);
            for stage in firsts.filter(|it| needs_keeper(it)).map(|it| it.output.id) {
                if kept.insert(stage) {
                    keepers.push(
                        Keeper {
                            node: &self.node,
                            stage,
                            watched_since_nanos: time::now(),
                            horizon: i64::MIN,
                        }
                        .run(),
                    );
                }
            }
            tokio::select! {
                Some(stage) = keepers.next() => drop(kept.remove(&stage)),
                Ok(()) = catalogs.changed() => {}
                else => return,
            }
        }
    }
}

fn needs_keeper(task: &Task) -> bool {
    !task.definition.is_stopped && (task.joined.is_some() || task.stage.timing().is_some())
}

struct Keeper<'a> {
    node: &'a Node,
    stage: Id,
    watched_since_nanos: i64,
    /// The last that it has given out.
    horizon: i64,
}

impl Keeper<'_> {
    /// Returns its stage, once that has stopped or gone.
    async fn run(mut self) -> Id {
        let (mut catalogs, stage) = (self.node.catalog.watch(), self.stage);
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let Some(first) = catalog.stage(stage).first().filter(|it| needs_keeper(it)) else {
                return stage;
            };
            let awaited = first.joined.as_ref().map_or(stage, |table| table.id);
            let upstream = Upstream::of(&catalog, awaited);
            let has_changed = |newer: &Catalog| {
                newer.stage(stage).first().is_none_or(|it| it.definition != first.definition)
                    || !upstream.is_like(&Upstream::of(newer, awaited))
            };
            tokio::select! {
                never = self.keep(catalog.stage(stage), &upstream) => match never {},
                is_open = async { catalogs.wait_for(|newer| has_changed(newer)).await.is_ok() } => if !is_open { return stage },
            }
        }
    }

    async fn keep(&mut self, tasks: &[Task], upstream: &Upstream<'_>) -> Infallible {
        loop {
            let change = self.node.next_change();
            let outcome = match tasks[0].stage.timing() {
                Some(timing) => self.follow_watermark(tasks, timing, upstream).await,
                None => self.follow_table(tasks, upstream).await,
            };
            if outcome.is_err() {
                self.watched_since_nanos = time::now();
            }
            log_failure(format_args!("move the clocks of {}", tasks[0].definition.name), outcome);
            change.await;
        }
    }

    async fn follow_watermark(
        &mut self,
        tasks: &[Task],
        timing: Timing,
        upstream: &Upstream<'_>,
    ) -> Result<()> {
        let mut horizon = i64::MIN;
        for look in [Look::Quick, Look::Sure] {
            horizon = timing
                .horizon(upstream.watermark(self.node, look, self.watched_since_nanos).await?);
            if horizon <= self.horizon {
                return Ok(());
            }
        }
        self.advance(tasks.iter().map(|task| (task, Clock { horizon, ..Clock::default() })))
            .await?;
        self.horizon = horizon;
        Ok(())
    }

    /// Lets rows meet the table once it holds all that was written before them.
    async fn follow_table(&self, tasks: &[Task], upstream: &Upstream<'_>) -> Result<()> {
        let readings = tasks.iter().zip(self.node.readings(tasks, Look::Quick).await?);
        let waiting = readings.filter(|(_, it)| it.end > it.clock.released);
        let clocks = waiting
            .map(|(task, it)| (task, Clock { released: it.end, ..Clock::default() }))
            .collect_vec();
        if clocks.is_empty() {
            return Ok(());
        }
        upstream.catch_up(self.node).await?;
        self.advance(clocks).await
    }

    async fn advance(&self, clocks: impl IntoIterator<Item = (&Task, Clock)>) -> Result<()> {
        let by_region = clocks
            .into_iter()
            .map(|(task, clock)| (task.input.region, (task.home(), clock)))
            .into_group_map();
        let sent = by_region
            .into_iter()
            .map(|(region, clocks)| self.node.submit(region, Command::Advance(clocks)));
        try_join_all(sent.collect::<Result<Vec<_>>>()?).await.map(drop)
    }
}
