//! Parses SQL statements and the stream language into syntax trees.
//!
//! ```text
//! parse ─┬─► sql
//!        ├─► select, whose text `runnel-sql` parses
//!        └─► stream ─► head, operator ─► expression ─► token
//! ```
//!
//! The parsers know nothing about which streams, columns or functions exist. Every tree keeps byte
//! offsets into the text, so that later checks can point at their errors with a [`Diagnostic`].
//!
//! Of Runnel's crates, this one may use only `runnel-model`.

mod aggregate;
mod column;
mod diagnostic;
mod expression;
mod head;
mod operator;
mod option;
mod parse;
mod select;
mod sql;
mod stream;
mod token;
mod tree;

pub use diagnostic::{Diagnostic, Locate};
pub use parse::{is_terminated, parse, parse_definitions, parse_expression, split};
pub use sql::create_topic_statement;
pub use tree::*;
