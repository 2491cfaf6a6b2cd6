//! The memory of a query's sorts, joins and aggregates.

use std::{
    fmt,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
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

/// Draws one query's memory from the node's budget. It keeps what it has reserved until it ends,
/// since a merge frees memory and takes it again, and must not fail halfway through its result.
#[derive(Debug)]
pub(crate) struct QueryMemory {
    env: Env,
    limit_bytes: usize,
    shares: FairSpillPool,
    /// Each partition of a sort has one.
    mergers: AtomicUsize,
    reserved: Mutex<Reserved>,
    was_crowded_out: AtomicBool,
}

#[derive(Debug, Default)]
struct Reserved {
    bytes: usize,
    parts: Vec<Reservation>,
}

impl QueryMemory {
    /// Reserves memory as the operators need it, and so may find that other queries have it all.
    pub(crate) fn on_demand(env: &Env) -> Self {
        let limit_bytes = FREE_BYTES + most_reserved_bytes(env) / ALLOCATOR_FACTOR;
        Self {
            env: env.clone(),
            limit_bytes,
            shares: FairSpillPool::new(limit_bytes),
            mergers: AtomicUsize::new(0),
            reserved: Mutex::default(),
            was_crowded_out: AtomicBool::new(false),
        }
    }

    /// Waits until it can reserve all that one query may take.
    pub(crate) async fn in_advance(env: &Env) -> Result<Self, OutOfMemory> {
        let bytes = most_reserved_bytes(env);
        let parts = vec![env.memory().reserve(Purpose::Operators, bytes).await?];
        Ok(Self { reserved: Reserved { bytes, parts }.into(), ..Self::on_demand(env) })
    }

    /// Whether an operator was refused memory that it could have had, but for other work.
    pub(crate) fn was_crowded_out(&self) -> bool {
        self.was_crowded_out.load(Relaxed)
    }

    /// Reserves enough for what the operators hold. `None` if the budget is spent.
    fn cover(&self) -> Option<()> {
        let mut reserved = self.reserved.lock();
        let cost_bytes = ALLOCATOR_FACTOR * self.shares.reserved().saturating_sub(FREE_BYTES);
        if cost_bytes > reserved.bytes {
            let bytes = (cost_bytes - reserved.bytes).next_multiple_of(STEP_BYTES);
            reserved.parts.push(self.env.memory().try_reserve(Purpose::Operators, bytes)?);
            reserved.bytes += bytes;
        }
        Some(())
    }

    /// The most that a part of a sort may hold. Left alone, each takes all that it can get, and the
    /// next step then fails for lack of memory.
    fn sort_limit_bytes(&self, reservation: &MemoryReservation) -> Option<usize> {
        let share_bytes = self.limit_bytes / self.mergers.load(Relaxed).max(1);
        match reservation.consumer().name() {
            // Two thirds stay free, since merging short rows for a spill takes twice what holding
            // them did. A sorter cannot spill before it has a batch.
            name if name.starts_with(SORTER) && reservation.size() > 0 => Some(share_bytes / 3),
            // A quarter stays free for merging the partitions' results.
            name if name.starts_with(MERGER) => Some(FREE_BYTES.max(share_bytes / 4 * 3)),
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
        self.mergers.fetch_add(consumer.name().starts_with(MERGER).into(), Relaxed);
        self.shares.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.mergers.fetch_sub(consumer.name().starts_with(MERGER).into(), Relaxed);
        self.shares.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.shares.grow(reservation, additional);
        self.cover();
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.shares.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> PlanResult<()> {
        let wanted_bytes = reservation.size() + additional;
        if self.sort_limit_bytes(reservation).is_some_and(|limit| wanted_bytes > limit) {
            return resources_err!("{} wants {wanted_bytes} bytes", reservation.consumer().name());
        }
        self.shares.try_grow(reservation, additional)?;
        if self.cover().is_none() {
            self.shrink(reservation, additional);
            self.was_crowded_out.store(true, Relaxed);
            return resources_err!("the node's memory budget is spent");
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
    use std::{pin::pin, sync::Arc};

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn queries_together_hold_half_of_what_they_reserve() {
        let env = Env::seeded(1);
        let fill = |()| {
            let pool: Arc<dyn MemoryPool> = Arc::new(QueryMemory::on_demand(&env));
            let held = MemoryConsumer::new("join").register(&pool);
            while held.try_grow(STEP_BYTES).is_ok() {}
            held
        };
        let queries = [(); 3].map(fill);
        let paid = queries.each_ref().map(|held| held.size() - FREE_BYTES);
        let share_bytes = env.memory().share_bytes(Purpose::Operators);
        assert_eq!(paid, [share_bytes / 8 * 3, share_bytes / 8, 0]);
    }

    #[tokio::test]
    async fn a_query_can_take_again_what_it_has_freed_while_another_waits() {
        let env = Env::seeded(1);
        let pool: Arc<dyn MemoryPool> = Arc::new(QueryMemory::on_demand(&env));
        let held = MemoryConsumer::new("merge").register(&pool);
        while held.try_grow(STEP_BYTES).is_ok() {}
        let mut waiter = pin!(QueryMemory::in_advance(&env));
        assert!(waiter.as_mut().now_or_never().is_none());

        held.try_grow(held.free()).unwrap();
        drop((held, pool));
        waiter.await.unwrap();
    }

    #[tokio::test]
    async fn each_of_many_sorts_can_begin() {
        let pool: Arc<dyn MemoryPool> = Arc::new(QueryMemory::on_demand(&Env::seeded(1)));
        let merger =
            |partition| MemoryConsumer::new(format!("{MERGER}{partition}]")).register(&pool);
        let mergers: Vec<_> = (0..200).map(merger).collect();
        mergers[0].try_grow(STEP_BYTES).unwrap();
    }
}
