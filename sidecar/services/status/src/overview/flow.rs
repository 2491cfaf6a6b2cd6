//! The graph through which rows flow: sources, streams, pipelines, topics, groups and sinks.

use std::{collections::BTreeMap, sync::Arc};

use indexmap::IndexMap;
use itertools::Itertools;
use runnel_catalog::{Catalog, Definition, Origin, Rights, Stream, Topic};
use runnel_language::{StreamKind, syntax::create_topic_statement};
use runnel_model::StreamName;
use runnel_proto::{ConnectorReport, OutputFigures, SubscriptionFigures};
use runnel_region::Log;
use serde::Serialize;

use crate::view::View;

/// Every topic could cover every stream.
const MAX_STREAMS_OF_TOPIC: usize = 2_000;

/// What has a name of its own. A pipeline has that of its output.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Stream,
    Topic,
    Group,
}

/// A vertex of the graph.
#[derive(Default, Serialize)]
pub(super) struct Part {
    kind: Kind,
    name: String,
    /// Such as "table", "pipeline", "live topic" or "postgres sink".
    role: String,
    /// The parts that it gets its rows from, by their indexes.
    inputs: Vec<usize>,
    /// The rows that have ever passed through it. A rate follows from two readings.
    passed_rows: Option<u64>,
    lag_rows: Option<u64>,
    trouble: Option<String>,
    /// The text that defines it.
    definition: Option<String>,
    /// `None` unless it is a stream whose rows are stored.
    stored: Option<Stored>,
    subscriptions: Vec<SubscriptionFigures>,
}

#[derive(Serialize)]
struct Stored {
    partitions: u16,
    /// `None` for a table, as is `bytes`.
    rows: Option<u64>,
    bytes: Option<u64>,
}

pub(super) struct Flow(IndexMap<(Kind, String), Part>);

impl Flow {
    pub(super) fn parts(mut view: View, rights: &Rights) -> Vec<Part> {
        let visible = Arc::new(view.catalog.visible_to(rights));
        // A subscription's figures also count the rows of streams that its user may not see.
        let groups = groups(&view, &visible, rights);
        view.catalog = visible.clone();

        let mut flow = Self(IndexMap::new());
        visible.streams.iter().for_each(|stream| flow.add(stream_part(&view, stream)));
        visible.definitions.iter().for_each(|definition| flow.add_definition(&view, definition));
        for definition in visible.definitions.iter() {
            let name = definition.name.to_string();
            for parent in definition.parents.iter().unique() {
                flow.link((Kind::Stream, &parent.to_string()), (Kind::Stream, &name));
            }
        }
        visible.topics().for_each(|topic| flow.add_topic(&visible, topic));
        groups.into_iter().for_each(|(name, group)| flow.add_group(&name, group));
        flow.0.into_values().collect()
    }

    fn add(&mut self, part: Part) {
        self.0.insert((part.kind, part.name.clone()), part);
    }

    /// Does nothing if either is missing.
    fn link(&mut self, from: (Kind, &str), to: (Kind, &str)) {
        let input = self.0.get_index_of(&(from.0, from.1.to_owned()));
        if let Some(part) = self.0.get_mut(&(to.0, to.1.to_owned())) {
            part.inputs.extend(input);
        }
    }

    fn add_definition(&mut self, view: &View, definition: &Definition) {
        let name = definition.name.to_string();
        let part =
            self.0.entry((Kind::Stream, name.clone())).or_insert(Part { name, ..Part::default() });
        part.definition = Some(definition.text.to_string());
        if definition.parents.is_empty() {
            return;
        }
        let figures = view.output_figures(definition);
        part.role = if part.role == "table" { "pipeline to a table" } else { "pipeline" }.into();
        part.passed_rows = figures.as_ref().map(|figures| figures.rows_out);
        part.lag_rows = figures.as_ref().map(|figures| figures.lag_rows);
        part.trouble = match figures {
            _ if definition.is_stopped => Some("It is stopped.".into()),
            None => Some("It waits for a stream that it reads.".into()),
            Some(OutputFigures { lost_rows: rows @ 1.., .. }) => Some(lost(rows)),
            Some(OutputFigures { dropped_rows: rows @ 1.., .. }) => {
                Some(format!("It has rejected {rows} rows."))
            }
            Some(_) => None,
        };
    }

