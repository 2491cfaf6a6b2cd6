//! Takes the bad rows out of a write, for its database's `_rejected`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use runnel_catalog::{Catalog, Stream};
use runnel_error::{Result, error};
use runnel_model::{
    Schema, StreamName,
    bad_rows::{self, MarkedBatch},
    rejected::{self, RejectedRow},
};
use runnel_write::Write;

use crate::service::{Admitted, Ingest};

/// A write whose bad rows have been taken out.
pub(crate) struct Sifted {
    /// It has only the good rows.
    pub(crate) write: Write,
    /// The bad rows, as rows of `_rejected`. `None` if there are none.
    pub(crate) rejected: Option<RecordBatch>,
    /// The memory for the whole write, if sifting has reserved that already.
    pub(crate) admitted: Option<Admitted>,
}

impl Ingest {
    /// Takes out the rows that the writer has marked as bad. If bad rows are to be set aside, it also
    /// takes out those that do not fit the stream as `catalog` has it.
    pub(crate) async fn sift(&self, catalog: &Catalog, write: Write) -> Result<Sifted> {
        let default = catalog.write_target(&write.stream).and_then(|stream| stream.input.bad_rows);
        let sets_aside = bad_rows::sets_aside(&write.batch, default)?;
        if !sets_aside && !bad_rows::is_marked(&write.batch) {
            return Ok(Sifted { write, rejected: None, admitted: None });
        }
        catalog.check_writable(&write.stream)?;
        let schema = schema_of(catalog, &write.stream);
        let admitted = self.admit(bad_rows::work_bytes(&write.batch, &schema)?).await?;

        let precision = catalog.cluster().precision;
        let now_nanos = self.env.unix_nanos();
        let sift = move || {
            let mut marked = MarkedBatch::read(write.batch.clone())?;
            if sets_aside {
                marked.mark_unfit(&schema, precision)?;
            }
            let batch = marked.good_rows()?;
            let bad: Vec<RejectedRow> = marked.into_bad_rows().map(Into::into).collect();
            let rejected =
                (!bad.is_empty()).then(|| rejected::batch(&write.stream, &bad, now_nanos));
            let is_unchanged = bad.is_empty() && !bad_rows::is_marked(&write.batch);
            let encoded = write.encoded.clone().filter(|_| is_unchanged);
            Ok((Write { batch, encoded, ..write }, rejected.transpose()?))
        };
        let (write, rejected) = self.compute(&admitted, sift).await?;
        Ok(Sifted { write, rejected, admitted: Some(admitted) })
    }

    /// The `_rejected` for the bad rows of a write to `name`. It is created if that write is its
    /// database's first.
    pub(crate) async fn rejected_stream(
        &self,
        catalog: &Catalog,
        name: &StreamName,
    ) -> Result<Arc<Stream>> {
        if let Some(stream) = catalog.rejected_beside(name) {
            return Ok(stream.clone());
        }
        let created = self.catalog.transact(|draft| {
            draft.prepare_database(name)?;
            Ok(draft.rejected_beside(name).cloned())
        });
        created.await?.ok_or_else(|| error!(Unavailable, "the catalog is still being upgraded"))
    }
}

/// The columns that a write to `name` has to fit.
pub(crate) fn schema_of(catalog: &Catalog, name: &StreamName) -> Schema {
    catalog.write_target(name).map(|stream| stream.layout.schema.clone()).unwrap_or_default()
}
