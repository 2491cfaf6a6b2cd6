//! The metrics of subscriptions and of pipelines' outputs, which are the figures of their statuses.

use runnel_telemetry::Page;

use super::{Table, lag::Lags};
use crate::{catalog::Catalog, view::View};

pub(super) fn show_subscriptions(view: &View, visible: &Catalog, lags: &Lags, page: &mut Page) {
    let of_topics = visible
        .topics()
        .flat_map(|topic| visible.subscriptions.of_topic(topic.id).map(move |it| (topic, it)));
    let rows = of_topics.map(|(topic, subscription)| {
        let figures = view.subscription_figures(subscription, topic);
        let readers =
            view.catalog.feeds(subscription).iter().map(|feed| feed.reader).collect::<Vec<_>>();
        (
            [figures.topic.clone(), figures.group.clone(), String::new()],
            (figures, lags.longest_of(readers)),
        )
    });
    let of_kafka = visible.kafka_subscriptions.iter().filter_map(|subscription| {
        let figures = view.kafka_figures(subscription)?;
        Some((
            [figures.topic.clone(), figures.group.clone(), "kafka".into()],
            (figures, lags.longest_of([subscription.id])),
        ))
    });
    Table { labels: ["topic", "group", "protocol"], rows: rows.chain(of_kafka).collect() }.show(
        page,
        &[
            (
                "runnel_subscription_lag_rows",
                "Rows that the group has not yet committed or passed over.",
                |(it, _)| it.lag_rows as f64,
            ),
            (
                "runnel_subscription_lag_seconds",
                "The time since the oldest of those rows arrived.",
                |(_, seconds)| *seconds,
            ),
            ("runnel_subscription_consumers", "The group's consumers on the topic.", |(it, _)| {
                it.consumers.len() as f64
            }),
            ("runnel_subscription_in_flight_rows", "Rows in consumers' hands.", |(it, _)| {
                it.in_flight_rows as f64
            }),
            (
                "runnel_subscription_committed_rows_total",
                "Rows delivered and committed.",
                |(it, _)| it.committed_rows as f64,
            ),
            ("runnel_subscription_redelivered_rows_total", "Rows handed out again.", |(it, _)| {
                it.redelivered_rows as f64
            }),
            (
                "runnel_subscription_lost_rows_total",
                "Rows that retention removed before the group committed them.",
                |(it, _)| it.lost_rows as f64,
            ),
            (
                "runnel_subscription_skipped_rows_total",
                "Rows passed over for want of a privilege.",
                |(it, _)| it.skipped_rows as f64,
            ),
        ],
    );
}

pub(super) fn show_outputs(view: &View, lags: &Lags, page: &mut Page) {
    let rows = view.catalog.definitions.iter().filter_map(|definition| {
        let (figures, binding) = (view.output_figures(definition)?, definition.binding.as_ref()?);
        Some(([figures.name.clone()], (figures, lags.longest_of(binding.outputs.iter().copied()))))
    });
    Table { labels: ["output"], rows: rows.collect() }.show(
        page,
        &[
            ("runnel_pipeline_lag_rows", "Rows still to be processed.", |(it, _)| {
                it.lag_rows as f64
            }),
            (
                "runnel_pipeline_lag_seconds",
                "The time since the oldest of those rows arrived.",
                |(_, seconds)| *seconds,
            ),
            ("runnel_pipeline_read_rows_total", "Rows read from the parents.", |(it, _)| {
                it.rows_in as f64
            }),
            ("runnel_pipeline_produced_rows_total", "Rows produced.", |(it, _)| it.rows_out as f64),
            (
                "runnel_pipeline_failed_rows_total",
                "Rows left out because of an error.",
                |(it, _)| it.failed_rows as f64,
            ),
            (
                "runnel_pipeline_late_rows_total",
                "Rows left out because the watermark had passed them.",
                |(it, _)| it.late_rows as f64,
            ),
            (
                "runnel_pipeline_lost_rows_total",
                "Rows that a parent's retention took first.",
                |(it, _)| it.lost_rows as f64,
            ),
        ],
    );
}
