//! Parses CSV and its relatives into records, as people and devices really write them: with any
//! usual delimiter, a preamble above the header, and rows of units, comments or totals beneath it.
//!
//! ```text
//! the first lines ──► Layout (delimiter, header) ──► Table (names, what rows look like)
//!                                                      │
//! every line ──Splitter──► cells ──────────────────► Role ──► a Record, or a skipped line
//! ```
//!
//! Start at [`parse`]. Cells stay text here: `runnel-inference` gives them types.
//!
//! Of Runnel's crates it uses `runnel-records`, `runnel-model`, and `runnel-inference` to recognise
//! times and numbers. Programs use it through `runnel-text`, which has most of its tests.

pub mod formula;
mod header;
mod layout;
mod line;
mod names;
mod parser;
mod role;
mod split;
mod table;

pub use parser::parse;
