//! Creates a stream, or adds columns to it, for a write that needs that.

use std::sync::Arc;

use runnel_catalog::{Catalog, Draft, Stream};
use runnel_error::{Reason, Result, error};
use runnel_model::{Incoming, Name, Schema};
use runnel_write::Write;

use crate::service::{Admitted, Ingest};

impl Ingest {
    /// Changes the catalog so that `rows` fit the stream of `write`, and returns that stream. `before`
    /// is the catalog that the write found.
    ///
    /// A batch that is refused must change nothing, not even the schema. Only converting it shows
    /// whether it fits, and that is too heavy for a transaction, which runs on an async thread. So the
    /// batch is tried first, and the transaction checks that the trial's result still holds.
    pub(crate) async fn change_schema(
        &self,
        before: &Catalog,
        write: &Write,
        rows: &Arc<Incoming>,
        admitted: &Admitted,
    ) -> Result<Arc<Stream>> {
        let stream = loop {
            let tried = self.try_conversion(write, rows, admitted).await?;
            let change = |draft: &mut Draft| {
                let stream = draft.prepare_stream(&write.stream, rows)?;
                if !agree_on_written_columns(write, &tried.layout.schema, &stream.layout.schema) {
                    return Err(error!(Stale, "another change to the stream's columns came first"));
                }
                Ok(stream)
            };
            match self.catalog.transact(change).await {
                Err(error) if error.reason == Reason::Stale => {}
                outcome => break outcome?,
            }
        };
        // A definition may have been waiting for the new columns, and must not miss these rows.
        self.partitions.start_definitions(before, |_| true).await?;
        Ok(stream)
    }

    /// Converts `rows` for the stream as it would be after the change, and returns that stream.
    /// Commits nothing.
    async fn try_conversion(
        &self,
        write: &Write,
        rows: &Arc<Incoming>,
        admitted: &Admitted,
    ) -> Result<Arc<Stream>> {
        let catalog = self.catalog.current().await?;
        let now_nanos = self.env.unix_nanos();
        let stream = Draft::new(&catalog, now_nanos).prepare_stream(&write.stream, rows)?;
        let rows = rows.clone();
        let convert = move || {
            rows.conform(&stream.layout.schema, catalog.cluster().precision, now_nanos)?;
            Ok(stream)
        };
        self.compute(admitted, convert).await
    }
}

/// Other columns do not matter, so writers that add different ones do not make each other try again.
fn agree_on_written_columns(write: &Write, one: &Schema, other: &Schema) -> bool {
    let fields = write.batch.schema_ref().fields().iter();
    let mut names = fields.filter_map(|field| field.name().parse::<Name>().ok());
    names.all(|name| one.column(&name) == other.column(&name))
}
