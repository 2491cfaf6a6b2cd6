//! Reads rows from CSV and JSON, and writes rows as CSV and JSON, in the same way for the command
//! line, HTTP and Kafka.
//!
//! This is the crate that programs use. It puts together these crates of Runnel, each of which uses
//! only those below it:
//!
//! ```text
//!         runnel-text            detects the format; writes rows
//!    runnel-csv  runnel-json     split text into records
//!       runnel-inference         finds the time and the types, and makes batches
//!        runnel-records          records, chunks and the user's options
//!         runnel-model
//! ```
//!
//! Arrow's own CSV and JSON readers are not used, because they need the schema before they start and
//! cannot name the line of a fault.

pub mod read;
pub mod write;
