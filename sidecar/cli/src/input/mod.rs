//! The input of `runnel write`.
//!
//! ```text
//! Input ──first bytes──► Decoder ──on a thread──► chunks ──BatchReader──► batches
//! ```

mod binary;
mod decoder;
mod file;
mod parquet;
mod reader;
mod splitter;

pub(crate) use file::{Format, Input};
pub(crate) use reader::{BatchReader, InputBatch};
