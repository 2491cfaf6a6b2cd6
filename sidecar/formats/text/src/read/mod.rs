//! Turns files and request bodies into batches.
//!
//! ```text
//! text ──Parser──► records ──Chunker──┐
//!                                     ├──► chunks ──Converter──► batches
//! Arrow batches ────Chunk::typed──────┘
//! ```
//!
//! For a request's body, [`whole()`] does all of this in one call, as [`messages()`] does for
//! those of MQTT and Kafka. For a large file, check it with [`prescan`]
//! and then convert it chunk by chunk. For a pipe, put the chunks through a
//! [`Lookahead`]. `docs/input.md` has the rules as users see them.

mod messages;
mod parser;
mod parts;
mod payload;
#[cfg(test)]
mod tests;
mod whole;

pub use messages::{Message, MessageRows, messages};
pub use parser::{Format, GZIP_MAGIC, Parser};
pub use runnel_inference::{Converter, Lookahead, Prescanned, Replay, Retimer, prescan};
pub use runnel_records::{Chunk, Chunker, Emit, Options, Parsed, Pass, Remark, Rules, Target};
pub use whole::{Whole, whole};
