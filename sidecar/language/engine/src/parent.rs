use runnel_expression::Scope;
use runnel_model::{StreamName, time::Precision};

use crate::layout::Layout;

/// A stream that a definition reads.
#[derive(Debug, Clone)]
pub struct Parent {
    pub name: StreamName,
    pub layout: Layout,
    /// How many columns the stream had when the definition was made. A union or a join ignores
    /// later columns, because the rows that it has already stored have no place for them.
    pub width: usize,
}

impl Parent {
    /// Returns a scope with only the first [`Self::width`] columns.
    pub(crate) fn original_scope(&self, precision: Precision) -> Scope {
        Scope::new(self.layout.schema.columns()[..self.width].to_vec().into(), false, precision)
    }
}
