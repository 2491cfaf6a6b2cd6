//! Builds the result of a `SHOW` or `DESCRIBE` statement.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, TimestampNanosecondArray};
use itertools::Itertools;
use runnel_catalog::{Catalog, Rights, Topic};
use runnel_error::Result;
use runnel_language::syntax::{Listing, create_topic_statement};
use runnel_model::{ColumnType, Label};
use runnel_proto::SubscriptionFigures;
use runnel_status::View;

use crate::{
    columns::{NamedColumn, number, text},
    script::Script,
    stream_listing::{list_details, list_names, list_streams},
};

/// Builds a listing, which names only what a user with these `rights` may know of.
pub(crate) fn list(
    mut view: View,
    script: &Script,
    listing: &Listing,
    rights: &Rights,
) -> Result<RecordBatch> {
    let catalog = &Arc::new(view.catalog.visible_to(rights));
    // A subscription's figures also count the rows of streams that its user may not see, so they are
    // computed from the whole catalog.
    if !matches!(listing, Listing::Subscriptions { .. }) {
        view.catalog = catalog.clone();
    }
    let columns = match listing {
        Listing::Topics(name) => {
            let topics = topics(catalog, name.as_ref())?;
            let configs = |topic: &&Topic| {
                let pairs =
                    topic.settings.parameters().iter().map(|(key, value)| format!("{key}={value}"));
                format!("{{{}}}", pairs.format(", "))
            };
            vec![
                text("TopicName", &topics, |topic| topic.name.clone()),
                text("TopicConfigs", &topics, configs),
            ]
        }
        Listing::CreateTopic(name) => {
            let statement =
                create_topic_statement(name, catalog.topic(name)?.settings.parameters());
            vec![
                text("Topic", &[name], |name| *name),
                text("Create Topic", &[statement], String::clone),
            ]
        }
        Listing::Subscriptions { topic, details } => {
            let rows = subscriptions(&view, catalog, topic.as_ref(), *details)?;
            subscription_columns(&rows, *details)
        }
        Listing::Streams => list_streams(&view),
        Listing::Users => user_columns(catalog),
        Listing::Names(pattern) => list_names(&view, script, pattern.as_ref())?,
        Listing::Details(name) => list_details(&view, script, name)?,
        Listing::Columns(name) => {
            let schema = script.stream(catalog, name)?.layout.query_schema();
            let columns = schema.columns();
            vec![
                text("ColumnName", columns, |column| column.name.clone()),
                text("DataType", columns, |column| column.kind),
                text("Category", columns, |column| column.category),
            ]
        }
    };
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// The subscriptions to `topic`, or else to all topics. One that has no consumer and is not declared
/// is listed only with `details`.
fn subscriptions(
    view: &View,
    visible: &Catalog,
    topic: Option<&Label>,
    details: bool,
) -> Result<Vec<SubscriptionFigures>> {
    let is_kafka_topic = |name: &Label| {
        let stream = name.parse().ok().and_then(|name| visible.streams.find(&name));
        stream.is_some_and(|stream| stream.is_fetchable())
    };
    let topics = match topics(visible, topic) {
        Err(_) if topic.is_some_and(is_kafka_topic) => Vec::new(),
        found => found?,
    };
    let mut rows = Vec::new();
    for topic in topics {
        for subscription in visible.subscriptions.of_topic(topic.id) {
            let figures = view.subscription_figures(subscription, topic);
            if details
                || !figures.consumers.is_empty()
                || view.catalog.is_declared(&subscription.group, &topic.name)
            {
                rows.push(figures);
            }
        }
    }
    let of_kafka = visible
        .kafka_subscriptions
        .iter()
        .filter_map(|subscription| view.kafka_figures(subscription))
        .filter(|figures| topic.is_none_or(|topic| figures.topic == **topic))
        .filter(|figures| details || !figures.consumers.is_empty());
    rows.extend(of_kafka);
    Ok(rows)
}

fn subscription_columns(rows: &[SubscriptionFigures], details: bool) -> Vec<NamedColumn> {
    let mut columns = vec![
        text("SubscriptionID", rows, |row| row.id.clone()),
        text("TopicName", rows, |row| row.topic.clone()),
        text("ConsumerGroupName", rows, |row| row.group.clone()),
        text("SubscribedConsumers", rows, |row| format!("[{}]", row.consumers.join(", "))),
    ];
    if details {
        let commits: TimestampNanosecondArray =
            rows.iter().map(|row| row.last_commit_nanos).collect();
        columns.extend([
            text("State", rows, |row| row.state.clone()),
            number("LagRows", rows, |row| Some(row.lag_rows)),
            number("InFlightRows", rows, |row| Some(row.in_flight_rows)),
            number("CommittedRows", rows, |row| Some(row.committed_rows)),
            number("RedeliveredRows", rows, |row| Some(row.redelivered_rows)),
            number("LostRows", rows, |row| Some(row.lost_rows)),
            number("SkippedRows", rows, |row| Some(row.skipped_rows)),
            number("RejectedRows", rows, |row| Some(row.rejected_rows)),
            ("LastCommitTime", Arc::new(commits.with_data_type(ColumnType::Timestamp.arrow()))),
        ]);
    }
    columns
}

fn user_columns(catalog: &Catalog) -> Vec<NamedColumn> {
    let users = catalog.users.iter().collect_vec();
    vec![
        text("User", &users, |user| user.name.clone()),
        ("System", Arc::new(users.iter().map(|user| user.is_system).collect::<BooleanArray>())),
        (
            "Metrics",
            Arc::new(users.iter().map(|user| user.sees_all_metrics).collect::<BooleanArray>()),
        ),
        text("Grants", &users, |user| user.grants.iter().join("; ")),
        text("Owner", &users, |user| user.owner.clone()),
    ]
}

/// The topic that is named, or else all topics.
fn topics<'a>(catalog: &'a Catalog, only: Option<&Label>) -> Result<Vec<&'a Topic>> {
    match only {
        Some(name) => Ok(vec![catalog.topic(name)?]),
        None => Ok(catalog.topics().map(Arc::as_ref).collect()),
    }
}
