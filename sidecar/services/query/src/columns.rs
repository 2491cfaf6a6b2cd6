//! Builds the columns of a listing.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};

/// One column of a listing, with its header.
pub(crate) type NamedColumn = (&'static str, ArrayRef);

/// A text column with one cell for each row.
pub(crate) fn text<R, T: ToString>(
    name: &'static str,
    rows: &[R],
    cell: impl Fn(&R) -> T,
) -> NamedColumn {
    (name, Arc::new(StringArray::from_iter_values(rows.iter().map(|row| cell(row).to_string()))))
}

/// A text column of a listing that has only one row. `None` is shown as null.
pub(crate) fn single_text(name: &'static str, cell: Option<impl ToString>) -> NamedColumn {
    (name, Arc::new(StringArray::from(vec![cell.map(|cell| cell.to_string())])))
}

/// An integer column with one cell for each row. `None` is shown as null.
pub(crate) fn number<R>(
    name: &'static str,
    rows: &[R],
    cell: impl Fn(&R) -> Option<u64>,
) -> NamedColumn {
    (name, Arc::new(rows.iter().map(|row| cell(row).map(u64::cast_signed)).collect::<Int64Array>()))
}
