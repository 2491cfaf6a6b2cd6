//! What a statement can read.

use std::sync::Arc;

use datafusion::{catalog::TableProvider, common::Result};
use runnel_model::{Id, Schema, StreamName};

/// The streams and tables of a cluster, as one user may see them.
pub trait Tables: Send + Sync {
    /// Fails if there is no such table, or the user may not read it.
    fn open(&self, name: &StreamName, options: &TableOptions) -> Result<Arc<dyn TableProvider>>;

    /// Those that the user may read, which are all that the catalog views show.
    fn list(&self) -> Vec<Listed>;
}

/// How a statement wants its tables' columns.
#[derive(Debug, Clone)]
pub struct TableOptions {
    /// The zone in whose clocks the statement sees times.
    pub time_zone: Arc<str>,
    /// Whether a stream has the column `offset`, after its others.
    pub has_offsets: bool,
}

/// A stream or a table, as the catalog views show it.
pub struct Listed {
    pub id: Id,
    pub name: StreamName,
    pub schema: Schema,
}
