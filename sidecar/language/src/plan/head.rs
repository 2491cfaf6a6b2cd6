//! The logs and stages that bring a definition's rows to its first operator.

use itertools::Itertools;
use runnel_model::{Column, Invalid, Partitioning, Retention, Schema, kafka, time::Precision};

use super::{Parent, Plan, PlannedLog, Planner, Source};
use crate::{
    Diagnostic, Layout, Stage, StreamKind,
    diagnostic::Locate,
    expression::Typed,
    join::Joined,
    syntax::{Definition, Head, Join, Partner, StreamRef},
    transform::{Projection, Transform, Transforms},
};

impl Planner {
    pub(super) fn at_head(
        definition: &Definition,
        parents: &[Parent],
        precision: Precision,
    ) -> Result<Self, Diagnostic> {
        let mut plan = Plan {
            logs: Vec::new(),
            stages: Vec::new(),
            state_meaning: Vec::new(),
            retention: Retention::UNLIMITED,
            serves_kafka: false,
            backfills: false,
        };
        let at = definition.head.at;
        let (kind, partitions) = match &definition.head.value {
            Head::Stream(_) => {
                return Ok(Self::reading(plan, Source::Parent(0), &parents[0].layout, precision));
            }
            Head::Union(names) => return union(plan, names, parents, precision),
            Head::Join(tree) => return join(plan, tree, [&parents[0], &parents[1]], precision, at),
            Head::Topic { partitions, retention } => {
                (plan.retention, plan.serves_kafka) = (Retention::of_age(*retention), true);
                (StreamKind::Stored, *partitions)
            }
            Head::KafkaIn { partitions } if definition.operators.is_empty() => {
                (StreamKind::Unstored, *partitions)
            }
            Head::KafkaIn { partitions } => (StreamKind::Relay, *partitions),
        };
        let partitioning = Partitioning { count: partitions, key: Vec::new() };
        let layout =
            Layout { kind, schema: kafka_schema().at(at)?, partitioning, has_offsets: true };
        plan.logs.push(PlannedLog { layout: layout.clone(), beside: None });
        let mut planner = Self::reading(plan, Source::Log(0), &layout, precision);
        planner.has_ended = !layout.kind.is_hidden();
        Ok(planner)
    }
}

fn kafka_schema() -> Result<Schema, Invalid> {
    let columns = kafka::COLUMNS.map(|name| Column::parse(name, "blob", ""));
    Schema::new(columns.into_iter().collect::<Result<Vec<_>, _>>()?)
}

fn union(
    plan: Plan,
    names: &[StreamRef],
    parents: &[Parent],
    precision: Precision,
) -> Result<Planner, Diagnostic> {
    let schema = parents[0].fixed_scope(precision).schema;
    let mut entries = Vec::new();
    for (index, (name, parent)) in names.iter().zip(parents).enumerate() {
        let own = parent.fixed_scope(precision).schema;
        if parents[..index].iter().any(|earlier| earlier.name == parent.name) {
            return Err(Diagnostic::new(name.at, format_args!("{} appears twice", parent.name)));
        }
        if own.kinds().ne(schema.kinds()) {
            let (first, own, all) =
                (&parents[0].name, own.kinds().join(", "), schema.kinds().join(", "));
            return Err(Diagnostic::new(
                name.at,
                format_args!(
                    "a union needs equal column types, but this has {own}, and {first} has {all}"
                ),
            ));
        }
        let columns = schema
            .columns()
            .iter()
            .enumerate()
            .skip(1)
            .map(|(position, it)| (it.clone(), Typed::column(position, it.kind)));
        entries.push((index, Transform::Project(Projection::new(columns.collect()).at(name.at)?)));
    }
    let count = parents.iter().map(|it| it.layout.partitioning.count).fold(1, u16::max);
    // Each stream's rows stay in order, since those of one partition go to one partition.
    let partitioning = Partitioning { count, key: Vec::new() };
    Ok(gather(plan, entries, schema, partitioning, None, precision))
}

fn join(
    mut plan: Plan,
    tree: &Join,
    parents: [&Parent; 2],
    precision: Precision,
    at: usize,
) -> Result<Planner, Diagnostic> {
    let Joined { schema, entries, partitioning, operator } =
        Joined::check(tree, parents, precision, at)?;
    let entries = match &entries[..] {
        [(_, left), (_, right)] if parents[0].name == parents[1].name => {
            vec![(0, Transform::Fork(Box::new([left.clone(), right.clone()])))]
        }
        _ => {
            entries.into_iter().map(|(side, it)| (side as usize, Transform::Project(it))).collect()
        }
    };
    let table = match tree.partner {
        Partner::Table(side) => Some(Source::Parent(side as usize)),
        Partner::Within(_) => None,
    };
    plan.state_meaning
        .extend(tree.columns.iter().map(|[left, right]| format!("{}={}", left.value, right.value)));
    plan.state_meaning.push(match table {
        Some(table) => format!("table {}", table == Source::Parent(0)),
        None => format!("outer {}", tree.outer.map_or(0, |side| side as u8 + 1)),
    });
    let mut planner = gather(plan, entries, schema, partitioning, table, precision);
    planner.add_stateful(operator);
    Ok(planner)
}

/// Sends the rows of several parents, each through its own transform, to one exchange.
fn gather(
    mut plan: Plan,
    entries: Vec<(usize, Transform)>,
    schema: Schema,
    partitioning: Partitioning,
    beside: Option<Source>,
    precision: Precision,
) -> Planner {
    let layout = Layout { kind: StreamKind::Exchange, schema, partitioning, has_offsets: false };
    for (parent, transform) in entries {
        let mut before = Transforms::none(&layout.schema);
        before.push(transform);
        plan.stages.push(Stage {
            input: Source::Parent(parent),
            output: 0,
            spreads_sources: true,
            layout: layout.clone(),
            before,
            operator: None,
            keeps_last_by: None,
        });
    }
    plan.logs.push(PlannedLog { layout: layout.clone(), beside });
    Planner::reading(plan, Source::Log(0), &layout, precision)
}
