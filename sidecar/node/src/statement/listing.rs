//! `SHOW` and `DESCRIBE`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use itertools::Itertools;
use runnel_language::syntax::{Listing, create_topic_statement};
use runnel_model::{ColumnType, Label};

use super::Script;
use crate::{
    access::Rights,
    catalog::{Catalog, Topic},
    error::Result,
    view::View,
};

pub(super) type NamedColumn = (&'static str, ArrayRef);

impl View {
    pub(super) fn list(
        mut self,
        script: &Script,
        listing: &Listing,
        rights: &Rights,
    ) -> Result<RecordBatch> {
        let catalog = &Arc::new(self.catalog.visible_to(rights));
        // A subscription's figures take in the streams that its user may not see.
        if !matches!(listing, Listing::Subscriptions { .. }) {
            self.catalog = catalog.clone();
        }
        let columns = match listing {
            Listing::Topics(name) => {
                let topics = topics(catalog, name.as_ref())?;
                let configs = |topic: &&Topic| {
                    let pairs = topic
                        .settings
                        .parameters()
                        .iter()
                        .map(|(key, value)| format!("{key}={value}"));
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
                self.subscriptions(catalog, topic.as_ref(), *details)?
            }
            Listing::Streams => self.streams(),
            Listing::Users => users(catalog),
            Listing::Names(pattern) => self.names(script, pattern.as_ref())?,
            Listing::Details(name) => self.details(script, name)?,
            Listing::Columns(name) => {
                let columns = script.stream(catalog, name)?.layout.schema.columns();
                vec![
                    text("ColumnName", columns, |column| column.name.clone()),
                    text("DataType", columns, |column| column.kind),
                    text("Category", columns, |column| column.category),
                ]
            }
        };
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    /// With `details`, also the kept progress of groups that have left.
    fn subscriptions(
        &self,
        visible: &Catalog,
        topic: Option<&Label>,
        details: bool,
    ) -> Result<Vec<NamedColumn>> {
        let of_kafka = visible.kafka_subscriptions.iter().filter_map(|it| self.kafka_figures(it));
        let of_kafka =
            of_kafka.filter(|it| topic.is_none_or(|topic| it.topic == **topic)).collect_vec();
        let is_kafka_topic = |name: &Label| {
            name.parse()
                .is_ok_and(|name| visible.streams.find(&name).is_some_and(|it| it.serves_kafka))
        };
        let topics = topics(visible, topic).or_else(|missing| {
            if topic.is_some_and(is_kafka_topic) { Ok(Vec::new()) } else { Err(missing) }
        })?;
        let mut rows = Vec::new();
        for topic in topics {
            for subscription in visible.subscriptions.of_topic(topic.id) {
                let figures = self.subscription_figures(subscription, topic);
                if details
                    || !figures.consumers.is_empty()
                    || self.catalog.is_declared(&subscription.group, &topic.name)
                {
                    rows.push(figures);
                }
            }
        }
        rows.extend(of_kafka.into_iter().filter(|it| details || !it.consumers.is_empty()));
        let mut columns = vec![
            text("SubscriptionID", &rows, |row| row.id.clone()),
            text("TopicName", &rows, |row| row.topic.clone()),
            text("ConsumerGroupName", &rows, |row| row.group.clone()),
            text("SubscribedConsumers", &rows, |row| format!("[{}]", row.consumers.join(", "))),
        ];
        if details {
            let commits: TimestampNanosecondArray =
                rows.iter().map(|row| row.last_commit_nanos).collect();
            columns.extend([
                text("State", &rows, |row| row.state.clone()),
                number("LagRows", &rows, |row| Some(row.lag_rows)),
                number("InFlightRows", &rows, |row| Some(row.in_flight_rows)),
                number("CommittedRows", &rows, |row| Some(row.committed_rows)),
                number("RedeliveredRows", &rows, |row| Some(row.redelivered_rows)),
                number("LostRows", &rows, |row| Some(row.lost_rows)),
                number("SkippedRows", &rows, |row| Some(row.skipped_rows)),
                ("LastCommitTime", Arc::new(commits.with_data_type(ColumnType::Timestamp.arrow()))),
            ]);
        }
        Ok(columns)
    }
}

fn users(catalog: &Catalog) -> Vec<NamedColumn> {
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

fn topics<'a>(catalog: &'a Catalog, only: Option<&Label>) -> Result<Vec<&'a Topic>> {
    match only {
        Some(name) => Ok(vec![catalog.topic(name)?]),
        None => Ok(catalog.topics().map(Arc::as_ref).collect()),
    }
}

pub(super) fn text<R, T: ToString>(
    name: &'static str,
    rows: &[R],
    cell: impl Fn(&R) -> T,
) -> NamedColumn {
    (name, Arc::new(StringArray::from_iter_values(rows.iter().map(|row| cell(row).to_string()))))
}

pub(super) fn number<R>(
    name: &'static str,
    rows: &[R],
    cell: impl Fn(&R) -> Option<u64>,
) -> NamedColumn {
    (name, Arc::new(rows.iter().map(|row| cell(row).map(u64::cast_signed)).collect::<Int64Array>()))
}
