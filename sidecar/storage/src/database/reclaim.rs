//! Garbage collection of payloads.
//!
//! A sample of each segment's keys estimates how much of it is dead. Once enough is, its live
//! payloads are copied to the active segment, and it is deleted. The thresholds below weigh wasted
//! space against the cost of copying.

use std::{mem, sync::Arc};

use crate::{
    changes::{Changes, Durability},
    damage::BadPayloads,
    database::{
        parts::{Parts, wait_for_writer},
        segments::Segment,
        writer::Request,
    },
    engine::Liveness,
    error::{Error, Result},
    namespace::{Namespace, Space},
    payload::{PayloadKey, RetentionClass},
};

/// A segment of which no more than this is live is always reclaimed, since every byte that is
/// copied frees at least fifteen.
const MAX_LIVE_FRACTION_FOR_CHEAP_COPY: OneIn = OneIn(16);
/// Lasting payloads die when a stream is deleted, which is rare, or when they are repacked, which
/// takes their neighbours too. So copying early costs little.
const MIN_DEAD_FRACTION_IF_LASTING: OneIn = OneIn(8);
/// Payloads of the other classes die all the time, so more waste is accepted to save copying.
const MIN_DEAD_FRACTION_IF_SHORT_LIVED: OneIn = OneIn(4);
/// The active segment is rolled early only if that frees this much of a full segment.
const MIN_DEAD_FRACTION_FOR_EARLY_ROLL: OneIn = OneIn(16);
/// Copies are written in batches of about this size.
const BYTES_PER_COMMIT: usize = 1 << 20;

/// The fraction 1/n.
#[derive(Clone, Copy)]
struct OneIn(u64);

impl OneIn {
    fn is_reached(self, part: u64, whole: u64) -> bool {
        part * self.0 >= whole
    }

    fn is_exceeded(self, part: u64, whole: u64) -> bool {
        part * self.0 > whole
    }
}

/// What a segment holds, according to its sample.
struct Estimate {
    segment: Arc<Segment>,
    dead_bytes: u64,
    live_bytes: u64,
    is_pinned: bool,
}

impl Estimate {
    fn new(
        segment: Arc<Segment>,
        liveness: &impl Fn(Namespace, &PayloadKey) -> Liveness,
    ) -> Result<Self> {
        let sample = segment.sample()?;
        let mut estimate = Self { segment, dead_bytes: 0, live_bytes: 0, is_pinned: false };
        for (namespace, key, bytes) in sample.iter() {
            match liveness(namespace, key) {
                Liveness::Dead => estimate.dead_bytes += bytes,
                needed => {
                    estimate.live_bytes += bytes;
                    estimate.is_pinned |= needed == Liveness::Pinned;
                }
            }
        }
        Ok(estimate)
    }

    fn bytes(&self) -> u64 {
        self.dead_bytes + self.live_bytes
    }

    fn is_cheap_to_copy(&self) -> bool {
        !MAX_LIVE_FRACTION_FOR_CHEAP_COPY.is_exceeded(self.live_bytes, self.bytes())
    }
}

impl Parts {
    /// Deletes the segments that hold enough dead payloads, and returns how many it deleted. It copies
    /// live payloads out of at most one of them.
    pub(crate) fn reclaim(
        &self,
        liveness: &impl Fn(Namespace, &PayloadKey) -> Liveness,
        bad: &BadPayloads,
    ) -> Result<usize> {
        let mut deleted = 0;
        let mut has_copied = false;
        for Estimate { segment, live_bytes, is_pinned, .. } in self.candidates(liveness)? {
            let has_space = self.folder.free_bytes()? >= live_bytes + self.reserve_bytes / 2;
            if !has_space && live_bytes > 0 {
                continue;
            }
            if self.segments().is_active(&segment) {
                wait_for_writer(|done| self.send(Request::Roll { class: segment.class, done }))?;
            }
            let must_wait = is_pinned || live_bytes > 0 && has_copied;
            if !must_wait && self.copy_and_delete(&segment, liveness, bad)? {
                deleted += 1;
                has_copied = live_bytes > 0;
            }
        }
        Ok(deleted)
    }

