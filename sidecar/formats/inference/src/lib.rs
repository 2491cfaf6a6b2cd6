//! Schema inference: decides which column holds the time and what type each other column has, and
//! converts chunks to Arrow batches accordingly.
//!
//! ```text
//!              ┌─observe─► Profile ──decide──┬─► TimeSource    (module time)
//! Chunk ───────┤        (the evidence)       └─► ValueReaders  (module value)
//!              │                                      │
//!              └─convert──────────────────────────────┴──► RecordBatch
//! ```
//!
//! Start at [`Converter`]. Where the evidence allows two meanings, it fails with an error that
//! names the option to give. How much evidence it sees first depends on the input. [`prescan()`] may
//! read all of an input that can be read again, such as a file. A [`Lookahead`] holds back a
//! bounded part of one that cannot, such as a pipe. A [`Retimer`] sees one batch at a time.
//! `docs/input.md` has the rules as users see them.
//!
//! Of Runnel's crates it uses `runnel-records` and `runnel-model`. It does no I/O and reads no
//! clock. Programs use it through `runnel-text`, which has most of its tests.

mod converter;
mod error;
mod faults;
mod lookahead;
mod prescan;
mod profile;
mod retimer;
pub mod time;
pub mod value;

pub use converter::{Converter, assemble, with_choice};
pub use lookahead::Lookahead;
pub use prescan::{Prescanned, Replay, prescan};
pub use retimer::Retimer;
