//! What Prometheus is told. `docs/monitoring.md` lists each metric.
//!
//! Every node describes itself. Only the coordinator describes the cluster, so that a sum over all
//! nodes counts each stream and subscription once.

mod buffer;
mod lag;
mod readers;

use runnel_model::time;
use runnel_storage::Store;
use runnel_telemetry::Page;
use tokio::time::timeout;

use crate::{
    Node,
    access::Caller,
    catalog::{Catalog, GroupId},
    error::Result,
    region::Log,
    view::View,
};

/// A metric's name and help, and how its value is had. A name that ends in `_total` is a counter's.
type Measure<T> = (&'static str, &'static str, fn(&T) -> f64);

/// Things of one kind, each with the values of the labels that tell it from the others.
struct Table<T, const LABELS: usize> {
    labels: [&'static str; LABELS],
    rows: Vec<([String; LABELS], T)>,
}

impl<T, const LABELS: usize> Table<T, LABELS> {
    /// A value that is not a number is left out, and so is an empty label.
    fn show(&self, page: &mut Page, measures: &[Measure<T>]) {
        for (name, help, value_of) in measures {
            let mut series = if name.ends_with("_total") {
                page.counter(name, help)
            } else {
                page.gauge(name, help)
            };
            for (names, value) in self
                .rows
                .iter()
                .map(|(names, it)| (names, value_of(it)))
                .filter(|(_, it)| !it.is_nan())
            {
                let labels = self.labels.into_iter().zip(names.iter().map(String::as_str));
                let labels: Vec<_> = labels.filter(|(_, name)| !name.is_empty()).collect();
                series.add(&labels, value);
            }
        }
    }
}

impl Node {
    /// It names only what `caller` may know of.
    pub(crate) async fn metrics(&self, caller: &Caller) -> Result<Page> {
        let (rights, mut page) = (self.recent_rights(caller)?, of_process(&self.store)?);
        page.gauge("runnel_ready", "1 if the node can take requests.")
            .set(self.check_ready().is_ok());
        self.show_raft(&mut page);
        if !self.catalog.has_majority() {
            return Ok(page);
        }
        // What the node knows of itself is wanted most when the rest cannot be had.
        let (view, cluster) =
            tokio::join!(timeout(self.pace().beats(6), self.recent_view()), self.cluster_figures());
        page.gauge("runnel_regions_unavailable", "Regions that have no majority.")
            .set(cluster.regions_unavailable);
        page.gauge(
            "runnel_regions_under_replicated",
            "Regions with too few copies that are up to date.",
        )
        .set(cluster.regions_under_replicated);
        if let Ok(Ok(view)) = view {
            let visible = match rights.sees_all_metrics() {
                true => (*view.catalog).clone(),
                false => view.catalog.visible_to(&rights),
            };
            show_streams(&view, &visible, &mut page);
            let lags = self.lags(&view).await;
            readers::show_subscriptions(&view, &visible, &lags, &mut page);
            if rights.sees_all_metrics() {
                readers::show_outputs(&view, &lags, &mut page);
            }
        }
        Ok(page)
    }

    fn show_raft(&self, page: &mut Page) {
        let name = |group| match group {
            GroupId::Catalog => "catalog".into(),
            GroupId::Region(region) => region.to_string(),
        };
        let rows =
            self.members().into_iter().map(|(group, member)| ([name(group)], member)).collect();
        Table { labels: ["region"], rows }.show(
            page,
            &[
                (
                    "runnel_raft_leader",
                    "1 if this replica leads, with a majority behind it.",
                    |it| it.has_majority().into(),
                ),
                (
                    "runnel_raft_in_touch",
                    "1 if this replica leads, or has lately heard from its leader.",
                    |it| it.is_in_touch().into(),
                ),
                ("runnel_raft_term", "The Raft term, which rises with each election.", |it| {
                    it.term() as f64
                }),
                (
                    "runnel_raft_applied_entries_total",
                    "Entries that this replica has applied.",
                    |it| it.applied_end() as f64,
                ),
            ],
        );
    }
}

/// What nodes and forwarders have in common.
fn of_process(store: &Store) -> Result<Page> {
    let mut page = Page::default();
    page.gauge("runnel_build_info", "The version that is running.")
        .add(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    page.gauge("runnel_disk_size_bytes", "The size of the data folder's file system.")
        .set(store.folder().disk_bytes()? as f64);
    page.gauge("runnel_disk_room_bytes", "What new rows may still take of it.")
        .set(store.room_bytes()? as f64);
    page.counter("runnel_journal_written_bytes_total", "Bytes written to the journal.")
        .set(*store.written_bytes().borrow() as f64);
    page.collect(store.sync_seconds());
    Ok(page)
}

fn seconds_since(nanos: i64) -> f64 {
    (time::now() - nanos).max(0) as f64 / 1e9
}

fn show_streams(view: &View, visible: &Catalog, page: &mut Page) {
    fn sum(logs: &[Log], of: fn(&Log) -> u64) -> f64 {
        logs.iter().map(of).sum::<u64>() as f64
    }
    let streams = visible.streams.iter().filter(|stream| stream.is_stored() && !stream.is_table());
    let rows = streams.map(|stream| ([stream.name.to_string()], view.logs(stream))).collect();
    Table { labels: ["stream"], rows }.show(
        page,
        &[
            ("runnel_stream_rows", "Rows that have not expired.", |it| sum(it, Log::kept_rows)),
            ("runnel_stream_bytes", "The size of those rows, as they were written.", |it| {
                sum(it, Log::kept_bytes)
            }),
            ("runnel_stream_written_rows_total", "Rows ever stored.", |it| sum(it, |log| log.end)),
            ("runnel_stream_written_bytes_total", "Bytes ever stored.", |it| {
                sum(it, |log| log.end_boundary().bytes_before)
            }),
        ],
    );
}
