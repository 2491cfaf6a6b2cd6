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
//! The other terms of this crate are:
//!
//! - A *stage* is a part of a pipeline's definition within which rows do not change partition. It
//!   advances in *steps*, each of which is one command.
//! - An *exchange* is the stream through which a stage repartitions rows for the next stage.
//! - A *reader* is a subscription or a stage. It starts at a *marker*, which `Command::Start`
//!   carries, and which fixes its first position in a partition. A reader of a whole partition
//!   needs no marker until it seeks.
//! - A subscription's *epoch* is the id of its last seek.
//! - A table's *copy* is a partition that holds the table's rows as they were when one reader
//!   started.
//! - A *processor* downsamples a topic for one subscription. Its *samples* are the rows that it
//!   keeps, and a *device* is one combination of tag values.
//! - A *block* holds the rows of consecutive batches, which have been *repacked* into it.
//! - A command is *stale* if the state that it was based on has changed. It then has no effect.
//!
//! To add a command, give it a variant in `command.rs`. The compiler then asks for its arm in
//! `apply.rs`, and `tests/stored_form.rs` must list its name. The command must not be proposed
//! until every node knows it: see the catalog's `feature.rs`.
//!
//! This crate uses `catalog`, `consensus`, `storage`, `error`, `model` and `language`. It reads no
//! clock and uses no network.

mod append;
mod apply;
mod arrival;
mod batch;
mod block;
mod boundary;
mod clock;
mod command;
mod joining;
mod kafka_progress;
mod keys;
mod log;
mod offsets;
mod page;
mod payload;
mod producer;
mod progress;
mod read;
mod repack;
mod repacking;
mod replay;
mod replica;
mod sampling;
mod span;
mod state;
mod table;
#[cfg(test)]
mod tests;

pub use append::{AppendBuilder, RoutedRows};
pub use arrival::Arrival;
pub use batch::Batch;
pub use boundary::Boundary;
pub use clock::Clock;
pub use command::{
    Command, Commit, Effects, FailedDeliveries, Marker, MovedDevices, ProducerSequence, Reads,
    Rejection, SampleStep, Step, VersionedCommand, Writer,
};
pub use kafka_progress::{CommittedOffset, KafkaProgress};
pub use log::Log;
pub use page::{Chunk, PAGE_CELLS, RowShape, chunks};
pub use payload::{StoredRows, Wanted};
pub use producer::KafkaSequence;
pub use progress::{Progress, count_rows};
pub use read::Payloads;
pub use repack::FULL_BLOCK_BYTES;
pub use repacking::Repacking;
pub use replica::RegionReplica;
pub use sampling::Sampling;
pub use state::RegionState;
pub use table::{PageLimits, RecordRange, TablePage};
