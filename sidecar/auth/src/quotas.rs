//! Slows a user to its quota. Each node counts what passes through it.
//!
//! A request is never split. It goes once the user's earlier bytes are paid for, and the next waits for its own.

use std::{collections::HashMap, num::NonZeroU64, sync::Arc, time::Duration};

use parking_lot::Mutex;
use runnel_catalog::{Quota, Rights};
use runnel_cluster::CatalogClient;
use runnel_env::{Env, Instant};
use runnel_error::{Result, error};
use runnel_model::Label;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

/// A user may be ahead of its quota by this much, so that it can make small bursts.
const BURST: Duration = Duration::from_secs(1);
/// Waiting requests hold memory that other users need, so past this much a user's further ones are refused.
const WAITING_BYTES: usize = 16 << 20;
/// What a waiting request is taken to hold at least.
const LEAST_REQUEST_BYTES: usize = 32 << 10;

/// Which of a user's two quotas.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    Write,
    Read,
}

/// The accounts of all users that have a quota. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Quotas {
    env: Env,
    accounts: Arc<Mutex<Accounts>>,
}

type Accounts = HashMap<(String, Direction), Arc<Account>>;

/// One quota of one user. Without a quota, nothing ever waits.
#[derive(Default)]
pub struct Meter(Option<Arc<Account>>);

impl Direction {
    fn of(self, quota: Quota) -> Option<NonZeroU64> {
        match self {
            Self::Write => quota.write,
            Self::Read => quota.read,
        }
    }
}

struct Account {
    env: Env,
    bytes_per_second: NonZeroU64,
    /// When all the bytes so far will have been paid for.
    paid: Mutex<Instant>,
    waiting_bytes: Semaphore,
    /// Requests go in the order in which they came.
    turn: tokio::sync::Mutex<()>,
    /// Whether the user still has this quota. If not, its debt is forgiven.
    is_in_force: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Quotas {
    pub(crate) fn new(env: Env) -> Self {
        Self { env, accounts: Arc::default() }
    }

    pub(crate) fn meter(
        &self,
        rights: &Rights,
        direction: Direction,
        catalog: &CatalogClient,
    ) -> Meter {
        Meter(direction.of(rights.quota()).map(|bytes_per_second| {
            let open = || {
                let (catalog, name) = (catalog.clone(), rights.user().parse::<Label>().ok());
                let is_in_force = move || {
                    let quota = name
                        .as_ref()
                        .and_then(|name| Some(catalog.local().users.find(name)?.quota));
                    quota.and_then(|quota| direction.of(quota)) == Some(bytes_per_second)
                };
                Account::new(self.env.clone(), bytes_per_second, Box::new(is_in_force)).into()
            };
            let mut accounts = self.accounts.lock();
            let account = accounts.entry((rights.user().into(), direction)).or_insert_with(open);
            if account.bytes_per_second != bytes_per_second {
                *account = open();
            }
            account.clone()
        }))
    }
}

impl Meter {
    /// Waits until `bytes` that are at hand may go, and counts them.
    pub async fn pace(&self, bytes: usize) -> Result<()> {
        self.pace_holding(bytes, bytes).await
    }

    /// Like [`Self::pace`], for a request that holds `held_bytes` of memory while it waits.
    pub async fn pace_holding(&self, bytes: usize, held_bytes: usize) -> Result<()> {
        let Some(account) = &self.0 else { return Ok(()) };
        if account.debt().is_zero() && account.turn.try_lock().is_ok() {
            self.count(bytes);
            return Ok(());
        }
        let held = held_bytes.clamp(LEAST_REQUEST_BYTES, WAITING_BYTES) as u32;
        let _waiting = account.waiting_bytes.try_acquire_many(held).map_err(|_| {
            let rate = account.bytes_per_second;
            error!(
                Unavailable,
                "the user is over its quota of {rate} bytes a second; try again later"
            )
        })?;
        let _turn = account.turn.lock().await;
        account.wait().await;
        self.count(bytes);
        Ok(())
    }

    /// For bytes that are not known yet: waits up to `longest` for the earlier ones, and says if those are paid for.
    pub async fn is_paid_within(&self, longest: Duration) -> bool {
        match &self.0 {
            Some(account) => timeout(longest, account.wait()).await.is_ok(),
            None => true,
        }
    }

    /// Counts bytes that have gone.
    pub fn count(&self, bytes: usize) {
        if let Some(Account { env, bytes_per_second, paid, .. }) = self.0.as_deref() {
            let mut paid = paid.lock();
            *paid = (*paid).max(env.now())
                + Duration::from_secs_f64(bytes as f64 / bytes_per_second.get() as f64);
        }
    }
}

impl Account {
    fn new(
        env: Env,
        bytes_per_second: NonZeroU64,
        is_in_force: Box<dyn Fn() -> bool + Send + Sync>,
    ) -> Self {
        let waiting_bytes = Semaphore::new(WAITING_BYTES);
        Self {
            paid: env.now().into(),
            env,
            bytes_per_second,
            waiting_bytes,
            turn: Default::default(),
            is_in_force,
        }
    }

    fn debt(&self) -> Duration {
        self.paid.lock().saturating_duration_since(self.env.now() + BURST)
    }

    async fn wait(&self) {
        while !self.debt().is_zero() && (self.is_in_force)() {
            sleep(self.debt().min(BURST)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    fn meter(bytes_per_second: u64) -> Meter {
        Meter(Some(
            Account::new(Env::system(), bytes_per_second.try_into().unwrap(), Box::new(|| true))
                .into(),
        ))
    }

    #[tokio::test(start_paused = true)]
    async fn bytes_go_at_the_quotas_rate_after_a_burst() {
        let meter = meter(1_000);
        let began = Instant::now();
        for _ in 0..12 {
            meter.pace(1_000).await.unwrap();
        }
        assert_eq!(began.elapsed().as_secs(), 10);
        assert!(!meter.is_paid_within(Duration::from_millis(900)).await);
        assert!(meter.is_paid_within(Duration::from_millis(200)).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_user_cannot_fill_the_memory_with_waiting_requests() {
        let meter = meter(1 << 20);
        let outcomes = join_all((0..10).map(|_| meter.pace(WAITING_BYTES / 2))).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 3);
    }
}
