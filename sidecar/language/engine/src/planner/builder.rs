//! A plan under construction, which decides where stages end.

use std::mem;

use runnel_expression::Scope;
use runnel_model::{ColumnType, DELETED, Name, Partitioning, time::Precision};
use runnel_rows::{Implied, Layout, Mutability, StreamKind};
use runnel_stateless::{Projection, Transform, Transforms};
use runnel_syntax::Diagnostic;

use crate::{
    operator::StatefulOperator,
    plan::{Plan, PlannedLog},
    precedent::Precedent,
    stage::{Source, Stage},
    table::writer::TableWriter,
};

pub(super) struct PlanBuilder {
    pub(super) plan: Plan,

    // These describe the rows after the operators so far.
    pub(super) scope: Scope,
    pub(super) partitioning: Partitioning,
    pub(super) mutability: Mutability,
    /// The key whose previous row `lag` reads. `None` if a projection has dropped one of its columns.
    pub(super) series_key: Option<Vec<Name>>,

    // These are the stage that is not finished yet.
    input: Source,
    reads: Mutability,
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
            mutability: Mutability { implied: Implied::Nothing, ..layout.mutability.clone() },
            series_key: Some(layout.schema.tags()),
            input,
            reads: layout.mutability.clone(),
            before: Transforms::none(&layout.schema),
            operator: None,
            has_ended: false,
        }
    }

    pub(super) fn finish(
        mut self,
        precedent: Precedent<'_>,
        at: usize,
    ) -> Result<Plan, Diagnostic> {
        if !self.has_ended {
            self.end_stage(StreamKind::Unstored, None);
        }
        let Plan { logs, stages, .. } = &mut self.plan;
        if let Some((log, stage)) = logs.last_mut().zip(stages.last_mut()) {
            precedent.output.into_iter().for_each(|earlier| log.layout.succeed(earlier));
            stage.layout = log.layout.clone();
            let Layout { schema, mutability, .. } = &log.layout;
            if mutability.deletes
                && schema.column(DELETED).is_some_and(|own| own.kind != ColumnType::Boolean)
            {
                let message = format_args!("{DELETED} marks deleted rows here; rename that column");
                return Err(Diagnostic::new(at, message));
            }
        }
        look_ahead(stages);
        Ok(self.plan)
    }

    pub(super) fn transform(&mut self, transform: Transform) {
        self.operator.as_mut().map_or(&mut self.before, |(_, after)| after).push(transform);
    }

    pub(super) fn project(&mut self, projection: Projection) {
        // A stage has one watermark, which cannot follow both the old times and the new.
        if projection.sets_time()
            && self.operator.as_ref().is_some_and(|(own, _)| own.timing().is_some())
        {
            self.end_stage(StreamKind::Relay, None);
        }
        let renamed = |key: &[Name]| -> Option<Vec<Name>> {
            key.iter()
                .map(|name| projection.name_of_input(self.scope.schema.position(name)?))
                .collect()
        };
        self.partitioning.key = renamed(&self.partitioning.key).unwrap_or_default();
        self.mutability.key = renamed(&self.mutability.key).unwrap_or_default();
        self.series_key = self.series_key.as_deref().and_then(renamed);
        self.scope.schema = projection.schema.clone();
        self.transform(Transform::Project(projection));
    }

    /// Prepares for a stateful operator that needs all the rows of each `key`.
    pub(super) fn make_room_for_stateful(&mut self, key: &[Name]) {
        self.colocate(key);
        if self.operator.is_some() {
            self.end_stage(StreamKind::Relay, None);
        }
    }

    /// Adds an operator whose output has the columns that are in scope.
    pub(super) fn add_stateful(&mut self, operator: StatefulOperator) {
        self.scope.has_offsets = false;
        self.operator = Some((operator, Transforms::none(&self.scope.schema)));
    }

    /// Adds to the fingerprint an operator whose state belongs to `key`.
    pub(super) fn describe_key(&mut self, operator: &str, key: &[Name]) {
        let columns = key.iter().filter_map(|name| self.scope.schema.column(name));
        let columns = columns.map(|column| format!("{} {}", column.name, column.kind));
        self.plan.describe_state([operator.to_owned()].into_iter().chain(columns));
    }

    /// Repartitions, unless rows that are equal in `key` already share a partition.
    pub(super) fn colocate(&mut self, key: &[Name]) {
        if !self.partitioning.keeps_together(key) {
            let count = if key.is_empty() { 1 } else { self.partitioning.count };
            self.exchange(Partitioning { count, key: key.to_vec() });
        }
    }

    pub(super) fn exchange(&mut self, partitioning: Partitioning) {
        // Rows are sent to an exchange before their step commits, so a step that runs again must
        // send the same rows to the same partitions. Output that depends on state, or a key that
        // depends on the clock, could differ. So such rows are first committed to a relay log.
        if self.operator.is_some() || self.before.depends_on_clock(&partitioning.key) {
            self.end_stage(StreamKind::Relay, None);
        }
        self.partitioning = partitioning;
        self.end_stage(StreamKind::Exchange, None);
    }

    /// Finishes the current stage with an output log of this kind, and starts one that reads that
    /// log.
    pub(super) fn end_stage(&mut self, kind: StreamKind, table: Option<TableWriter>) {
        self.scope.has_offsets = match kind {
            StreamKind::Stored => true,
            StreamKind::Unstored | StreamKind::Relay => self.scope.has_offsets,
            StreamKind::Table { .. } | StreamKind::Exchange => false,
        };
        let operator = self.operator.take();
        let output = self.plan.logs.len();
        let Scope { schema, has_offsets, .. } = self.scope.clone();
        let before = mem::replace(&mut self.before, Transforms::none(&schema));
        let input = mem::replace(&mut self.input, Source::Log(output));
        let mut reads = mem::replace(&mut self.reads, self.mutability.clone());
        // Ids are not worth computing for a stage that would only drop them.
        if reads.implied == Implied::IdOfKey && operator.is_none() && !self.mutability.has_ids {
            reads.implied = Implied::Nothing;
        }
        let colocated_with = (kind != StreamKind::Exchange).then_some(input);
        let layout = Layout {
            has_offsets,
            mutability: self.mutability.clone(),
            ..Layout::of_stream(kind, schema, self.partitioning.clone())
        };
        self.plan.logs.push(PlannedLog { layout: layout.clone(), colocated_with });
        self.plan.stages.push(Stage {
            operator,
            table,
            ..Stage::new(input, reads, before, output, layout)
        });
    }
}

/// Tells each stage what the later ones need of it.
fn look_ahead(stages: &mut [Stage]) {
    let mut later_needs_arrivals = false;
    let mut leads_to_table = false;
    for stage in stages.iter_mut().rev() {
        let follows_arrival = matches!(
            stage.stateful(),
            Some(StatefulOperator::Dedupe(_) | StatefulOperator::Alert(_))
        );
        stage.passes_arrivals = later_needs_arrivals;
        stage.needs_arrivals = later_needs_arrivals
            || follows_arrival
            || stage.sets_time()
            || stage.table.as_ref().is_some_and(|table| table.keeps_newest);
        later_needs_arrivals = stage.needs_arrivals;

        leads_to_table |= stage.table.is_some();
        if let Some((operator, after)) = &mut stage.operator {
            after.spares_tombstones = leads_to_table;
            leads_to_table &= matches!(
                operator,
                StatefulOperator::Lookup(_)
                    | StatefulOperator::Lag(_)
                    | StatefulOperator::Dedupe(_)
            );
        }
        stage.before.spares_tombstones = leads_to_table;
    }
}
