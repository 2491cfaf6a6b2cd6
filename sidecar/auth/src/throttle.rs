//! Slows down the guessing of passwords, without locking anybody out.
//!
//! Failures count against a pair of a name and an address. They delay that pair's next attempts,
//! and no other pair's. A right password is never refused because of the wrong ones before it.

use std::{collections::HashMap, hash::Hash, net::IpAddr, sync::Arc, time::Duration};

use runnel_env::{Env, Instant};
use runnel_error::{Result, error};
use runnel_model::Label;
use runnel_proto::Reason;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::sleep,
};

/// The delay that each failure adds. It wears off as time passes.
const FAILURE_PENALTY: Duration = Duration::from_millis(200);
/// The failures in a row that cause no delay.
const FREE_FAILURES: u32 = 10;
/// The attempts of one pair that may wait while it is being delayed. A pair that is not delayed has
/// no such limit, since right passwords pass quickly.
const MAX_DELAYED_ATTEMPTS: usize = 64;

pub(crate) struct Throttle {
    env: Env,
    attempts: Queues<(IpAddr, Label)>,
    hashes: Queues<IpAddr>,
}

impl Throttle {
    pub(crate) fn new(env: Env) -> Self {
        Self { env, attempts: Queues::default(), hashes: Queues::default() }
    }

    /// Runs `check` once the pair's earlier attempts have ended, and their delay has passed.
    pub(crate) async fn attempt<T>(
        &self,
        source: IpAddr,
        user: &Label,
        check: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut clear_at =
            self.attempts.queue((source, user.clone()), self.env.now()).lock_owned().await;
        let penalty = clear_at.saturating_duration_since(self.env.now());
        if let Some(excess) = penalty.checked_sub(FAILURE_PENALTY * (FREE_FAILURES - 1)) {
            if Arc::strong_count(OwnedMutexGuard::mutex(&clear_at)) > MAX_DELAYED_ATTEMPTS + 1 {
                return Err(error!(Unavailable, "too many logins from this address are waiting"));
            }
            sleep(excess).await;
        }
        // The failure is charged in advance, and refunded on success. Otherwise a client could hang
        // up when the response is slow, and so guess at no cost.
        let before = *clear_at;
        *clear_at = before.max(self.env.now()) + FAILURE_PENALTY;
        let outcome = check.await;
        if !outcome.as_ref().is_err_and(|error| error.reason == Reason::Unauthenticated) {
            *clear_at = before;
        }
        outcome
    }

    /// Gives each address one place in the queue for hashing, however many names it tries. The
    /// place is held until the result is dropped.
    pub(crate) async fn wait_to_hash(&self, source: IpAddr) -> impl Send {
        self.hashes.queue(source, self.env.now()).lock_owned().await
    }
}

/// A FIFO lock for each key, around the time at which that key's failures will have worn off.
struct Queues<K>(parking_lot::Mutex<HashMap<K, Arc<Mutex<Instant>>>>);

impl<K> Default for Queues<K> {
    fn default() -> Self {
        Self(parking_lot::Mutex::default())
    }
}

impl<K: Eq + Hash> Queues<K> {
    fn queue(&self, key: K, now: Instant) -> Arc<Mutex<Instant>> {
        let mut queues = self.0.lock();
        // Idle keys are dropped whenever the map would otherwise grow.
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| {
                Arc::strong_count(queue) > 1
                    || queue.try_lock().is_ok_and(|clear_at| *clear_at > now)
            });
        }
        queues.entry(key).or_insert_with(|| Arc::new(Mutex::new(now))).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::future;

    use futures::{FutureExt, future::join_all};

    use super::*;

    /// How long the attempt took, on the test's paused clock.
    async fn attempt(throttle: &Throttle, host: u8, user: &str, is_right: bool) -> Duration {
        let start = Instant::now();
        let source = IpAddr::from([10, 0, 0, host]);
        let check = async { is_right.then_some(()).ok_or(error!(Unauthenticated, "wrong")) };
        let outcome = throttle.attempt(source, &user.parse().unwrap(), check).await;
        assert_eq!(outcome.is_ok(), is_right);
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn failures_delay_their_own_name_and_address_only_and_refuse_no_right_password() {
        let throttle = Throttle::new(Env::seeded(0));
        let guesses = join_all((0..60).map(|_| attempt(&throttle, 1, "ada", false))).await;
        assert_eq!((guesses[9], guesses[59]), (Duration::ZERO, FAILURE_PENALTY * 50));

        assert_eq!(attempt(&throttle, 2, "ada", true).await, Duration::ZERO);
        assert_eq!(attempt(&throttle, 1, "bob", true).await, Duration::ZERO);
        assert_eq!(attempt(&throttle, 1, "ada", true).await, FAILURE_PENALTY);
    }

    #[tokio::test(start_paused = true)]
    async fn right_passwords_cost_nothing_and_abandoned_attempts_count_as_wrong() {
        let throttle = Throttle::new(Env::seeded(0));
        let ada = "ada".parse().unwrap();
        let slow_and_right = async {
            sleep(FAILURE_PENALTY / 10).await;
            Ok(())
        };
        let first = throttle.attempt([10, 0, 0, 1].into(), &ada, slow_and_right);
        let (_, burst) = tokio::join!(biased; first, join_all((0..500).map(|_| attempt(&throttle, 1, "ada", true))));
        assert!(burst.iter().all(|wait| *wait <= FAILURE_PENALTY / 10));
        for _ in 0..FREE_FAILURES {
            tokio::task::yield_now().await;
            let abandoned = future::pending::<Result<()>>();
            throttle.attempt([10, 0, 0, 1].into(), &ada, abandoned).now_or_never();
        }
        assert_eq!(attempt(&throttle, 1, "ada", true).await, FAILURE_PENALTY);
    }

    #[tokio::test(start_paused = true)]
    async fn names_whose_failures_have_worn_off_are_forgotten() {
        let throttle = Throttle::new(Env::seeded(0));
        for number in 0..10_000 {
            attempt(&throttle, 1, &number.to_string(), false).await;
            sleep(FAILURE_PENALTY / 10).await;
        }
        assert!(throttle.attempts.0.lock().len() < 100);
    }
}
