//! Adds a definition's operators to its plan, one at a time, and decides where stages end.

use std::{mem, time::Duration};

use runnel_expression::Scope;
use runnel_model::{Name, Partitioning, Retention, time::Precision};
use runnel_syntax::{Diagnostic, Grouping, Locate, Located, Operator};

use crate::{
    aggregate::{aggregation::Aggregation, window},
    layout::{Layout, StreamKind},
    operator::StatefulOperator,
    parent::Parent,
    plan::{Plan, PlannedLog},
    stage::{Source, Stage},
    transform::{Projection, Transform, Transforms},
};

/// A plan under construction. `scope` and `partitioning` describe the rows after the operators so
/// far. `input`, `before` and `operator` are the stage that is not finished yet.
pub(super) struct PlanBuilder {
    plan: Plan,
    scope: Scope,
    partitioning: Partitioning,
    input: Source,
    before: Transforms,
    operator: Option<(StatefulOperator, Transforms)>,
    /// Whether the output log has been planned, after which no operator may follow.
    pub(super) has_ended: bool,
}

impl PlanBuilder {
    /// Starts a stage that reads `input`.
    pub(super) fn reading(
        plan: Plan,
        input: Source,
        layout: &Layout,
        precision: Precision,
    ) -> Self {
        Self {
            plan,
            scope: Scope::new(layout.schema.clone(), layout.has_offsets, precision),
            partitioning: layout.partitioning.clone(),
            input,
            before: Transforms::none(&layout.schema),
            operator: None,
            has_ended: false,
        }
    }

