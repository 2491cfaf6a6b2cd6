//! The one memory budget that a node's writes, polls, queries and pipelines share.
//!
//! Work reserves its memory before it begins, and waits its turn if the budget is spent. Three
//! things keep one kind of work from stopping another:
//!
//! - No [`Purpose`] may take more than its share.
//! - A write holds one reservation while it waits for the next, which could deadlock. So most
//!   purposes also have a little memory of their own, with which they always make progress.
//! - Small writes and replies have a lane that large ones cannot enter.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, future::OptionFuture};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::coop::unconstrained,
    time::timeout,
};

/// The limit of a process that is given none, and whose cgroup sets none.
pub const DEFAULT_MEMORY_LIMIT_BYTES: u64 = 1 << 30;
/// Up to this size, a reservation may take the lane for small ones.
const SMALL_BYTES: usize = 256 << 10;
/// The size of that lane, and of a purpose's own memory.
const LANE_BYTES: usize = 4 << 20;
/// Writes get no faster with more than this in any one stage.
const WRITE_STAGE_BYTES: usize = 32 << 20;
/// The largest request, with the copies that decoding and compressing it make.
const LARGE_REQUEST_BYTES: usize = 256 << 20;
const WAIT_LIMIT: Duration = Duration::from_mins(1);

/// What memory is reserved for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A request as it was sent.
    Request,
    /// A request's rows, once they are decompressed and parsed.
    Unpacked,
    /// The same rows, while they are converted to their stream's types.
    Converted,
    /// A request or a reply that is too large for the others, with all that it needs.
    Large,
    /// The answer to a poll or a fetch.
    Reply,
    /// The page of rows that a query is working on.
    Query,
    /// What a query's sorts, joins and aggregates hold.
    Operators,
    /// A step of a pipeline.
    Step,
}

impl Purpose {
    const ALL: [Self; 8] = [
        Self::Request,
        Self::Unpacked,
        Self::Converted,
        Self::Large,
        Self::Reply,
        Self::Query,
        Self::Operators,
        Self::Step,
    ];

    /// The most that it may take. `Large` and `Operators` have no memory of their own, so they must fit
    /// beside all the requests and queries that may be waiting for them.
    fn share_of(self, budget_bytes: usize) -> usize {
        let eighth = budget_bytes / 8;
        match self {
            Self::Request | Self::Unpacked | Self::Converted => eighth.min(WRITE_STAGE_BYTES),
            Self::Large => (5 * eighth).min(LARGE_REQUEST_BYTES),
            Self::Reply | Self::Query | Self::Step => 2 * eighth,
            Self::Operators => 3 * eighth,
        }
    }

    fn has_own_memory(self) -> bool {
        !matches!(self, Self::Large | Self::Operators)
    }

    /// Whether it may be waiting for a client that has stopped reading.
    fn waits_for_readers(self) -> bool {
        matches!(self, Self::Large | Self::Reply | Self::Query | Self::Operators)
    }
}

/// No memory became free in time.
#[derive(Debug, thiserror::Error)]
#[error("the node has no memory to spare for more requests just now; try again")]
pub struct OutOfMemory;

/// The memory budget of a process.
pub struct Memory {
    budget: Pool,
    /// By [`Purpose`].
    shares: [Share; Purpose::ALL.len()],
    waiting_for_readers: AtomicUsize,
}

struct Share {
    limit: Pool,
    own: Pool,
    small: Pool,
}

/// Memory that is reserved until this is dropped. The default reserves nothing.
#[derive(Debug, Default)]
pub struct Reservation {
    _permits: [Option<OwnedSemaphorePermit>; 2],
    purpose: Option<Purpose>,
}

impl Reservation {
    /// `None` if nothing is reserved.
    pub fn purpose(&self) -> Option<Purpose> {
        self.purpose
    }
}

impl Memory {
    /// The budget of a process that may use `limit_bytes` in all. Half of that is left for what is
    /// not reserved: the store's caches, the catalog, connections and the allocator's slack.
    pub(crate) fn within(limit_bytes: u64) -> Self {
        let budget_bytes = usize::try_from(limit_bytes / 2).unwrap_or(usize::MAX);
        let share = |purpose: Purpose| Share {
            limit: Pool::new(purpose.share_of(budget_bytes)),
            own: Pool::new(LANE_BYTES),
            small: Pool::new(LANE_BYTES),
        };
        Self {
            budget: Pool::new(budget_bytes),
            shares: Purpose::ALL.map(share),
            waiting_for_readers: AtomicUsize::new(0),
        }
    }

