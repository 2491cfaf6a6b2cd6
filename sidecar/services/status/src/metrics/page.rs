//! Builds the page of metrics that a storage node serves.

use runnel_catalog::{Caller, Catalog, GroupId, Origin, Rights};
use runnel_error::Result;
use runnel_region::Log;
use runnel_telemetry::Page;
use runnel_write::{process_metrics, seconds_since};
use tokio::time::timeout;

use super::{connectors, readers, table::Table};
use crate::{service::Reporter, view::View};

/// How long a scrape waits for a view. After that the page goes out without streams and readers,
/// because a node's own metrics matter most when the cluster is in trouble.
const VIEW_TIMEOUT_HEARTBEATS: u32 = 6;

impl Reporter {
    /// Builds the page for one scrape. It names only what `caller` may know of.
    #[tracing::instrument(level = "debug", skip_all, fields(user = %caller.user))]
    pub async fn metrics(&self, caller: &Caller) -> Result<Page> {
        let rights = self.authorizer.recent_rights(caller)?;
        let mut page = process_metrics(&self.store)?;
        page.gauge("runnel_ready", "1 if the node can take requests.")
            .set(self.health.check_ready().is_ok());
        if let Some(nanos) = self.store.last_scrub_nanos() {
            page.gauge(
                "runnel_scrub_age_seconds",
                "The time since the last search for damage ended.",
            )
            .set(seconds_since(&self.env, nanos));
        }
        self.add_raft(&mut page);
        if self.replicas.catalog().has_majority() {
            self.add_cluster(&rights, &mut page).await;
        }
        Ok(page)
    }

    async fn add_cluster(&self, rights: &Rights, page: &mut Page) {
        let (view, cluster) = tokio::join!(
            timeout(self.timing.heartbeats(VIEW_TIMEOUT_HEARTBEATS), self.recent_view()),
            self.surveyor.cluster_figures()
        );
        page.gauge("runnel_regions_unavailable", "Regions that have no majority.")
            .set(cluster.regions_unavailable);
        page.gauge(
            "runnel_regions_under_replicated",
            "Regions with too few copies that are up to date.",
        )
        .set(cluster.regions_under_replicated);
        page.gauge("runnel_last_backup_timestamp_seconds", "When a backup was last stored, or 0.")
            .set(cluster.last_backup.map_or(0.0, |backup| backup.nanos as f64 / 1e9));

        let Ok(Ok(view)) = view else { return };
        let visible = if rights.sees_all_metrics() {
            (*view.catalog).clone()
        } else {
            view.catalog.visible_to(rights)
        };
        add_streams(&view, &visible, page);
        add_held(&view, &visible, page);
        add_rejected(&view, &visible, page);
        let lags = self.lags(&view).await;
        readers::add_subscriptions(&view, &visible, &lags, page);
        if rights.sees_all_metrics() {
            readers::add_outputs(&view, &lags, page);
            connectors::add(&view, page);
        }
    }

    fn add_raft(&self, page: &mut Page) {
        let name = |group| match group {
            GroupId::Catalog => "catalog".into(),
            GroupId::Region(region) => region.to_string(),
        };
        let rows = self
            .replicas
            .members()
            .into_iter()
            .map(|(group, member)| ([name(group)], member))
            .collect();
        Table { labels: ["region"], rows }.add_to(
            page,
            &[
                (
                    "runnel_raft_leader",
                    "1 if this replica leads, with a majority behind it.",
                    |member| member.has_majority().into(),
                ),
                (
                    "runnel_raft_in_touch",
                    "1 if this replica leads, or has lately heard from its leader.",
                    |member| member.is_connected().into(),
                ),
                ("runnel_raft_term", "The Raft term, which rises with each election.", |member| {
                    member.elections() as f64
                }),
                (
                    "runnel_raft_applied_entries_total",
                    "Entries that this replica has applied.",
                    |member| member.applied_end() as f64,
                ),
            ],
        );
    }
}

fn add_streams(view: &View, visible: &Catalog, page: &mut Page) {
    fn sum(logs: &[Log], of: fn(&Log) -> u64) -> f64 {
        logs.iter().map(of).sum::<u64>() as f64
    }
    let streams = visible.streams.iter().filter(|stream| stream.is_stored() && !stream.is_table());
    let rows = streams.map(|stream| ([stream.name.to_string()], view.logs(stream))).collect();
    Table { labels: ["stream"], rows }.add_to(
        page,
        &[
            ("runnel_stream_rows", "Rows that have not expired.", |logs| sum(logs, Log::kept_rows)),
            ("runnel_stream_bytes", "The size of those rows, as they were written.", |logs| {
                sum(logs, Log::kept_bytes)
            }),
            ("runnel_stream_written_rows_total", "Rows ever stored.", |logs| {
                sum(logs, |log| log.end)
            }),
            ("runnel_stream_written_bytes_total", "Bytes ever stored.", |logs| {
                sum(logs, |log| log.end_boundary().bytes_before)
            }),
        ],
    );
}

fn add_held(view: &View, visible: &Catalog, page: &mut Page) {
    let rows =
        visible.streams.iter().map(|stream| ([stream.name.to_string()], view.held_bytes(stream)));
    Table { labels: ["stream"], rows: rows.collect() }.add_to(
        page,
        &[(
            "runnel_stream_held_bytes",
            "The size of the rows that are stored only for a reader.",
            |bytes| *bytes as f64,
        )],
    );
}

fn add_rejected(view: &View, visible: &Catalog, page: &mut Page) {
    let streams = visible.streams.iter().filter(|stream| stream.origin == Origin::Rejected);
    let rows = streams.map(|stream| ([stream.name.database().to_string()], view.logs(stream)));
    Table { labels: ["database"], rows: rows.collect() }.add_to(
        page,
        &[("runnel_rejected_rows_total", "Rows ever added to _rejected.", |logs| {
            logs.iter().map(|log| log.end).sum::<u64>() as f64
        })],
    );
}
