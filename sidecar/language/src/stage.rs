use runnel_model::Name;

use crate::{
    Layout, Source,
    aggregate::Aggregation,
    join::{IntervalJoin, Lookup},
    syntax::Windows,
    transform::Transforms,
};

const MILLISECOND: i64 = 1_000_000;

/// The operators between one log and the next. They run on one partition at a time.
#[derive(Debug, Clone)]
pub struct Stage {
    pub input: Source,
    /// Its place among the plan's logs.
    pub output: usize,
    /// For an exchange with no key: whether rows from different partitions may stay apart.
    pub spreads_sources: bool,
    pub(crate) layout: Layout,
    pub(crate) before: Transforms,
    pub(crate) operator: Option<(Stateful, Transforms)>,
    /// The key, if the rows that come out are then to be stored in a table.
    pub(crate) keeps_last_by: Option<Vec<Name>>,
}

/// An operator that remembers, or that looks up.
#[derive(Debug, Clone)]
pub(crate) enum Stateful {
    /// Keeps its running rows in the output's table.
    Table(Aggregation),
    Running(Aggregation),
    Windowed(Aggregation, Windows),
    Lookup(Lookup),
    Interval(IntervalJoin),
}

/// How a stage follows the watermark. It knows it as a *horizon*: the event time before which it takes
/// no more rows and keeps no more state.
#[derive(Debug, Clone, Copy)]
pub enum Timing {
    Windows(Windows),
    Join { within: i64, is_outer: bool },
}

impl Stage {
    /// How wide the stage makes a row, by which to judge how many to give it at once.
    pub fn cells_per_row(&self) -> usize {
        self.before.cells_per_row()
            + self.operator.as_ref().map_or(0, |(_, after)| after.cells_per_row())
    }

    pub fn timing(&self) -> Option<Timing> {
        match &self.operator.as_ref()?.0 {
            Stateful::Windowed(_, windows) => Some(Timing::Windows(*windows)),
            Stateful::Interval(join) => {
                Some(Timing::Join { within: join.within, is_outer: join.outer.is_some() })
            }
            _ => None,
        }
    }

    /// The parent whose table it looks rows up in.
    pub fn joined_table(&self) -> Option<usize> {
        match &self.operator {
            Some((Stateful::Lookup(lookup), _)) => Some(lookup.table_side as usize),
            _ => None,
        }
    }
}

impl Timing {
    /// For windows, it is the end of the last that is closed. `i64::MIN` stands for no time yet.
    pub fn horizon(self, watermark: i64) -> i64 {
        match self {
            _ if watermark == i64::MIN => i64::MIN,
            Self::Windows(Windows { hop, lateness, .. }) => {
                let reached = watermark.saturating_add(MILLISECOND).saturating_sub(lateness);
                reached.saturating_sub(reached.rem_euclid(hop))
            }
            Self::Join { within, .. } => watermark.saturating_sub(within),
        }
    }

    /// The watermark of the rows that are still to come out, once all before `horizon` is closed. None for
    /// an inner join, which holds no rows back, and so has the watermark of its input.
    pub fn watermark_after(self, horizon: i64) -> Option<i64> {
        match self {
            Self::Windows(Windows { size, hop, .. }) => {
                Some(horizon.saturating_sub(size - hop + MILLISECOND))
            }
            Self::Join { is_outer, .. } => is_outer.then(|| horizon.saturating_sub(MILLISECOND)),
        }
    }
}
