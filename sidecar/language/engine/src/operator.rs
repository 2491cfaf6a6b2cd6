//! The operators that keep state or read a table, behind one interface.

use runnel_model::{Invalid, invalid};
use runnel_rows::{Changes, state::Records};

use crate::{
    aggregate::aggregation::{Aggregation, Windowing},
    context::OperatorContext,
    expiry::LateRule,
    join::{interval::IntervalJoin, lookup::LookupJoin},
    keyed::{alert::Alert, dedupe::Dedupe, lag::Lag},
    timing::WatermarkPolicy,
};

#[derive(Debug, Clone)]
pub(crate) enum StatefulOperator {
    Aggregate(Box<Aggregation>),
    Lookup(Box<LookupJoin>),
    Interval(IntervalJoin),
    Lag(Lag),
    Dedupe(Dedupe),
    Alert(Alert),
}

/// The input of an operator.
pub(crate) struct OperatorInput<'a> {
    pub(crate) changes: &'a Changes,
    /// How many of the columns the rows had when they were written.
    pub(crate) width: usize,
    /// The most that an aggregate may write.
    pub(crate) max_bytes: usize,
    pub(crate) joined: Option<&'a dyn Records>,
}

impl StatefulOperator {
    /// Returns the output, or `None` if it would be too large and nothing was done. A join may use only
    /// the first rows of its input, and then sets `taken` to their number.
    pub(crate) fn apply(
        &self,
        OperatorInput { changes, width, max_bytes, joined }: OperatorInput<'_>,
        context: &mut OperatorContext<'_>,
        taken: &mut usize,
    ) -> Result<Option<Changes>, Invalid> {
        Ok(Some(match self {
            Self::Aggregate(aggregation) => {
                return aggregation.update(changes, width, max_bytes, context);
            }
            Self::Lookup(join) => {
                let table = joined.ok_or_else(|| invalid!("the joined table is missing"))?;
                join.join(changes, table, taken)?
            }
            Self::Interval(join) => join.join(changes, context, taken)?,
            Self::Lag(lag) => lag.shift(changes, &mut context.state)?,
            Self::Dedupe(dedupe) => dedupe.filter(changes, context)?,
            Self::Alert(alert) => alert.watch(changes, context)?,
        }))
    }

    /// Fires the timers before the horizon. Returns their output and whether all of them fitted in
    /// this run, or `None` if the operator has no timers.
    pub(crate) fn close(
        &self,
        context: &mut OperatorContext<'_>,
    ) -> Result<Option<(Changes, bool)>, Invalid> {
        match self {
            _ if self.timing().is_none() => Ok(None),
            Self::Aggregate(aggregation) => aggregation.close(context).map(Some),
            Self::Interval(join) => join.close(context).map(Some),
            Self::Alert(alert) => alert.close(context).map(Some),
            Self::Lookup(_) | Self::Lag(_) | Self::Dedupe(_) => Ok(None),
        }
    }

    /// Removes some of the state that is no longer needed.
    pub(crate) fn sweep(&self, context: &mut OperatorContext<'_>) -> Result<(), Invalid> {
        match self {
            Self::Aggregate(aggregation) => aggregation.sweep(context),
            Self::Interval(join) => join.sweep(context),
            Self::Dedupe(dedupe) => dedupe.sweep(context),
            Self::Lookup(_) | Self::Lag(_) | Self::Alert(_) => Ok(()),
        }
    }

    pub(crate) fn timing(&self) -> Option<WatermarkPolicy<'_>> {
        match self {
            Self::Aggregate(aggregation) => {
                let Windowing { grid, lateness, .. } = aggregation.windows.as_ref()?;
                Some(WatermarkPolicy::Windows { grid, lateness: *lateness })
            }
            Self::Interval(join) => {
                Some(WatermarkPolicy::Join { within: join.within, is_outer: join.outer.is_some() })
            }
            Self::Alert(alert) => {
                alert.is_on_silence.then_some(WatermarkPolicy::Silence(alert.duration_nanos))
            }
            Self::Lookup(_) | Self::Lag(_) | Self::Dedupe(_) => None,
        }
    }

    /// What it does with late rows, if any row can be late for it.
    pub(crate) fn late_rule(&self) -> Option<LateRule> {
        match self {
            Self::Aggregate(aggregation) => aggregation.windows.as_ref().map(|_| aggregation.late),
            Self::Interval(join) => Some(join.late),
            _ => None,
        }
    }
}
