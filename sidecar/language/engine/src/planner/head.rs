//! Plans the head of a definition: the logs and stages that bring rows to its first operator.

use itertools::Itertools;
use runnel_expression::TypedExpr;
use runnel_model::{
    Column, Invalid, Name, Partitioning, Retention, Schema, kafka, time::Precision,
};
use runnel_rows::{Layout, Mutability, StreamKind};
use runnel_stateless::{Projection, Transform, Transforms};
use runnel_syntax::{Definition, Diagnostic, Head, Join, JoinKind, Locate, StreamRef};

use super::builder::PlanBuilder;
use crate::{
    aggregate::check::BOUNDS,
    join::check::CheckedJoin,
    operator::StatefulOperator,
    parent::Parent,
    plan::{Plan, PlannedLog},
    stage::{Source, Stage},
};

impl PlanBuilder {
    /// Plans the definition's head, and returns a builder that is ready for its first operator.
    pub(super) fn from_head(
        definition: &Definition,
        parents: &[Parent],
        precision: Precision,
    ) -> Result<Self, Diagnostic> {
        let mut plan = Plan::default();
        let at = definition.head.at;
        let (kind, partitions) = match &definition.head.value {
            Head::Stream(_) => {
                let mut planner =
                    Self::reading(plan, Source::Parent(0), &parents[0].layout, precision);
                planner.series_key = Some(series_key(&parents[0], precision));
                return Ok(planner);
            }
            Head::Union(names) => return union(plan, names, parents, precision),
            Head::Join(tree) => return join(plan, tree, parents, precision, at),
            Head::Topic { partitions, retention } => {
                plan.retention = Retention::of_age(*retention);

                (StreamKind::Stored, *partitions)
            }
            Head::KafkaIn { partitions } if definition.operators.is_empty() => {
                (StreamKind::Unstored, *partitions)
            }
            Head::KafkaIn { partitions } => (StreamKind::Relay, *partitions),
        };
        let partitioning = Partitioning { count: partitions, key: Vec::new() };
        let mut layout = Layout::of_stream(kind, kafka_schema().at(at)?, partitioning);
        plan.logs.push(PlannedLog { layout: layout.clone(), colocated_with: None });
        layout.mutability = Mutability::of_kafka_records();
        let mut planner = Self::reading(plan, Source::Log(0), &layout, precision);
        planner.has_ended = !layout.kind.is_hidden();
        Ok(planner)
    }
}

/// The columns that tell a parent's devices apart: a table's key without its window, or else its tags,
/// or else the key that it was partitioned by.
fn series_key(parent: &Parent, precision: Precision) -> Vec<Name> {
    let Layout { mutability, partitioning, .. } = &parent.layout;
    let tags = parent.original_scope(precision).schema.tags();
    match &mutability.key[..] {
        [] if tags.is_empty() => partitioning.key.clone(),
        [] => tags,
        key => key.iter().filter(|name| !BOUNDS.contains(&&***name)).cloned().collect(),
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
        inputs.push((index, vec![Projection::new(columns.collect()).at(name.at)?]));
    }
    let count = parents.iter().map(|parent| parent.layout.partitioning.count).fold(1, u16::max);
    // With no key, all the rows of one input partition go to one output partition, so they stay in
    // order.
    let partitioning = Partitioning { count, key: Vec::new() };
    Ok(gather(plan, parents, inputs, schema, partitioning, None, precision))
}

fn join(
    mut plan: Plan,
    tree: &Join,
    parents: &[Parent],
    precision: Precision,
    at: usize,
) -> Result<PlanBuilder, Diagnostic> {
    let CheckedJoin { schema, inputs, partitioning, operator } =
        CheckedJoin::check(tree, [&parents[0], &parents[1]], precision, at)?;
    let inputs = match &inputs[..] {
        [(_, left), (_, right)] if parents[0].name == parents[1].name => {
            vec![(0, vec![left.clone(), right.clone()])]
        }
        _ => {
            inputs.into_iter().map(|(side, projection)| (side as usize, vec![projection])).collect()
        }
    };
    let table = match tree.kind {
        JoinKind::Table(side) => Some(Source::Parent(side as usize)),
        JoinKind::Within(_) => None,
    };
    plan.describe_state(
        tree.columns.iter().map(|[left, right]| format!("{}={}", left.value, right.value)),
    );
    plan.describe_state([match table {
        Some(table) => format!("table {}", table == Source::Parent(0)),
        None => format!("outer {}", tree.outer.map_or(0, |side| side as u8 + 1)),
    }]);
    let mut planner = gather(plan, parents, inputs, schema, partitioning, table, precision);
    match &operator {
        StatefulOperator::Interval(join) => {
            planner.mutability = join.mutability(&planner.mutability)
        }
        _ => planner.mutability.allow_withdrawals(),
    }
    planner.add_stateful(operator);
    Ok(planner)
}

/// Plans one stage for each of the `inputs`, all of which write to one exchange. An input is the index
/// of a parent, and a projection for each row that the stage makes of a row of that parent.
fn gather(
    mut plan: Plan,
    parents: &[Parent],
    inputs: Vec<(usize, Vec<Projection>)>,
    schema: Schema,
    partitioning: Partitioning,
    colocated_with: Option<Source>,
    precision: Precision,
) -> PlanBuilder {
    let reads = |parent: usize| &parents[parent].layout.mutability;
    let layout = Layout {
        has_offsets: false,
        mutability: inputs
            .iter()
            .map(|input| reads(input.0))
            .fold(Mutability::default(), Mutability::mixed_with),
        ..Layout::of_stream(StreamKind::Exchange, schema, partitioning)
    };
    for (parent, projections) in inputs {
        let mut transforms = projections.into_iter().map(|projection| {
            let mut transforms = Transforms::none(&layout.schema);
            transforms.push(Transform::Project(projection));
            transforms
        });
        if let Some(before) = transforms.next() {
            let stage = Stage::new(
                Source::Parent(parent),
                reads(parent).clone(),
                before,
                0,
                layout.clone(),
            );
            plan.stages.push(Stage { spreads_sources: true, twin: transforms.next(), ..stage });
        }
    }
    plan.logs.push(PlannedLog { layout: layout.clone(), colocated_with });
    PlanBuilder::reading(plan, Source::Log(0), &layout, precision)
}
