//! Reads what monitoring agents send: InfluxDB's line protocol, OTLP, and Prometheus remote write.
//!
//! ```text
//! line_protocol ─┐
//! otlp ──────────┼─► Points ──► a Table for each stream ──► a batch that fits that stream
//! remote_write ──┘
//! ```
//!
//! Line protocol names its own tables and columns. The other two fill a few fixed tables, with names and
//! labels as values, so that no number of them can grow the catalog. Each reader is given a limit on its
//! memory, and returns `None` if it needs more.
//!
//! Of Runnel's crates it uses only `runnel-model`. It does no I/O, and reads no clock.

mod buckets;
pub mod line_protocol;
pub mod otlp;
mod points;
pub mod remote_write;
mod table;
mod values;
mod weight;

pub use points::Points;
pub use table::Table;
