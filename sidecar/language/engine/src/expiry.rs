//! How long late rows can correct a result, and which results they no longer can.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use runnel_model::{Invalid, time};
use runnel_rows::state::StateBuffer;
use runnel_syntax::Late;
use serde::{Deserialize, Serialize};

use crate::record::{decode, encode};

/// The default of `correct_for`, unless the source's retention is shorter.
const DEFAULT_CORRECT_FOR: Duration = Duration::from_hours(24);
/// State outlives `correct_for` by at most one such part of it.
const CHECKPOINTS_PER_LIFETIME: i64 = 32;
const KEY: &[u8] = b"h";

/// The options `late` and `correct_for`, with their defaults filled in.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LateRule {
    pub(crate) drops: bool,
    /// How long state is kept after the watermark has passed it.
    pub(crate) lifetime_nanos: i64,
    /// A bound on that which does not change with the source's retention.
    pub(crate) longest: Duration,
}

impl LateRule {
    pub(crate) fn new(late: Late, source_retention: Option<Duration>) -> Self {
        let (longest, limit) = match late {
            Late::Drop => (Duration::ZERO, None),
            Late::Correct(Some(given)) => (given, None),
            Late::Correct(None) => (DEFAULT_CORRECT_FOR, source_retention),
        };
        let lifetime = limit.map_or(longest, |limit| limit.min(longest));
        Self { drops: late == Late::Drop, lifetime_nanos: time::nanos(lifetime), longest }
    }
}

/// Maps `correct_for`, which is time of arrival, to an event time before which state is gone.
///
/// Without that, a window whose state has expired could not be told from one that never had a row.
/// It follows the times that rows really had, and not the watermark alone, which an idle source moves
/// to the present: history that is loaded bit by bit must not find its windows expired beforehand.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Expiry {
    /// Windows that end at or before this time, and a join's rows before it, have lost their state.
    pub(crate) expired: i64,
    /// What the stage had already closed when it began to keep state for corrections.
    pub(crate) untracked: i64,
    /// The greatest time that has been [observed](Self::observe).
    greatest: i64,
    /// Pairs of a wall-clock time, and an event time before which all had been closed by then.
    checkpoints: VecDeque<(i64, i64)>,
}

impl Default for Expiry {
    fn default() -> Self {
        Self::starting_at(i64::MIN)
    }
}

impl Expiry {
    fn starting_at(closed: i64) -> Self {
        Self { expired: closed, untracked: closed, greatest: closed, checkpoints: VecDeque::new() }
    }

    /// Reads the record, and expires what had been closed for the rule's lifetime at `reached_nanos`.
    pub(crate) fn load(
        state: &StateBuffer<'_>,
        rule: LateRule,
        reached_nanos: i64,
    ) -> Result<Self, Invalid> {
        let mut expiry: Self = match state.get(KEY)? {
            Some(bytes) => decode(&bytes)?,
            None => Self::starting_at(state.last_fired()?.map_or(i64::MIN, |(_, nanos)| nanos + 1)),
        };
        let oldest_nanos = reached_nanos.saturating_sub(rule.lifetime_nanos);
        while let Some((_, closed)) =
            expiry.checkpoints.pop_front_if(|(nanos, _)| *nanos <= oldest_nanos)
        {
            expiry.expired = expiry.expired.max(closed);
        }
        Ok(expiry)
    }

    /// Notes that the stage has state which lies before this event time.
    pub(crate) fn observe(&mut self, time: i64) {
        self.greatest = self.greatest.max(time);
    }

    /// Notes that all before `closed` has been closed by now, and writes the record if it has changed.
    pub(crate) fn save(
        &mut self,
        state: &mut StateBuffer<'_>,
        rule: LateRule,
        closed: i64,
        now_nanos: i64,
    ) -> Result<(), Invalid> {
        let closed = closed.min(self.greatest);
        match self.checkpoints.back_mut() {
            _ if rule.drops || closed <= self.expired => self.expired = self.expired.max(closed),
            Some((nanos, last)) if now_nanos <= *nanos || closed <= *last => {
                *last = closed.max(*last)
            }
            _ => {
                let nanos =
                    now_nanos.saturating_add(rule.lifetime_nanos / CHECKPOINTS_PER_LIFETIME);
                self.checkpoints.push_back((nanos, closed));
            }
        }
        let bytes = encode(self)?;
        if state.get(KEY)?.as_ref() != Some(&bytes) {
            state.put(Bytes::from_static(KEY), bytes);
        }
        Ok(())
    }
}
