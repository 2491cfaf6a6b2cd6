//! Bounds the connections of a process. Strangers are counted apart, so that they cannot keep users out.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use runnel_model::limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::room::Room;
use crate::error::{Result, error};

/// Past this, each newcomer ends the connection that has been a stranger's the longest.
const STRANGERS: usize = 1_024;

pub(super) struct Capacity {
    pub(super) room: Room,
    callers: Arc<Semaphore>,
    /// By order of arrival, and the number of the next.
    strangers: Mutex<(BTreeMap<u64, CancellationToken>, u64)>,
}

impl Default for Capacity {
    fn default() -> Self {
        Self {
            room: Room::default(),
            callers: Semaphore::new(limits::CONNECTIONS).into(),
            strangers: Mutex::default(),
        }
    }
}

/// One connection's part in the counts.
pub(super) struct Ticket {
    pub(super) capacity: Arc<Capacity>,
    pub(super) evicted: CancellationToken,
    number: u64,
    seat: Mutex<Option<OwnedSemaphorePermit>>,
}

impl Ticket {
    pub(super) fn of_stranger(capacity: Arc<Capacity>) -> Self {
        let (evicted, mut guard) = (CancellationToken::new(), capacity.strangers.lock());
        let (strangers, next) = &mut *guard;
        let number = std::mem::replace(next, *next + 1);
        strangers.insert(number, evicted.clone());
        if strangers.len() > STRANGERS
            && let Some((_, oldest)) = strangers.pop_first()
        {
            oldest.cancel();
        }
        drop(guard);
        Self { capacity, evicted, number, seat: Mutex::default() }
    }

    /// For one that has logged in.
    pub(super) fn take_seat(&self) -> Result<()> {
        let mut seat = self.seat.lock();
        if seat.is_none() {
            let full = |_| {
                error!(
                    Unavailable,
                    "the node is at its limit of {} connections",
                    limits::CONNECTIONS
                )
            };
            *seat = Some(self.capacity.callers.clone().try_acquire_owned().map_err(full)?);
            self.leave_strangers();
        }
        Ok(())
    }

    pub(super) fn leave_strangers(&self) {
        self.capacity.strangers.lock().0.remove(&self.number);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.leave_strangers();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_push_out_the_oldest_stranger_and_never_a_user() {
        let capacity = Arc::new(Capacity::default());
        let arrive = || Ticket::of_stranger(capacity.clone());
        let user = arrive();
        user.take_seat().unwrap();
        let strangers: Vec<_> = (0..=STRANGERS).map(|_| arrive()).collect();
        let evicted = [&user, &strangers[0], &strangers[1]].map(|it| it.evicted.is_cancelled());
        assert_eq!(evicted, [false, true, false]);
    }
}