    pub(super) fn add(
        &mut self,
        Located { at, value: operator }: &Located<Operator>,
        parents: &[Parent],
    ) -> Result<(), Diagnostic> {
        let refuse = |message: &str| Err(Diagnostic::new(*at, message));
        match operator {
            _ if self.has_ended => {
                return refuse(
                    "nothing can follow an operator that stores; define a child of this stream",
                );
            }
            Operator::Backfill
                if parents.iter().all(|parent| parent.layout.kind == StreamKind::Unstored) =>
            {
                return refuse("backfill needs a stored stream or a table to read");
            }
            Operator::Backfill => self.plan.backfills = true,
            Operator::Filter(condition) => {
                self.transform(Transform::filter(&self.scope, condition)?)
            }
            Operator::Project(items) => self.project(Projection::of(&self.scope, items, *at)?),
            Operator::Partition { key, count } => {
                self.exchange(Partitioning { count: *count, key: self.columns(key)? })
            }
            Operator::Aggregate(grouping) => self.aggregate(grouping, *at)?,
            Operator::StoreStream { serves_kafka, retention } => {
                self.plan.serves_kafka = *serves_kafka;
                self.store(StreamKind::Stored, *retention);
            }
            Operator::StoreTable { key, retention } => {
                let key = self.columns(key)?;
                if !key.is_empty() {
                    self.colocate(&key);
                }
                self.store(StreamKind::Table { key }, *retention);
            }
            Operator::Sort(_) | Operator::Limit(_) => {
                return refuse("this is for queries only, since a stream has no end");
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Plan {
        if !self.has_ended {
            self.end_stage(StreamKind::Unstored);
        }
        self.plan
    }

    pub(super) fn add_stateful(&mut self, operator: StatefulOperator) {
        self.scope.has_offsets = false;
        self.operator = Some((operator, Transforms::none(&self.scope.schema)));
    }

    fn columns(&self, names: &[Located<Name>]) -> Result<Vec<Name>, Diagnostic> {
        let mut columns = Vec::new();
        for Located { at, value: name } in names {
            let column = &self.scope.schema.columns()[self.scope.position(*at, name)?].name;
            if columns.contains(column) {
                return Err(Diagnostic::new(*at, format_args!("column {column:?} appears twice")));
            }
            columns.push(column.clone());
        }
        Ok(columns)
    }

    fn transform(&mut self, transform: Transform) {
        self.operator.as_mut().map_or(&mut self.before, |(_, after)| after).push(transform);
    }

    fn project(&mut self, projection: Projection) {
        let renamed = |name: &Name| projection.name_of_input(self.scope.schema.position(name)?);
        let key: Option<Vec<Name>> = self.partitioning.key.iter().map(renamed).collect();
        self.partitioning.key = key.unwrap_or_default();
        self.scope.schema = projection.schema.clone();
        self.transform(Transform::Project(projection));
    }

    fn aggregate(&mut self, grouping: &Grouping, at: usize) -> Result<(), Diagnostic> {
        let (projection, mut aggregation) = Aggregation::check(&self.scope, grouping, at)?;
        self.project(projection);
        // The partitioning still holds only if it is by the aggregate's keys. An argument's column
        // has the same name in the output, but holds the aggregate there.
        if !self.partitioning.key.iter().all(|name| aggregation.key.contains(name)) {
            self.partitioning.key.clear();
        }
        self.colocate(&aggregation.key);
        if self.operator.is_some() {
            self.end_stage(StreamKind::Relay);
        }
        let meaning = &mut self.plan.state_fingerprint;
        meaning.extend(
            grouping
                .keys
                .iter()
                .map(|key| &key.text)
                .chain(grouping.aggregates.iter().map(|call| &call.text))
                .cloned(),
        );
        meaning.extend(aggregation.input.kinds().map(|kind| kind.to_string()));
        meaning.push(format!("store {}", grouping.stores));
        let mut key = aggregation.key.clone();
        if let Some(windows) = &grouping.windows {
            meaning
                .push(format!("windows {} {} {}", windows.size, windows.hop, windows.has_columns));
            aggregation = aggregation.in_windows(windows).at(at)?;
            key.splice(..0, window::bound_columns(windows).at(at)?);
        }
        self.scope.schema = aggregation.schema.clone();
        self.add_stateful(match grouping.windows {
            Some(windows) => StatefulOperator::Windowed(aggregation, windows),
            None if grouping.stores => StatefulOperator::Table(aggregation),
            None => StatefulOperator::Running(aggregation),
        });
        if grouping.stores {
            self.store(StreamKind::Table { key }, grouping.retention);
        }
        Ok(())
    }

    fn store(&mut self, kind: StreamKind, retention: Option<Duration>) {
        self.plan.retention = Retention::of_age(retention);
        self.has_ended = true;
        self.end_stage(kind);
    }

    /// Repartitions, unless rows that are equal in `key` already share a partition.
    fn colocate(&mut self, key: &[Name]) {
        if !self.partitioning.keeps_together(key) {
            let count = if key.is_empty() { 1 } else { self.partitioning.count };
            self.exchange(Partitioning { count, key: key.to_vec() });
        }
    }

    fn exchange(&mut self, partitioning: Partitioning) {
        // Rows are sent to an exchange before their step commits, so a step that runs again must
        // send the same rows to the same partitions. Output that depends on state, or a key that
        // depends on the clock, could differ. So such rows are first committed to a relay log.
        if self.operator.is_some() || self.before.depends_on_clock(&partitioning.key) {
            self.end_stage(StreamKind::Relay);
        }
        self.partitioning = partitioning;
        self.end_stage(StreamKind::Exchange);
    }

    /// Finishes the current stage with an output log of this kind, and starts one that reads that
    /// log.
    fn end_stage(&mut self, kind: StreamKind) {
        self.scope.has_offsets = match kind {
            StreamKind::Stored => true,
            StreamKind::Unstored | StreamKind::Relay => self.scope.has_offsets,
            StreamKind::Table { .. } | StreamKind::Exchange => false,
        };
        let operator = self.operator.take();
        let output = self.plan.logs.len();
        let upsert_key = match (&kind, &operator) {
            (_, Some((StatefulOperator::Table(_), _))) => None,
            (StreamKind::Table { key }, _) => Some(key.clone()),
            _ => None,
        };
        let Scope { schema, has_offsets, .. } = self.scope.clone();
        let before = mem::replace(&mut self.before, Transforms::none(&schema));
        let input = mem::replace(&mut self.input, Source::Log(output));
        let colocated_with = (kind != StreamKind::Exchange).then_some(input);
        let layout = Layout { kind, schema, partitioning: self.partitioning.clone(), has_offsets };
        self.plan.logs.push(PlannedLog { layout: layout.clone(), colocated_with });
        self.plan.stages.push(Stage {
            input,
            output,
            spreads_sources: false,
            layout,
            before,
            operator,
            upsert_key,
        });
    }
}
