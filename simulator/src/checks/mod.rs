//! What Runnel promises. These know nothing of the faults, and a broken promise is a panic.
//!
//! `rows` and `groups` judge what the clients see as they see it. The others are asked once the
//! faults have ended, and give the reason while what they expect has not come about yet.

pub(crate) mod groups;
pub(crate) mod replicas;
pub(crate) mod rows;
pub(crate) mod space;
pub(crate) mod tables;

/// `Err` says what is not as it should be yet.
pub(crate) type Verdict = Result<(), String>;
