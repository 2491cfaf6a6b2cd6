//! A writer's part in a change from `int64` to `double`, which `type_check.rs` of the catalog explains.

use std::sync::Arc;

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::Int64Type,
};
use runnel_catalog::{Catalog, Draft, Stream};
use runnel_error::{Result, error};
use runnel_model::{Column, Incoming, convert, text::MAX_EXACT_INTEGER};

use crate::service::{Admitted, Ingest};

/// Whether `rows` may have an integer that a double lacks.
pub(crate) fn has_large_integers(rows: &RecordBatch) -> bool {
    let integers =
        rows.columns().iter().filter_map(|values| values.as_primitive_opt::<Int64Type>());
    integers.flat_map(|integers| integers.values()).any(|n| n.unsigned_abs() > MAX_EXACT_INTEGER)
}

impl Ingest {
    /// Ends the stream's type check if `rows` do not pass it.
    ///
    /// # Errors
    ///
    /// `Stale` in that case, since the type may have been changed first.
    pub(crate) async fn heed_type_check(
        &self,
        catalog: &Catalog,
        stream: &Stream,
        rows: &Arc<Incoming>,
        admitted: &Admitted,
    ) -> Result<()> {
        let Some(check) = stream.type_check.clone() else { return Ok(()) };
        let (rows, schema) = (rows.clone(), stream.layout.schema.clone());
        let (precision, now_nanos) = (catalog.cluster().precision, self.env.unix_nanos());
        let would_pass = move || {
            let rows = rows.conform(&schema, precision, now_nanos)?;
            let fits = |Column { name, kind, .. }: &Column| {
                let values = rows.column_by_name(name);
                values.is_none_or(|values| convert(values, *kind, precision).is_ok())
            };
            Ok(check.columns.iter().all(fits))
        };
        if self.compute(admitted, would_pass).await? {
            return Ok(());
        }
        let end = |draft: &mut Draft| {
            draft.end_type_check(stream.id);
            Ok(())
        };
        self.catalog.transact(end).await?;
        Err(error!(Stale, "the types of {} were about to change", stream.name))
    }
}
