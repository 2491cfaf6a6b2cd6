//! Parses JSON into records. The objects may follow one another as in JSON Lines, be in an array,
//! be inside a wrapper object such as an API's response, or be written by column.
//!
//! ```text
//! bytes ──Framer──► Object ──┬── a record ──Flattener──► Record
//!                     ▲      └── a wrapper ──┐
//!                     └── each of its records┘
//! ```
//!
//! Start at [`parse`]. Nested values become columns, and cells stay text: `runnel-inference` gives
//! them types. The only I/O of its own is a temporary file, for a wrapped array that is larger than
//! a request.
//!
//! Of Runnel's crates it uses `runnel-records`, `runnel-model`, and `runnel-inference` to recognise
//! times. Programs use it through `runnel-text`, which has its tests.

mod columnar;
mod flatten;
mod frame;
mod lines;
mod object;
mod parser;
mod scope;
mod spool;
mod wrapper;

pub use flatten::Unflattened;
pub use parser::parse;
