//! Caches the last sequence of recent writers, so that an append need not read the store.

use std::collections::HashMap;

use uuid::Uuid;

use crate::records::ProducerState;

/// The size at which the cache is emptied, which keeps it under a megabyte. The states that are not
/// committed yet stay, and the write budget bounds those.
pub(crate) const MAX_CACHED_PRODUCERS: usize = 10_000;

/// The states of the writers that have appended lately.
///
/// A state leaves the cache only after it has been committed. So if a writer is not cached, the
/// store has its latest state.
#[derive(Default)]
pub(crate) struct ProducerCache {
    /// Each state, with the buffer's own sequence for the batch that set it.
    states: HashMap<Uuid, (ProducerState, u64)>,
    epoch: u64,
}

impl ProducerCache {
    pub(crate) fn get(&self, writer: Uuid) -> Option<ProducerState> {
        self.states.get(&writer).map(|(state, _)| *state)
    }

    /// Rises whenever states leave the cache.
    ///
    /// The store is read without the buffer's lock, so a writer may append during the read. If the
    /// epoch is the same before and after, the cache has every state that the read has missed.
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Caches the state that was set by the batch with the buffer's sequence `buffered_as`. The
    /// batches before `committed_end` are in the store.
    pub(crate) fn insert(
        &mut self,
        writer: Uuid,
        state: ProducerState,
        buffered_as: u64,
        committed_end: u64,
    ) {
        if self.states.len() >= MAX_CACHED_PRODUCERS {
            self.states.retain(|_, (_, buffered_as)| *buffered_as >= committed_end);
            self.epoch += 1;
        }
        self.states.insert(writer, (state, buffered_as));
    }

    /// Drops a writer that the store shows as last seen before `cutoff_nanos`. Returns false, and
    /// keeps it, if it has appended since.
    pub(crate) fn expire(&mut self, writer: Uuid, cutoff_nanos: i64, committed_end: u64) -> bool {
        let Some(&(state, buffered_as)) = self.states.get(&writer) else { return true };
        let is_expired = state.seen_nanos < cutoff_nanos && buffered_as < committed_end;
        if is_expired {
            self.states.remove(&writer);
            self.epoch += 1;
        }
        is_expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATE: ProducerState = ProducerState { sequence: 1, seen_nanos: 100 };

    #[test]
    fn a_full_cache_keeps_only_the_uncommitted_states() {
        let mut cache = ProducerCache::default();
        let writer = |number: u64| Uuid::from_u128(number.into());
        let count = MAX_CACHED_PRODUCERS as u64;
        (0..count).for_each(|number| cache.insert(writer(number), STATE, number, 0));
        let epoch = cache.epoch();

        cache.insert(writer(count), STATE, count, count - 1);
        assert_eq!(cache.states.len(), 2);
        assert!(cache.get(writer(count - 1)).is_some());
        assert_ne!(cache.epoch(), epoch);
    }

    #[test]
    fn a_recent_or_uncommitted_state_does_not_expire() {
        let mut cache = ProducerCache::default();
        cache.insert(Uuid::nil(), STATE, 5, 0);
        assert!(!cache.expire(Uuid::nil(), 100, 6));
        assert!(!cache.expire(Uuid::nil(), 101, 5));
        assert!(cache.expire(Uuid::nil(), 101, 6));
        assert!(cache.get(Uuid::nil()).is_none());
    }
}
