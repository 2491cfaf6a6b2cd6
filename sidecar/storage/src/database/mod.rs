//! The [`Engine`](crate::Engine) that keeps a store in fjall.

mod ballast;
mod commit_counter;
mod compaction;
pub(crate) mod engine;
mod journal;
mod keyspaces;
mod memtables;
mod parts;
mod reclaim;
mod sample;
mod scrub;
mod segments;
mod syncer;
mod tidy;
mod writer;
