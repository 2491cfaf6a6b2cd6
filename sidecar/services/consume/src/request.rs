//! The types that identify a member and its polls, and carry its rejections.

use std::time::Duration;

use bytes::Bytes;
use runnel_catalog::{Caller, Catalog, Rights};
use runnel_env::Env;
use runnel_error::Result;
use runnel_model::Label;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// How long a poll may go on past its wait, while it works through rows that its topics filter out.
pub(crate) const MAX_OVERTIME: Duration = Duration::from_millis(500);

/// How much of an error `_rejected` keeps. Each of a message's rows repeats it.
const MAX_ERROR_BYTES: usize = 1_024;

/// A member's request to move rows of one message to `_rejected`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rejection {
    pub(crate) receipt: Bytes,
    /// Indexes within the message. Empty means all of it.
    pub(crate) rows: Vec<u32>,
    pub(crate) error: String,
}

impl Rejection {
    /// Rejects the message's `rows`, or all of it if none is listed. A long `error` is cut.
    pub fn new(receipt: Bytes, rows: Vec<u32>, error: String) -> Self {
        Self { receipt, rows, error: truncated_error(error) }
    }
}

pub(crate) fn truncated_error(mut error: String) -> String {
    error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
    error
}

/// A member's request for its next messages.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Poll {
    pub member: MemberId,
    /// How long to wait if there are no messages.
    pub wait: Duration,
    /// The poll takes no further message once it has this much.
    pub max_bytes: u64,
    /// Rises with each poll of the consumer, and stays the same in a retry. 0 means unnumbered.
    pub number: u64,
    /// Rises with each call of the consumer, even in a retry. 0 means that it does not count them.
    pub sequence: u64,
    pub call: PollCall,
}

/// Identifies one attempt at a poll, so that the coordinator can reject all but the latest.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PollCall {
    /// Random, and new for each call from the consumer, even for a retry with the same number.
    pub(crate) id: Uuid,
    /// Rises with each request that the consumer's node sends to the coordinator for this call.
    pub(crate) attempt: u32,
}

impl PollCall {
    /// The identity of a call that has just arrived.
    pub fn new(env: &Env) -> Self {
        Self { id: env.new_uuid(), attempt: 0 }
    }
}

/// Identifies a member of a group, and the user who is calling for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemberId {
    pub group: Label,
    pub consumer: Label,
    /// Tells apart the processes that have used the same consumer name.
    pub instance: Uuid,
    pub caller: Caller,
}

impl MemberId {
    /// The caller's rights. Fails if the group belongs to another user.
    pub(crate) fn rights(&self, catalog: &Catalog) -> Result<Rights> {
        let rights = catalog.rights_of(&self.caller)?;
        catalog.check_group_user(&self.group, &rights).map(|()| rights)
    }
}
