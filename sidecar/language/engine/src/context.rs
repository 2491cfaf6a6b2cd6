use crate::{state::StateBuffer, tally::SkippedRows};

/// What a stateful operator reads and changes during one run.
pub(crate) struct OperatorContext<'a> {
    pub(crate) now_nanos: i64,
    pub(crate) state: StateBuffer<'a>,
    pub(crate) tally: SkippedRows,
}
