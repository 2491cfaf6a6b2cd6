//! Retention has two steps. *Expiring* moves a boundary in the partition, from which queries and new
//! readers start. *Trimming* removes the batches before that boundary which no reader holds.
//!
//! A reader's *gap* is whatever it has not read before the first batch that remains, so no loss can go
//! uncounted.

pub(crate) mod backlog;
pub(crate) mod compaction;
pub(crate) mod expire;
pub(crate) mod quotas;
pub(crate) mod tables;
