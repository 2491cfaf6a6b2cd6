//! How often figures are written. A change of condition does not ask.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

const EACH_RESOURCE: Duration = Duration::from_secs(5);
/// Over all resources: 20 writes a second.
const OVERALL: Duration = Duration::from_millis(50);
/// A turn that has not been taken by then is for figures that went back, or a resource that went.
const TURN_KEPT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Pace {
    /// By uid, and only for as long as it holds the next write back.
    written: HashMap<String, Instant>,
    /// Handed out in order, so that every resource gets one however many there are.
    turns: HashMap<String, Instant>,
    last_turn: Option<Instant>,
}

impl Pace {
    /// How long a change of figures must wait, if at all.
    pub(super) fn hold_back(&mut self, uid: &str, now: Instant) -> Option<Duration> {
        let due = match self.written.get(uid).map(|at| *at + EACH_RESOURCE) {
            Some(rested) if now < rested => rested,
            _ => *self.turns.entry(uid.into()).or_insert_with(|| {
                *self.last_turn.insert(self.last_turn.map_or(now, |last| now.max(last + OVERALL)))
            }),
        };
        (now < due).then(|| due - now)
    }

    pub(super) fn note_write(&mut self, uid: &str, now: Instant) {
        self.turns.retain(|holder, turn| holder != uid && now < *turn + TURN_KEPT);
        self.written.retain(|_, at| now < *at + EACH_RESOURCE);
        self.written.insert(uid.into(), now);
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// The moments at which each of `resources` is written in a minute, if all change all the time.
    fn writes(resources: usize) -> Vec<Vec<Duration>> {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let (mut due, mut writes) = (vec![start; resources], vec![Vec::new(); resources]);
        while let Some((index, now)) = due.iter().copied().enumerate().min_by_key(|(_, at)| *at)
            && now - start < Duration::from_mins(1)
        {
            match pace.hold_back(&index.to_string(), now) {
                Some(wait) => due[index] += wait,
                None => {
                    pace.note_write(&index.to_string(), now);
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
                moments.iter().tuple_windows().all(|(one, next)| *next - *one == EACH_RESOURCE)
            );
        }
    }

    #[test]
    fn many_busy_resources_share_the_overall_rate_evenly() {
        assert!(writes(300).iter().all(|moments| moments.len() == 4));
    }
}
