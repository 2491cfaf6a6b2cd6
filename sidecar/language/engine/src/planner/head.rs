//! Plans the head of a definition: the logs and stages that bring rows to its first operator.

use itertools::Itertools;
use runnel_expression::TypedExpr;
use runnel_model::{Column, Invalid, Partitioning, Retention, Schema, kafka, time::Precision};
use runnel_syntax::{Definition, Diagnostic, Head, Join, JoinKind, Locate, StreamRef};

use super::builder::PlanBuilder;
use crate::{
    join::check::CheckedJoin,
    layout::{Layout, StreamKind},
    parent::Parent,
    plan::{Plan, PlannedLog},
    stage::{Source, Stage},
    transform::{Projection, Transform, Transforms},
};

impl PlanBuilder {
    /// Plans the definition's head, and returns a builder that is ready for its first operator.
    pub(super) fn from_head(
        definition: &Definition,
        parents: &[Parent],
        precision: Precision,
    ) -> Result<Self, Diagnostic> {
        let mut plan = Plan {
            logs: Vec::new(),
            stages: Vec::new(),
            state_fingerprint: Vec::new(),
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
                plan.retention = Retention::of_age(*retention);
                plan.serves_kafka = true;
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
        plan.logs.push(PlannedLog { layout: layout.clone(), colocated_with: None });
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
) -> Result<PlanBuilder, Diagnostic> {
    let schema = parents[0].original_scope(precision).schema;
    let mut inputs = Vec::new();
    for (index, (name, parent)) in names.iter().zip(parents).enumerate() {
        let own = parent.original_scope(precision).schema;
        if parents[..index].iter().any(|earlier| earlier.name == parent.name) {
            return Err(Diagnostic::new(name.at, format_args!("{} appears twice", parent.name)));
        }
        if own.kinds().ne(schema.kinds()) {
            let first = &parents[0].name;
            let own = own.kinds().join(", ");
            let all = schema.kinds().join(", ");
            return Err(Diagnostic::new(
                name.at,
                format_args!(
                    "a union needs equal column types, but this has {own}, and {first} has {all}"
                ),
            ));
        }
        let columns =
            schema.columns().iter().enumerate().skip(1).map(|(position, column)| {
                (column.clone(), TypedExpr::column(position, column.kind))
            });
        inputs.push((index, Transform::Project(Projection::new(columns.collect()).at(name.at)?)));
    }
    let count = parents.iter().map(|parent| parent.layout.partitioning.count).fold(1, u16::max);
    // With no key, all the rows of one input partition go to one output partition, so they stay in
    // order.
    let partitioning = Partitioning { count, key: Vec::new() };
    Ok(gather(plan, inputs, schema, partitioning, None, precision))
}

fn join(
    mut plan: Plan,
    tree: &Join,
    parents: [&Parent; 2],
    precision: Precision,
    at: usize,
) -> Result<PlanBuilder, Diagnostic> {
    let CheckedJoin { schema, inputs, partitioning, operator } =
        CheckedJoin::check(tree, parents, precision, at)?;
    let inputs = match &inputs[..] {
        [(_, left), (_, right)] if parents[0].name == parents[1].name => {
            vec![(0, Transform::Duplicate(Box::new([left.clone(), right.clone()])))]
        }
        _ => inputs
            .into_iter()
            .map(|(side, projection)| (side as usize, Transform::Project(projection)))
            .collect(),
    };
    let table = match tree.kind {
        JoinKind::Table(side) => Some(Source::Parent(side as usize)),
        JoinKind::Within(_) => None,
    };
    plan.state_fingerprint
        .extend(tree.columns.iter().map(|[left, right]| format!("{}={}", left.value, right.value)));
    plan.state_fingerprint.push(match table {
        Some(table) => format!("table {}", table == Source::Parent(0)),
        None => format!("outer {}", tree.outer.map_or(0, |side| side as u8 + 1)),
    });
    let mut planner = gather(plan, inputs, schema, partitioning, table, precision);
    planner.add_stateful(operator);
    Ok(planner)
}

/// Plans one stage for each parent, which applies that parent's transform and writes to a shared
/// exchange.
fn gather(
    mut plan: Plan,
    inputs: Vec<(usize, Transform)>,
    schema: Schema,
    partitioning: Partitioning,
    colocated_with: Option<Source>,
    precision: Precision,
) -> PlanBuilder {
    let layout = Layout { kind: StreamKind::Exchange, schema, partitioning, has_offsets: false };
    for (parent, transform) in inputs {
        let mut before = Transforms::none(&layout.schema);
        before.push(transform);
        plan.stages.push(Stage {
            input: Source::Parent(parent),
            output: 0,
            spreads_sources: true,
            layout: layout.clone(),
            before,
            operator: None,
            upsert_key: None,
        });
    }
    plan.logs.push(PlannedLog { layout: layout.clone(), colocated_with });
    PlanBuilder::reading(plan, Source::Log(0), &layout, precision)
}
