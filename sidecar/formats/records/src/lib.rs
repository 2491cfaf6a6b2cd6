//! The types that pass between the steps of reading an input, before its columns have types.
//!
//! ```text
//! bytes ──Source──► a parser ──► Records ──Chunker──┐
//!                                                   ├──► Chunks ──► runnel-inference
//! Arrow batches ──────────Chunk::typed──────────────┘
//! ```
//!
//! A [`Record`] is one row whose cells are still text. A [`Chunk`] is many rows, arranged by
//! column. Every step consults the same [`Rules`]: the user's options, and the stream that the rows
//! are for.
//!
//! Of Runnel's crates it uses only `runnel-model`. Programs use it through `runnel-text`, whose
//! tests cover it.

mod cell;
mod chunk;
mod chunker;
mod heading;
mod location;
mod pattern;
mod record;
mod rules;
mod source;
mod typed;

pub use cell::{Cell, Quoting, Span, TextColumn};
pub use chunk::{Chunk, Values};
pub use chunker::Chunker;
pub use heading::{Heading, Origin, TimeHints};
pub use location::{Example, Location, Locations, excerpt};
pub use pattern::pattern;
pub use record::{Emit, Parsed, Pass, Record, Remark};
pub use rules::{InputKind, Options, Rules};
pub use runnel_model::Target;
pub use source::{RECORD_BYTES, Source};
pub use typed::{as_text_column, cast_to_text};