    fn add_topic(&mut self, catalog: &Catalog, topic: &Topic) {
        let name = topic.name.to_string();
        let streams = catalog.streams_covered_by(topic);
        let unfit = streams.iter().find_map(|stream| catalog.filter_for(topic, stream).err());
        self.add(Part {
            kind: Kind::Topic,
            name: name.clone(),
            role: format!("{} topic", topic.settings.mode()),
            trouble: unfit.map(|cause| cause.to_string()),
            definition: Some(create_topic_statement(&topic.name, topic.settings.parameters())),
            ..Part::default()
        });
        for stream in streams.iter().take(MAX_STREAMS_OF_TOPIC) {
            self.link((Kind::Stream, &stream.name.to_string()), (Kind::Topic, &name));
        }
    }

    fn add_group(&mut self, name: &str, Group { subscriptions, reports }: Group) {
        let (inputs, subscriptions): (Vec<_>, Vec<_>) = subscriptions.into_iter().unzip();
        let sum = |of: fn(&SubscriptionFigures) -> u64| subscriptions.iter().map(of).sum::<u64>();
        let mut part = Part {
            kind: Kind::Group,
            name: name.into(),
            role: reports
                .first()
                .map_or("group".into(), |report| format!("{} sink", report.system)),
            passed_rows: Some(sum(|figures| figures.committed_rows)),
            lag_rows: Some(sum(|figures| figures.lag_rows)),
            ..Part::default()
        };
        let source = reports.first().filter(|_| name.starts_with("source-"));
        if let Some(source) = source {
            part.role = format!("{} source", source.system);
            part.passed_rows = Some(reports.iter().map(|report| report.rows).sum());
            part.lag_rows = reports.iter().map(|report| report.lag_rows).sum();
        }
        let held_back = reports.iter().find(|report| !report.is_running);
        let is_unattended =
            |figures: &SubscriptionFigures| figures.lag_rows > 0 && figures.consumers.is_empty();
        part.trouble = match (held_back, sum(|figures| figures.lost_rows)) {
            (Some(report), _) => {
                Some(report.last_error.clone().unwrap_or("It is starting.".into()))
            }
            (None, rows @ 1..) => Some(lost(rows)),
            _ => subscriptions
                .iter()
                .any(is_unattended)
                .then(|| "Rows are waiting, and it has no consumer.".into()),
        };
        self.add(Part { subscriptions, ..part });

        inputs.iter().for_each(|(kind, input)| self.link((*kind, input), (Kind::Group, name)));
        if let Some(stream) = source.and_then(|source| source.subject.parse::<StreamName>().ok()) {
            self.link((Kind::Group, name), (Kind::Stream, &stream.to_string()));
        }
    }
}

/// A consumer group, or the one that a connector's replicas join.
#[derive(Default)]
struct Group {
    /// Each with the part that it reads.
    subscriptions: Vec<((Kind, String), SubscriptionFigures)>,
    reports: Vec<ConnectorReport>,
}

fn groups(view: &View, visible: &Catalog, rights: &Rights) -> BTreeMap<String, Group> {
    let of_topics = visible.topics().flat_map(|topic| {
        let subscriptions = visible.subscriptions.of_topic(topic.id);
        subscriptions.map(|each| {
            ((Kind::Topic, topic.name.to_string()), view.subscription_figures(each, topic))
        })
    });
    let of_kafka = visible.kafka_subscriptions.iter().filter_map(|each| {
        Some((
            (Kind::Stream, visible.streams.get(each.stream)?.name.to_string()),
            view.kafka_figures(each)?,
        ))
    });
    let mut groups = BTreeMap::<String, Group>::new();
    for subscription in of_topics.chain(of_kafka) {
        groups.entry(subscription.1.group.clone()).or_default().subscriptions.push(subscription);
    }
    for (name, reports) in &view.activities.reports {
        if rights.is_system() || visible.groups.find(name).is_some() {
            groups.entry(name.to_string()).or_default().reports.clone_from(reports);
        }
    }
    groups
}

fn stream_part(view: &View, stream: &Stream) -> Part {
    let logs = view.logs(stream);
    let is_log = stream.layout.kind == StreamKind::Stored;
    let stored = Stored {
        partitions: stream.layout.partitioning.count,
        rows: is_log.then(|| logs.iter().map(Log::kept_rows).sum()),
        bytes: is_log.then(|| logs.iter().map(Log::kept_bytes).sum()),
    };
    let role = match stream.origin {
        Origin::Rejected => "rejected rows",
        _ if stream.is_table() => "table",
        _ => "stream",
    };
    Part {
        name: stream.name.to_string(),
        role: role.into(),
        passed_rows: is_log.then(|| logs.iter().map(|log| log.end).sum()),
        stored: (is_log || stream.is_table()).then_some(stored),
        ..Part::default()
    }
}

fn lost(rows: u64) -> String {
    format!("Retention removed {rows} rows before it had read them.")
}
