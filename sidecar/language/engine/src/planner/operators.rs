//! Adds each kind of operator to a plan.

use std::time::Duration;

use itertools::Itertools;
use runnel_model::{Category, Column, ColumnType, Name, Partitioning, Retention, time};
use runnel_rows::{Mutability, StreamKind};
use runnel_stateless::{Projection, Transform, check_condition, copies};
use runnel_syntax::{self as syntax, Diagnostic, Grouping, Locate, Located, Operator};

use super::builder::PlanBuilder;
use crate::{
    aggregate::check::{CheckedAggregate, Surroundings},
    keyed::{alert::Alert, dedupe::Dedupe},
    operator::StatefulOperator,
    parent::Parent,
    precedent::{Precedent, StoredAggregate},
    table::writer::TableWriter,
};

impl PlanBuilder {
    pub(super) fn add(
        &mut self,
        Located { at, value: operator }: &Located<Operator>,
        parents: &[Parent],
        precedent: Precedent<'_>,
    ) -> Result<(), Diagnostic> {
        let at = *at;
        let refuse = |message: &str| Err(Diagnostic::new(at, message));
        if self.has_ended {
            return refuse(
                "nothing can follow an operator that stores; define a child of this stream",
            );
        }
        let width = self.scope.schema.columns().len();
        match &self.compute_lags(operator, at)? {
            Operator::Backfill
                if parents.iter().all(|parent| parent.layout.kind == StreamKind::Unstored) =>
            {
                return refuse("backfill needs a stored stream or a table to read");
            }
            Operator::Backfill => self.plan.backfills = true,
            Operator::Filter(condition) => {
                self.transform(Transform::filter(&self.scope, condition)?);
                self.mutability.allow_withdrawals();
                if self.scope.schema.columns().len() > width {
                    self.project(
                        Projection::extending(&self.scope.schema, width, Vec::new()).at(at)?,
                    );
                }
            }
            Operator::Project(items) => self.project(Projection::of(&self.scope, items, at)?),
            Operator::Partition { key, count } => {
                let key = self.columns(key)?;
                self.series_key = Some(key.clone());
                if !key.iter().all(|name| self.mutability.key.contains(name)) {
                    self.mutability.allow_withdrawals();
                }
                self.exchange(Partitioning { count: *count, key });
            }
            Operator::Aggregate(grouping) => self.aggregate(grouping, parents, precedent, at)?,
            Operator::Dedupe { key, within } => self.dedupe(key, *within)?,
            Operator::Alert(alert) => self.alert(alert, at)?,
            Operator::StoreStream { retention } => {
                self.mutability = self.mutability.when_stored();
                self.store(StreamKind::Stored, *retention, None);
            }
            Operator::StoreTable(table) => self.store_table(table, at)?,
            Operator::Sort(_) | Operator::Limit(_) => {
                return refuse("this is for queries only, since a stream has no end");
            }
        }
        Ok(())
    }

    fn aggregate(
        &mut self,
        grouping: &Grouping,
        parents: &[Parent],
        precedent: Precedent<'_>,
        at: usize,
    ) -> Result<(), Diagnostic> {
        let earlier = precedent.aggregates.get(self.plan.aggregates.len());
        let surroundings = Surroundings {
            scope: &self.scope,
            reads: &self.mutability,
            source_retention: Parent::shortest_retention(parents),
            earlier: earlier.map_or(&[], Vec::as_slice),
        };
        let CheckedAggregate { projection, aggregation, aggregates } =
            CheckedAggregate::check(grouping, surroundings, at)?;
        self.project(projection);
        // The partitioning still holds only if it is by the aggregate's keys. An argument's column
        // has the same name in the output, but holds the aggregate there.
        if !self.partitioning.key.iter().all(|name| aggregation.key.contains(name)) {
            self.partitioning.key.clear();
        }
        self.make_room_for_stateful(&aggregation.key);

        let key_kinds = aggregation.input.kinds().take(1 + grouping.keys.len()).collect_vec();
        let kept = earlier.map_or(aggregates.len(), |earlier| earlier.len().min(aggregates.len()));
        self.plan.state_fingerprint.extend(fingerprint(grouping, &key_kinds, &aggregates));
        self.plan.kept_fingerprint.extend(fingerprint(grouping, &key_kinds, &aggregates[..kept]));
        self.plan.aggregates.push(aggregates);

        let key = aggregation.output_key();
        self.scope.schema = aggregation.schema.clone();
        self.mutability = aggregation.mutability();
        self.series_key = Some(aggregation.key.clone());
        self.add_stateful(StatefulOperator::Aggregate(Box::new(aggregation)));
        if grouping.stores {
            self.store(StreamKind::Table { key }, grouping.retention, None);
        }
        Ok(())
    }