    /// Waits until `bytes` are free. More than the purpose's share takes all of that share.
    pub async fn reserve(
        &self,
        purpose: Purpose,
        bytes: usize,
    ) -> Result<Reservation, OutOfMemory> {
        let mut taking = pin!(unconstrained(self.take(purpose, bytes)));
        let permits = match taking.as_mut().now_or_never() {
            Some(permits) => permits,
            None => {
                let _waiter =
                    purpose.waits_for_readers().then(|| Waiter::new(&self.waiting_for_readers));
                timeout(WAIT_LIMIT, taking).await.map_err(|_| OutOfMemory)?
            }
        };
        Ok(Reservation { _permits: permits, purpose: Some(purpose) })
    }

    /// Reserves `bytes` if they are free now.
    pub fn try_reserve(&self, purpose: Purpose, bytes: usize) -> Option<Reservation> {
        let permits = unconstrained(self.take(purpose, bytes)).now_or_never()?;
        Some(Reservation { _permits: permits, purpose: Some(purpose) })
    }

    /// The most that a purpose may take.
    pub fn share_bytes(&self, purpose: Purpose) -> usize {
        purpose.share_of(self.budget_bytes())
    }

    /// Whether some work is waiting for the memory that stalled readers may be holding.
    pub fn is_contended(&self) -> bool {
        self.waiting_for_readers.load(Relaxed) > 0
    }

    pub fn budget_bytes(&self) -> usize {
        self.budget.kibibytes as usize * 1_024
    }

    /// How much of the budget is in use.
    pub fn reserved_bytes(&self) -> usize {
        self.budget_bytes() - self.budget.permits.available_permits() * 1_024
    }

    async fn take(&self, purpose: Purpose, bytes: usize) -> [Option<OwnedSemaphorePermit>; 2] {
        let Share { limit, own, small } = &self.shares[purpose as usize];
        let bytes = bytes.min(limit.kibibytes as usize * 1_024);
        let in_turn = async {
            let within_limit = limit.take(bytes).await;
            let own = OptionFuture::from(purpose.has_own_memory().then(|| own.take(bytes)));
            tokio::select! {
                biased;
                shared = self.budget.take(bytes) => [within_limit, shared],
                Some(own) = own => [within_limit, own],
            }
        };
        tokio::select! {
            biased;
            permits = in_turn => permits,
            permit = small.take(bytes), if bytes <= SMALL_BYTES => [permit, None],
        }
    }
}

/// Memory that is handed out in order of arrival. A permit stands for a kibibyte.
struct Pool {
    permits: Arc<Semaphore>,
    kibibytes: u32,
}

impl Pool {
    fn new(bytes: usize) -> Self {
        let kibibytes = u32::try_from(bytes / 1_024).unwrap_or(u32::MAX);
        Self { permits: Semaphore::new(kibibytes as usize).into(), kibibytes }
    }

    /// Always gives a permit, since the semaphore is never closed.
    async fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let count = bytes.div_ceil(1_024).min(self.kibibytes as usize) as u32;
        self.permits.clone().acquire_many_owned(count).await.ok()
    }
}

/// Counts itself for as long as it lives.
struct Waiter<'a>(&'a AtomicUsize);

impl<'a> Waiter<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn at_once(memory: &Memory, purpose: Purpose, bytes: usize) -> Option<Reservation> {
        memory.reserve(purpose, bytes).now_or_never().map(Result::unwrap)
    }

    #[tokio::test(start_paused = true)]
    async fn work_past_its_share_waits_and_is_then_refused_while_other_work_goes_on() {
        let memory = Memory::within(512 << 20);
        let held = at_once(&memory, Purpose::Query, 64 * MIB).unwrap();
        let mut next = pin!(memory.reserve(Purpose::Query, MIB));
        assert!(next.as_mut().now_or_never().is_none());
        assert!(memory.is_contended());
        assert!(at_once(&memory, Purpose::Reply, 8 * MIB).is_some());

        assert!(next.await.is_err());
        assert!(!memory.is_contended());
        drop(held);
        assert_eq!(memory.reserved_bytes(), 0);
    }

    #[tokio::test]
    async fn purposes_share_one_budget_and_a_write_goes_on_when_it_is_spent() {
        let memory = Memory::within(512 << 20);
        let _held = [Purpose::Operators, Purpose::Query, Purpose::Reply, Purpose::Request]
            .map(|purpose| at_once(&memory, purpose, usize::MAX).unwrap());
        assert_eq!(memory.reserved_bytes(), memory.budget_bytes());
        assert!(at_once(&memory, Purpose::Large, 9 * MIB).is_none());

        let unpacked = at_once(&memory, Purpose::Unpacked, 8 * MIB);
        assert!(unpacked.is_some());
        assert!(at_once(&memory, Purpose::Unpacked, 8 * MIB).is_none());
    }

    #[tokio::test]
    async fn a_small_request_passes_the_large_ones_that_wait() {
        let memory = Memory::within(512 << 20);
        let _held = at_once(&memory, Purpose::Request, 30 * MIB);
        let mut waiting = pin!(memory.reserve(Purpose::Request, 7 * MIB));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(at_once(&memory, Purpose::Request, 30_000).is_some());
    }
}
