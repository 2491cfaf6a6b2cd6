//! Limits how often statuses are written when only their figures have changed, as lag and row
//! counts do all the time. A change of condition bypasses the limiter.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// The shortest time between two writes for one resource.
const RESOURCE_INTERVAL: Duration = Duration::from_secs(5);
/// The shortest time between two writes over all resources.
const GLOBAL_INTERVAL: Duration = Duration::from_millis(50);
/// An unused reservation is dropped after this long. Its resource was deleted, or its figures
/// changed back.
const RESERVATION_TIMEOUT: Duration = Duration::from_mins(1);

/// Resources are identified by their uid.
#[derive(Default)]
pub(super) struct RateLimiter {
    /// When each resource was last written. An entry is dropped once it no longer delays the next
    /// write.
    last_writes: HashMap<String, Instant>,
    /// When each waiting resource may write. Times are reserved in order of arrival, so no resource
    /// starves.
    reservations: HashMap<String, Instant>,
    last_reservation: Option<Instant>,
}

impl RateLimiter {
    /// Returns how long the resource must wait before it writes, or `None` if it may write now.
    pub(super) fn delay(&mut self, uid: &str, now: Instant) -> Option<Duration> {
        let due = match self.last_writes.get(uid).map(|written| *written + RESOURCE_INTERVAL) {
            Some(earliest) if now < earliest => earliest,
            _ => *self.reservations.entry(uid.into()).or_insert_with(|| {
                let next =
                    self.last_reservation.map_or(now, |last| now.max(last + GLOBAL_INTERVAL));
                *self.last_reservation.insert(next)
            }),
        };
        (now < due).then(|| due - now)
    }

    pub(super) fn record_write(&mut self, uid: &str, now: Instant) {
        self.reservations.retain(|holder, due| holder != uid && now < *due + RESERVATION_TIMEOUT);
        self.last_writes.retain(|_, written| now < *written + RESOURCE_INTERVAL);
        self.last_writes.insert(uid.into(), now);
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// The moments at which each of `resources` is written in a minute, if all change all the time.
    fn writes(resources: usize) -> Vec<Vec<Duration>> {
        let mut limiter = RateLimiter::default();
        let start = Instant::now();
        let mut due = vec![start; resources];
        let mut writes = vec![Vec::new(); resources];
        while let Some((index, now)) = due.iter().copied().enumerate().min_by_key(|(_, at)| *at)
            && now - start < Duration::from_mins(1)
        {
            match limiter.delay(&index.to_string(), now) {
                Some(wait) => due[index] += wait,
                None => {
                    limiter.record_write(&index.to_string(), now);
                    writes[index].push(now - start);
                }
            }
        }
        writes
    }

    #[test]
    fn a_few_busy_resources_are_each_written_every_five_seconds() {
        for moments in writes(10) {
            assert_eq!(moments.len(), 12);
            assert!(
                moments.iter().tuple_windows().all(|(one, next)| *next - *one == RESOURCE_INTERVAL)
            );
        }
    }

    #[test]
    fn many_busy_resources_share_the_overall_rate_evenly() {
        assert!(writes(300).iter().all(|moments| moments.len() == 4));
    }
}