    fn dedupe(&mut self, key: &[Located<Name>], within: Duration) -> Result<(), Diagnostic> {
        let key = self.columns(key)?;
        self.make_room_for_stateful(&key);
        self.describe_key("dedupe", &key);
        self.add_stateful(StatefulOperator::Dedupe(Dedupe {
            key,
            within_nanos: time::nanos(within),
        }));
        Ok(())
    }

    fn alert(&mut self, alert: &syntax::Alert, at: usize) -> Result<(), Diagnostic> {
        let key = self.columns(&alert.key)?;
        let schema = &self.scope.schema;
        let mut inputs = copies(schema, key.iter().filter_map(|name| schema.position(name)));
        let key_columns = inputs.iter().map(|(column, _)| column.clone()).collect();
        if let Some(condition) = &alert.condition {
            inputs
                .push((flag("when(…)", at)?, check_condition(&self.scope, condition, "an alert")?));
        }
        let is_on_silence = alert.condition.is_none();
        let mut operator =
            Alert::new(key_columns, time::nanos(alert.duration), is_on_silence).at(at)?;
        let Mutability { has_versions, key: table_key, .. } = &self.mutability;
        operator.follows_deletions = *has_versions
            && !table_key.is_empty()
            && table_key.iter().all(|name| key.contains(name));
        self.project(Projection::new(inputs).at(at)?);
        if !self.partitioning.key.iter().all(|name| key.contains(name)) {
            self.partitioning.key.clear();
        }
        self.make_room_for_stateful(&key);
        self.describe_key(if is_on_silence { "silent" } else { "alert" }, &key);
        self.scope.schema = operator.schema.clone();
        self.mutability = Mutability::default();
        self.series_key = Some(key);
        self.add_stateful(StatefulOperator::Alert(operator));
        Ok(())
    }

    fn store_table(&mut self, table: &syntax::Table, at: usize) -> Result<(), Diagnostic> {
        let key = self.columns(&table.key)?;
        if !key.is_empty() {
            self.colocate(&key);
        }
        if let Some(condition) = &table.delete_when {
            let scope = &self.scope;
            let flag =
                (flag("delete_when(…)", at)?, check_condition(scope, condition, "delete_when")?);
            let width = scope.schema.columns().len();
            self.transform(Transform::Project(
                Projection::extending(&scope.schema, width, vec![flag]).at(at)?,
            ));
        }
        let writer = TableWriter {
            key: key.clone(),
            keeps_newest: table.keeps_newest,
            merges: table.merges,
            has_delete_column: table.delete_when.is_some(),
            retention: table.retention,
            reads: self.mutability.clone(),
        };
        self.mutability = writer.mutability();
        self.store(StreamKind::Table { key }, table.retention, Some(writer));
        Ok(())
    }

    fn store(&mut self, kind: StreamKind, retention: Option<Duration>, table: Option<TableWriter>) {
        self.plan.retention = Retention::of_age(retention);
        self.has_ended = true;
        self.end_stage(kind, table);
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
}

/// A column that holds a condition's value on its way to the operator that acts on it.
fn flag(name: &str, at: usize) -> Result<Column, Diagnostic> {
    Column::new(name.parse().at(at)?, ColumnType::Boolean, Category::Field).at(at)
}

/// What the state of an `aggregate` means. `key_kinds` begins with the type of `event_time`.
fn fingerprint(
    grouping: &Grouping,
    key_kinds: &[ColumnType],
    aggregates: &[StoredAggregate],
) -> Vec<String> {
    let mut parts = grouping.keys.iter().map(|key| key.text.clone()).collect_vec();
    parts.extend(aggregates.iter().map(|aggregate| aggregate.text.clone()));
    parts.extend(key_kinds.iter().map(ColumnType::to_string));
    parts.extend(aggregates.iter().map(|aggregate| aggregate.argument.to_string()));
    parts.push(format!("store {}", grouping.stores));
    if let Some(windows) = &grouping.windows {
        parts.push(format!("windows {} {} {}", windows.size, windows.hop, windows.has_columns));
        parts.extend(windows.zone.iter().map(|zone| format!("zone {zone}")));
    }
    parts
}
