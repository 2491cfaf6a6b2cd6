use runnel_rows::{Layout, Mutability, StreamKind};
use runnel_stateless::Transforms;

use crate::{operator::StatefulOperator, table::writer::TableWriter, timing::WatermarkPolicy};

/// A log that a stage reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A parent stream, by its index in
    /// [`Definition::parents`](runnel_syntax::Definition::parents).
    Parent(usize),
    /// One of the plan's own logs, by its index in [`Plan::logs`](crate::Plan::logs).
    Log(usize),
}

/// The operators between one log and the next. A stage runs on each partition separately.
///
/// ```text
/// input log ─► filters, projections ─► stateful operator ─► filters, projections ─► output log
/// ```
///
/// A stage has at most one stateful operator. Its state is stored in the same region as the stage's
/// input, so that one command can commit both.
#[derive(Debug, Clone)]
pub struct Stage {
    pub input: Source,
    /// The index of the output log in [`Plan::logs`](crate::Plan::logs).
    pub output: usize,
    /// For an exchange with no key: whether rows from different input partitions may go to
    /// different output partitions, as those of a union may.
    pub spreads_sources: bool,
    /// Whether the stage, or a later one of its definition, needs to know when each row arrived.
    pub needs_arrivals: bool,
    /// Whether it is a later one.
    pub(crate) passes_arrivals: bool,
    /// How the input's rows can change.
    pub(crate) reads: Mutability,
    /// The layout of the output log.
    pub(crate) layout: Layout,
    /// The transforms before the stateful operator, or all of them if there is none.
    pub(crate) before: Transforms,
    /// In a join of a stream with itself: the transforms that make a second row of each input row.
    pub(crate) twin: Option<Transforms>,
    /// The stateful operator, with the transforms after it.
    pub(crate) operator: Option<(StatefulOperator, Transforms)>,
    /// Set if the stage ends in `store table`.
    pub(crate) table: Option<TableWriter>,
}

impl Stage {
    /// A stage that only transforms its rows.
    pub(crate) fn new(
        input: Source,
        reads: Mutability,
        before: Transforms,
        output: usize,
        layout: Layout,
    ) -> Self {
        Self {
            input,
            output,
            spreads_sources: false,
            needs_arrivals: false,
            passes_arrivals: false,
            reads,
            layout,
            before,
            twin: None,
            operator: None,
            table: None,
        }
    }

    /// A stage that passes this one's input, unchanged, to an exchange in front of it.
    pub fn funnel(&self, layout: Layout) -> Self {
        let unchanged = Transforms::none(&layout.schema);
        Self {
            spreads_sources: true,
            needs_arrivals: self.needs_arrivals,
            passes_arrivals: self.needs_arrivals,
            ..Self::new(self.input, self.reads.clone(), unchanged, self.output, layout)
        }
    }

    /// Estimates how many 8-byte cells the stage computes for each row. Callers use it to size the
    /// batches that they feed.
    pub fn cells_per_row(&self) -> usize {
        self.transforms().map(Transforms::cells_per_row).sum()
    }

    /// How the stage follows the watermark, or `None` if it has no timers.
    pub fn timing(&self) -> Option<WatermarkPolicy<'_>> {
        self.stateful()?.timing()
    }

    /// Whether it has `late = drop`, so that its result depends on when the watermark moves.
    pub fn drops_late_rows(&self) -> bool {
        self.stateful().and_then(StatefulOperator::late_rule).is_some_and(|rule| rule.drops)
    }

    /// Whether it gives rows new event times. The watermark then starts again from those.
    pub fn sets_time(&self) -> bool {
        self.transforms().any(Transforms::sets_time)
            || matches!(self.timing(), Some(WatermarkPolicy::Silence(_)))
    }

    /// Whether its output depends on the versions that its input's rows have had, and not only on the
    /// rows that are left.
    pub fn keeps_history(&self) -> bool {
        use StatefulOperator::{Alert, Dedupe, Lag, Lookup};
        matches!(self.stateful(), Some(Alert(_) | Dedupe(_) | Lag(_) | Lookup(_)))
            || self.table.as_ref().is_some_and(|table| table.merges)
            || self.layout.kind == StreamKind::Stored
    }

    /// For a lookup join, the index of the parent whose table the stage reads.
    pub fn joined_table(&self) -> Option<usize> {
        match self.stateful()? {
            StatefulOperator::Lookup(lookup) => Some(lookup.table_side as usize),
            _ => None,
        }
    }

    /// Whether it stores its input's rows in a form that does not say their types.
    pub fn buffers_rows(&self) -> bool {
        matches!(self.stateful(), Some(StatefulOperator::Interval(_)))
    }

    pub(crate) fn stateful(&self) -> Option<&StatefulOperator> {
        self.operator.as_ref().map(|(operator, _)| operator)
    }

    fn transforms(&self) -> impl Iterator<Item = &Transforms> {
        let after = self.operator.as_ref().map(|(_, after)| after);
        [&self.before].into_iter().chain(&self.twin).chain(after)
    }
}
