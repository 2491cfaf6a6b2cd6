use runnel_syntax::Windows;

use crate::{
    aggregate::aggregation::Aggregation,
    join::{interval::IntervalJoin, lookup::LookupJoin},
};

/// An operator that keeps state or reads a table.
#[derive(Debug, Clone)]
pub(crate) enum StatefulOperator {
    /// An aggregate without windows, which keeps its state in the output's table.
    Table(Aggregation),
    /// An aggregate without windows that has `store = false`, and so keeps its state privately.
    Running(Aggregation),
    Windowed(Aggregation, Windows),
    Lookup(LookupJoin),
    Interval(IntervalJoin),
}
