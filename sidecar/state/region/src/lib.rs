//! A region: the state machine that holds partitions, and everything that refers to their rows.
//!
//! Each region is one Raft group. Rows, consumers' progress, producers' sequences and tables all
//! live in that group, so a write, a commit or a pipeline's step is one atomic command. Times and
//! ids arrive in the commands, which keeps the state machine deterministic.
//!
//! ```text
//! Command ──► Raft ──► apply ──► RegionState (in memory: logs, progress, clocks)
//!                         └────► the store   (batches, tables) ◄── RegionReplica reads them
//! ```
//!
//! A *position* counts a partition's rows from 0, without gaps. It is also the row's *offset*,
//! which users see, unless the row has inherited an offset from a parent stream.
//!
//! A *reader* is a subscription or a stage of a pipeline. It starts at a *marker*, which is a
//! command that fixes its first position in a partition.
//!
//! To add a command, give it a variant in `command.rs`. The compiler then asks for its arm in
//! `apply.rs`. It must not be proposed until every node knows it: see the catalog's `feature.rs`.
//!
//! This crate uses `catalog`, `consensus`, `storage`, `error` and the pure crates. It reads no
//! clock and uses no network.

mod append;
mod apply;
mod batch;
mod boundary;
mod clock;
mod command;
mod kafka_progress;
mod keys;
mod log;
mod offsets;
mod page;
mod producer;
mod progress;
mod read;
mod replay;
mod replica;
mod sampling;
mod span;
mod state;
mod table;
#[cfg(test)]
mod tests;

pub use append::{AppendBuilder, RoutedRows};
pub use batch::Batch;
pub use boundary::Boundary;
pub use clock::Clock;
pub use command::{
    Command, Commit, Effects, Marker, ProducerSequence, Reads, SampleStep, Step, VersionedCommand,
    Writer,
};
pub use kafka_progress::{CommittedOffset, KafkaProgress};
pub use log::Log;
pub use page::{Chunk, PAGE_CELLS, RowShape, chunks};
pub use producer::KafkaSequence;
pub use progress::{Progress, count_rows};
pub use replica::RegionReplica;
pub use sampling::Sampling;
pub use state::RegionState;
pub use table::{PageLimits, TablePage};
