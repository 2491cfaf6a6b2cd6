use std::time::Duration;

use runnel_expression::Scope;
use runnel_model::{StreamName, time::Precision};
use runnel_rows::Layout;

/// A stream that a definition reads.
#[derive(Debug, Clone)]
pub struct Parent {
    pub name: StreamName,
    pub layout: Layout,
    /// How many columns the stream had when the definition was made. A union or a join ignores
    /// later columns, because the rows that it has already stored have no place for them.
    pub width: usize,
    /// How long the stream keeps its rows, or the stored streams that it is computed from do.
    pub retention: Option<Duration>,
}

impl Parent {
    pub(crate) fn shortest_retention<'a>(
        parents: impl IntoIterator<Item = &'a Self>,
    ) -> Option<Duration> {
        parents.into_iter().filter_map(|parent| parent.retention).min()
    }

    /// Returns a scope with only the first [`Self::width`] columns.
    pub(crate) fn original_scope(&self, precision: Precision) -> Scope {
        Scope::new(self.layout.schema.columns()[..self.width].to_vec().into(), false, precision)
    }
}
