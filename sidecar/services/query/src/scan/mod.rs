//! Reads streams and tables for queries, a page at a time, so that any scan takes bounded memory.

mod pushdown;
mod source;
mod stream;
mod table;

pub(crate) use source::Source;
