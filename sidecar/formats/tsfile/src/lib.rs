//! Writes rows as Apache TsFiles of version 4, in the table model, and reads those files back.
//!
//! ```text
//! "TsFile" 4
//! for each device:  its id, a chunk of times, a chunk for each field    (one LZ4 page in each)
//! for each device:  each chunk's name, statistics and position
//! for each device:  an index node that points at those
//! footer:           an index node that points at each device's, the table's columns,
//!                   properties, its own length
//! "TsFile"
//! ```
//!
//! A device is the rows that have the same tags. Write with [`Table`], and read with [`Reader`].
//!
//! The format has no byte-level specification, so the end-to-end tests check the files with
//! Apache's own reader.
//!
//! Of Runnel's crates it uses only `runnel-model`. It opens no files itself.

mod chunk;
mod file;
mod properties;
mod put;
mod read;
mod table;
mod ticks;
mod values;

pub use file::MAGIC;
pub use read::Reader;
pub use table::{Placement, Table};
