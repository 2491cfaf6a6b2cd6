use runnel_rows::{
    Layout,
    state::{StateBuffer, Table},
};
use runnel_stateless::Refusal;

use crate::{expiry::Expiry, tally::SkippedRows};

/// What an operator reads and changes during one run.
pub(crate) struct OperatorContext<'a> {
    pub(crate) now_nanos: i64,
    /// See [`RunContext::reached_nanos`](crate::RunContext::reached_nanos).
    pub(crate) reached_nanos: i64,
    /// The event time before which rows are late.
    pub(crate) horizon: i64,
    /// The horizon before which earlier runs have fired every timer.
    pub(crate) closed: i64,
    pub(crate) expiry: Expiry,
    /// The stage's private records. Each kind has a prefix of its own:
    ///
    /// | Prefix | Records of |
    /// |---|---|
    /// | `c`, `d`, `z` | Timers and sweeps |
    /// | `h` | [`Expiry`] |
    /// | `e`, `i`, `n`, `w`, and bytes below 3 | An aggregate |
    /// | `j`, `n`, `r` | A join of streams |
    /// | `k` | `lag`, `dedupe` or an alert |
    /// | `m`, `s`, `t`, `x` | `store table`, which can follow any of the above |
    /// | `v` | `store stream`, which can too |
    /// | `p`, `T` | An exchange |
    pub(crate) state: StateBuffer<'a>,
    /// The layout of the stage's output.
    pub(crate) layout: &'a Layout,
    /// The output's table, with this run's writes and without them.
    pub(crate) table: StateBuffer<'a>,
    pub(crate) stored_table: &'a dyn Table,
    pub(crate) tally: SkippedRows,
    /// The rows that the current operator could not use.
    pub(crate) refusals: Vec<Refusal>,
}