    /// The segments that are worth reclaiming, those with the least to copy first.
    fn candidates(
        &self,
        liveness: &impl Fn(Namespace, &PayloadKey) -> Liveness,
    ) -> Result<Vec<Estimate>> {
        let min_full_bytes = self.segments().min_full_bytes;
        let mut candidates = Vec::new();
        for class in RetentionClass::ALL {
            let segments = self.segments().of_class(class).into_iter();
            let estimates = segments.map(|segment| Estimate::new(segment, liveness));
            let estimates = estimates.collect::<Result<Vec<_>>>()?;
            // Where rows expire, the oldest segment is always partly dead, and soon will be wholly.
            // Tolerating one segment's worth of dead bytes means that a steady stream is seldom
            // copied.
            let (min_dead_fraction, tolerated_bytes) = match class {
                RetentionClass::Lasting | RetentionClass::LastingBlocks => {
                    (MIN_DEAD_FRACTION_IF_LASTING, 0)
                }
                RetentionClass::Expiring
                | RetentionClass::ExpiringBlocks
                | RetentionClass::Transient => (
                    MIN_DEAD_FRACTION_IF_SHORT_LIVED,
                    estimates.iter().map(Estimate::bytes).fold(min_full_bytes, u64::max),
                ),
            };
            let costly = estimates.iter().filter(|estimate| !estimate.is_cheap_to_copy());
            let wasted_bytes: u64 = costly.map(|estimate| estimate.dead_bytes).sum();
            candidates.extend(estimates.into_iter().filter(|estimate| {
                let is_wasteful = wasted_bytes > tolerated_bytes
                    && min_dead_fraction.is_reached(estimate.dead_bytes, estimate.bytes());
                let frees_enough = !self.segments().is_active(&estimate.segment)
                    || MIN_DEAD_FRACTION_FOR_EARLY_ROLL
                        .is_reached(estimate.dead_bytes, min_full_bytes);
                (estimate.is_cheap_to_copy() || is_wasteful) && frees_enough
            }));
        }
        candidates.sort_by_key(|estimate| estimate.live_bytes);
        Ok(candidates)
    }

    /// Copies a segment's live payloads to the active one, and deletes it. Returns false if a
    /// payload that is pinned, or waits to be mended, prevents that.
    #[tracing::instrument(
        name = "reclaim_segment",
        level = "debug",
        skip_all,
        fields(class = ?segment.class, number = segment.number)
    )]
    fn copy_and_delete(
        &self,
        segment: &Arc<Segment>,
        liveness: &impl Fn(Namespace, &PayloadKey) -> Liveness,
        bad: &BadPayloads,
    ) -> Result<bool> {
        for key in segment.keys() {
            let (namespace, key) = key?;
            if liveness(namespace, &key) == Liveness::Pinned {
                tracing::trace!(replica = namespace.0, entry = key.entry, "a payload is pinned");
                return Ok(false);
            }
        }
        let mut copies = Changes::new(Namespace::STORE, Space::Log);
        let mut bytes = 0;
        for key in segment.keys() {
            let (namespace, key) = key?;
            if liveness(namespace, &key) == Liveness::Dead {
                continue;
            }
            let rows = self.segments().get_unless_replaced(segment, namespace, &key);
            let rows = match bad.note(namespace, &key, rows) {
                Ok(Some(rows)) => rows,
                Ok(None) => continue,
                Err(Error::Damaged(_)) => return Ok(false),
                Err(error) => return Err(error),
            };
            if namespace != copies.namespace || bytes >= BYTES_PER_COMMIT {
                let full = mem::replace(&mut copies, Changes::new(namespace, Space::Log));
                wait_for_writer(|done| self.submit(full, Durability::Visible, done))?;
                bytes = 0;
            }
            bytes += rows.len();
            copies.put_payload(key, rows);
        }
        // The sync covers the copies, and also the unsynced changes that made the other payloads
        // dead. Once the segment is gone, a crash must lose neither.
        wait_for_writer(|done| self.submit(copies, Durability::Synced, done))?;

        self.segments().delete(segment).map(|()| true)
    }
}
