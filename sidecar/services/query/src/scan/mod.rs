//! Reads streams and tables for queries, a page at a time, so that any scan takes bounded memory.

mod dictionaries;
mod pushdown;
mod shaper;
mod source;
mod stream;
mod table;

pub(crate) use dictionaries::group_by_dictionaries;
pub(crate) use source::Source;
