//! Giving space back: choosing the generations that hold enough dead payloads, copying the others
//! out, and deleting them.

use std::{
    mem,
    sync::{Arc, mpsc},
};

use crate::{
    Changes, Durability, Error, PayloadKey, Result, RetentionClass, Shelf, Space, Store,
    generations::Generation, writer::Callback,
};

/// Copying one part in so many of a generation is cheap.
const CHEAP_PART: u64 = 16;
/// Less than one part in so many of a full generation is not worth freeing.
const WORTHWHILE_PART: u64 = 16;
const BYTES_PER_COMMIT: usize = 1 << 20;

/// What is to become of a payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It will never be wanted again.
    Dead,
    /// It is wanted, and its key will never be given other rows.
    Settled,
    /// It is wanted, and may yet be replaced, which a copy could undo.
    Pinned,
}

/// A generation, as its sample shows it.
struct Estimate {
    generation: Arc<Generation>,
    dead_bytes: u64,
    live_bytes: u64,
    is_pinned: bool,
}

impl Estimate {
    fn bytes(&self) -> u64 {
        self.dead_bytes + self.live_bytes
    }

    fn is_cheap(&self) -> bool {
        self.live_bytes * CHEAP_PART <= self.bytes()
    }
}

impl Store {
    /// Deletes the generations that are worth it, and says how many there were. It copies out of at
    /// most one, so that the caller soon gets to look again. Blocks.
    pub fn reclaim(&self, fate: impl Fn(Shelf, &PayloadKey) -> Fate) -> Result<usize> {
        // Closing generations that cannot then be deleted would make ever more of them.
        if self.has_frozen() {
            return Ok(0);
        }
        let reclaim = || {
            let (mut deleted, mut has_copied) = (0, false);
            for Estimate { generation, live_bytes, is_pinned, .. } in self.wasteful(&fate)? {
                let has_room = self.folder().free_bytes()? >= live_bytes + self.reserve_bytes() / 2;
                if !has_room && live_bytes > 0 {
                    continue;
                }
                if self.generations().is_open(&generation) {
                    self.await_writer(|done| self.close_generation(generation.class, done))?;
                }
                let must_wait = is_pinned || live_bytes > 0 && has_copied;
                if !must_wait && self.empty_out(&generation, &fate)? {
                    (deleted, has_copied) = (deleted + 1, live_bytes > 0);
                }
            }
            Ok::<_, Error>(deleted)
        };
        self.folder().noting(reclaim())
    }

    /// The cheapest to empty come first.
    fn wasteful(&self, fate: &impl Fn(Shelf, &PayloadKey) -> Fate) -> Result<Vec<Estimate>> {
        let (mut wasteful, least_bytes) = (Vec::new(), self.generations().least_bytes);
        for class in RetentionClass::ALL {
            let generations = self.generations().of_class(class).into_iter();
            let estimates = generations.map(|it| estimate(it, fate)).collect::<Result<Vec<_>>>()?;
            // A generation is emptied once one of so many parts is dead, which weighs wasted space against
            // copying. Deletions are rare. Expiry never ends, and always has one generation on its way out.
            let (parts, allowed_bytes) = match class {
                RetentionClass::Lasting => (8, 0),
                _ => (4, estimates.iter().map(Estimate::bytes).fold(least_bytes, u64::max)),
            };
            let costly = estimates.iter().filter(|it| !it.is_cheap());
            let has_excess = costly.map(|it| it.dead_bytes).sum::<u64>() > allowed_bytes;
            wasteful.extend(estimates.into_iter().filter(|it| {
                let is_slight = self.generations().is_open(&it.generation)
                    && it.dead_bytes * WORTHWHILE_PART < least_bytes;
                (it.is_cheap() || has_excess && it.dead_bytes * parts >= it.bytes()) && !is_slight
            }));
        }
        wasteful.sort_by_key(|it| it.live_bytes);
        Ok(wasteful)
    }

    /// Says whether the generation could be deleted.
    fn empty_out(
        &self,
        generation: &Arc<Generation>,
        fate: &impl Fn(Shelf, &PayloadKey) -> Fate,
    ) -> Result<bool> {
        for key in generation.keys() {
            let (shelf, key) = key?;
            if fate(shelf, &key) == Fate::Pinned {
                return Ok(false);
            }
        }
        let (mut copies, mut bytes) = (Changes::new(Shelf::STORE, Space::Log), 0);
        for key in generation.keys() {
            let (shelf, key) = key?;
            if fate(shelf, &key) == Fate::Dead {
                continue;
            }
            let Some(rows) = self.generations().get_unless_replaced(generation, shelf, &key)?
            else {
                continue;
            };
            if shelf != copies.shelf || bytes >= BYTES_PER_COMMIT {
                let full = mem::replace(&mut copies, Changes::new(shelf, Space::Log));
                self.await_writer(|done| self.submit(full, Durability::Visible, done))?;
                bytes = 0;
            }
            bytes += rows.len();
            copies.put_payload(key, rows);
        }
        // A crash may lose neither the copies, nor the changes that killed the other payloads.
        self.await_writer(|done| self.submit(copies, Durability::Synced, done))?;
        // Records that are frozen from now on refer to nothing that was dead by now.
        if self.has_frozen() {
            return Ok(false);
        }
        self.generations().delete(generation).map(|()| true)
    }

    fn await_writer(&self, request: impl FnOnce(Callback) -> Result<()>) -> Result<()> {
        let (done, outcome) = mpsc::channel();
        request(Box::new(move |result| drop(done.send(result))))?;
        outcome.recv().map_err(|_| Error::Stopped)?
    }
}

fn estimate(
    generation: Arc<Generation>,
    fate: &impl Fn(Shelf, &PayloadKey) -> Fate,
) -> Result<Estimate> {
    let sample = generation.sample()?;
    let mut estimate = Estimate { generation, dead_bytes: 0, live_bytes: 0, is_pinned: false };
    for (shelf, key, bytes) in sample.iter() {
        match fate(shelf, key) {
            Fate::Dead => estimate.dead_bytes += bytes,
            live => {
                estimate.live_bytes += bytes;
                estimate.is_pinned |= live == Fate::Pinned;
            }
        }
    }
    Ok(estimate)
}
