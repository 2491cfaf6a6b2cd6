//! The memory of a query's sorts, joins and aggregates.

use std::{
    fmt,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use datafusion::{
    common::{Result as PlanResult, resources_err},
    execution::memory_pool::{
        FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
    },
};
use parking_lot::Mutex;
use runnel_env::{Env, OutOfMemory, Purpose, Reservation};

/// Operators may hold this much within the query's own reservation.
const FREE_BYTES: usize = 4 << 20;
/// Beyond that, they reserve this much at a time.
const STEP_BYTES: usize = 1 << 20;
/// What a byte that operators hold costs the node. They free and make buffers of many sizes on many
/// threads, so the allocator keeps about as much again.
const ALLOCATOR_FACTOR: usize = 2;
/// How DataFusion's names begin for the part of a sort that collects rows, and the part that merges them.
const SORTER: &str = "ExternalSorter[";
const MERGER: &str = "ExternalSorterMerge[";

/// Draws one query's memory from the node's budget.
#[derive(Debug)]
pub(crate) struct QueryMemory {
    env: Env,
    limit_bytes: usize,
    shares: FairSpillPool,
    sorts: AtomicUsize,
    payment: Payment,
}

#[derive(Debug)]
enum Payment {
    InSteps(Mutex<Vec<Reservation>>),
    InAdvance { _held: Reservation },
}

impl QueryMemory {
    /// It reserves memory as its operators need it, and so may find that other queries have it all.
    pub(crate) fn new(env: &Env) -> Self {
        let limit_bytes = FREE_BYTES + most_reserved_bytes(env) / ALLOCATOR_FACTOR;
        Self {
            env: env.clone(),
            limit_bytes,
            shares: FairSpillPool::new(limit_bytes),
            sorts: AtomicUsize::new(0),
            payment: Payment::InSteps(Mutex::default()),
        }
    }

    /// Waits for all that one query may take.
    pub(crate) async fn in_full(env: &Env) -> Result<Self, OutOfMemory> {
        let held = env.memory().reserve(Purpose::Operators, most_reserved_bytes(env)).await?;
        Ok(Self { payment: Payment::InAdvance { _held: held }, ..Self::new(env) })
    }

    /// Makes the reservations match what the operators hold. `None` if the budget is spent.
    fn settle(&self) -> Option<()> {
        let Payment::InSteps(held) = &self.payment else { return Some(()) };
        let mut held = held.lock();
        let cost_bytes = ALLOCATOR_FACTOR * self.shares.reserved().saturating_sub(FREE_BYTES);
        let steps = cost_bytes.div_ceil(STEP_BYTES);
        held.truncate(steps);
        while held.len() < steps {
            held.push(self.env.memory().try_reserve(Purpose::Operators, STEP_BYTES)?);
        }
        Some(())
    }

    /// The most that a part of a sort may hold. Left alone, each takes all that it can get, and the
    /// next step then fails for lack of memory.
    fn sort_limit_bytes(&self, reservation: &MemoryReservation) -> Option<usize> {
        let share_bytes = self.limit_bytes / self.sorts.load(Relaxed).max(1);
        match reservation.consumer().name() {
            // To spill, it merges its rows, which takes up to twice as much for short ones. It cannot
            // spill before it has a batch.
            name if name.starts_with(SORTER) && reservation.size() > 0 => Some(share_bytes / 3),
            // The rest is for merging the sorts' results.
            name if name.starts_with(MERGER) => Some(share_bytes / 4 * 3),
            _ => None,
        }
    }
}

/// Not all of the share, so that one query cannot starve all others.
fn most_reserved_bytes(env: &Env) -> usize {
    env.memory().share_bytes(Purpose::Operators) / 4 * 3
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "query"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.sorts.fetch_add(consumer.name().starts_with(MERGER).into(), Relaxed);
        self.shares.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.sorts.fetch_sub(consumer.name().starts_with(MERGER).into(), Relaxed);
        self.shares.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.shares.grow(reservation, additional);
        self.settle();
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.shares.shrink(reservation, shrink);
        self.settle();
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> PlanResult<()> {
        let wanted_bytes = reservation.size() + additional;
        if self.sort_limit_bytes(reservation).is_some_and(|limit| wanted_bytes > limit) {
            return resources_err!("{} wants {wanted_bytes} bytes", reservation.consumer().name());
        }
        self.shares.try_grow(reservation, additional)?;
        if self.settle().is_none() {
            self.shrink(reservation, additional);
            return resources_err!("{OutOfMemory}");
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.shares.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.shares.memory_limit()
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn queries_together_hold_half_of_what_they_reserve() {
        let env = Env::seeded(1);
        let fill = |()| {
            let pool: Arc<dyn MemoryPool> = Arc::new(QueryMemory::new(&env));
            let held = MemoryConsumer::new("join").register(&pool);
            while held.try_grow(STEP_BYTES).is_ok() {}
            held
        };
        let queries = [(); 3].map(fill);
        let paid = queries.each_ref().map(|held| held.size() - FREE_BYTES);
        let share_bytes = env.memory().share_bytes(Purpose::Operators);
        assert_eq!(paid, [share_bytes / 8 * 3, share_bytes / 8, 0]);
    }
}
