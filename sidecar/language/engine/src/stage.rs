use runnel_model::Name;

use crate::{
    layout::Layout, operator::StatefulOperator, timing::WatermarkPolicy, transform::Transforms,
};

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
/// input log ─► filters, projections ─► aggregate or join ─► filters, projections ─► output log
/// ```
///
/// A stage has at most one aggregate or join. Its state is stored in the same region as the stage's
/// output, so that one command can commit both.
#[derive(Debug, Clone)]
pub struct Stage {
    pub input: Source,
    /// The index of the output log in [`Plan::logs`](crate::Plan::logs).
    pub output: usize,
    /// For an exchange with no key: whether rows from different input partitions may go to
    /// different output partitions, as those of a union may.
    pub spreads_sources: bool,
    /// The layout of the output log.
    pub(crate) layout: Layout,
    /// The transforms before the stateful operator, or all of them if there is none.
    pub(crate) before: Transforms,
    /// The stateful operator, with the transforms after it.
    pub(crate) operator: Option<(StatefulOperator, Transforms)>,
    /// The table's key, if the output rows are to be upserted into a table.
    pub(crate) upsert_key: Option<Vec<Name>>,
}

impl Stage {
    /// Estimates how many 8-byte cells the stage computes for each row. Callers use it to size the
    /// batches that they feed.
    pub fn cells_per_row(&self) -> usize {
        self.before.cells_per_row()
            + self.operator.as_ref().map_or(0, |(_, after)| after.cells_per_row())
    }

    /// How the stage follows the watermark, or `None` if it has neither windows nor an interval
    /// join.
    pub fn timing(&self) -> Option<WatermarkPolicy> {
        match &self.operator.as_ref()?.0 {
            StatefulOperator::Windowed(_, windows) => Some(WatermarkPolicy::Windows(*windows)),
            StatefulOperator::Interval(join) => {
                Some(WatermarkPolicy::Join { within: join.within, is_outer: join.outer.is_some() })
            }
            _ => None,
        }
    }

    /// For a lookup join, the index of the parent whose table the stage reads.
    pub fn joined_table(&self) -> Option<usize> {
        match &self.operator {
            Some((StatefulOperator::Lookup(lookup), _)) => Some(lookup.table_side as usize),
            _ => None,
        }
    }
}
