//! The metrics of subscriptions and of pipelines' outputs. Apart from the lag in seconds, they are
//! the same figures that their statuses show.

use runnel_catalog::Catalog;
use runnel_telemetry::Page;

use super::{lag::Lags, table::Table};
use crate::view::View;

/// Adds the subscriptions in `visible`, which is the part of the catalog that the scraper may see.
pub(super) fn add_subscriptions(view: &View, visible: &Catalog, lags: &Lags, page: &mut Page) {
    let mut rows = Vec::new();
    for topic in visible.topics() {
        for subscription in visible.subscriptions.of_topic(topic.id) {
            let figures = view.subscription_figures(subscription, topic);
            let lag_seconds = lags.longest_of([subscription.id]);
            let labels = [figures.topic.clone(), figures.group.clone(), String::new()];
            rows.push((labels, (figures, lag_seconds)));
        }
    }
    for subscription in visible.kafka_subscriptions.iter() {
        let Some(figures) = view.kafka_figures(subscription) else { continue };
        let labels = [figures.topic.clone(), figures.group.clone(), "kafka".into()];
        rows.push((labels, (figures, lags.longest_of([subscription.id]))));
    }
    Table { labels: ["topic", "group", "protocol"], rows }.add_to(
        page,
        &[
            (
                "runnel_subscription_lag_rows",
                "Rows that the group has not yet committed or passed over.",
                |(figures, _)| figures.lag_rows as f64,
            ),
            (
                "runnel_subscription_lag_seconds",
                "The time since the oldest of those rows arrived.",
                |(_, seconds)| *seconds,
            ),
            (
                "runnel_subscription_consumers",
                "The group's consumers on the topic.",
                |(figures, _)| figures.consumers.len() as f64,
            ),
            ("runnel_subscription_in_flight_rows", "Rows in consumers' hands.", |(figures, _)| {
                figures.in_flight_rows as f64
            }),
            (
                "runnel_subscription_committed_rows_total",
                "Rows delivered and committed.",
                |(figures, _)| figures.committed_rows as f64,
            ),
            (
                "runnel_subscription_redelivered_rows_total",
                "Rows handed out again.",
                |(figures, _)| figures.redelivered_rows as f64,
            ),
            (
                "runnel_subscription_lost_rows_total",
                "Rows that retention removed before the group committed them.",
                |(figures, _)| figures.lost_rows as f64,
            ),
            (
                "runnel_subscription_skipped_rows_total",
                "Rows passed over for want of a privilege.",
                |(figures, _)| figures.skipped_rows as f64,
            ),
            (
                "runnel_subscription_rejected_rows_total",
                "Rows that the group gave up on.",
                |(figures, _)| figures.rejected_rows as f64,
            ),
        ],
    );
}

/// Adds the output of every definition that is not waiting for a parent.
pub(super) fn add_outputs(view: &View, lags: &Lags, page: &mut Page) {
    let rows = view.catalog.definitions.iter().filter_map(|definition| {
        let figures = view.output_figures(definition)?;
        let lag_seconds = lags.longest_of(definition.binding.as_ref()?.streams());
        Some(([figures.name.clone()], (figures, lag_seconds)))
    });
    Table { labels: ["output"], rows: rows.collect() }.add_to(
        page,
        &[
            ("runnel_pipeline_lag_rows", "Rows still to be processed.", |(figures, _)| {
                figures.lag_rows as f64
            }),
            (
                "runnel_pipeline_lag_seconds",
                "The time since the oldest of those rows arrived.",
                |(_, seconds)| *seconds,
            ),
            ("runnel_pipeline_read_rows_total", "Rows read from the parents.", |(figures, _)| {
                figures.rows_in as f64
            }),
            ("runnel_pipeline_produced_rows_total", "Rows produced.", |(figures, _)| {
                figures.rows_out as f64
            }),
            (
                "runnel_pipeline_failed_rows_total",
                "Rows left out because of an error.",
                |(figures, _)| figures.failed_rows as f64,
            ),
            (
                "runnel_pipeline_late_rows_total",
                "Rows left out because they came too late to correct a result.",
                |(figures, _)| figures.late_rows as f64,
            ),
            (
                "runnel_pipeline_dropped_rows_total",
                "Failed and late rows together.",
                |(figures, _)| figures.dropped_rows as f64,
            ),
            (
                "runnel_pipeline_corrected_rows_total",
                "Rows that came after the watermark had passed them, and were still applied.",
                |(figures, _)| figures.corrected_rows as f64,
            ),
            (
                "runnel_pipeline_stale_rows_total",
                "Rows passed over because the table held a newer one.",
                |(figures, _)| figures.stale_rows as f64,
            ),
            (
                "runnel_pipeline_lost_rows_total",
                "Rows that a parent's retention took first.",
                |(figures, _)| figures.lost_rows as f64,
            ),
        ],
    );
}
