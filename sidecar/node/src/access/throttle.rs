//! Slows the guessing of passwords, and locks nobody out.
//!
//! Failures count against one name from one address. They delay that pair's next attempts, and no
//! other's. A right password is never refused for the wrong ones that came before it.

use std::{collections::HashMap, hash::Hash, net::IpAddr, sync::Arc, time::Duration};

use runnel_model::Label;
use runnel_proto::Reason;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    time::{Instant, sleep},
};

use crate::error::{Result, error};

const FAILURE_COST: Duration = Duration::from_millis(200);
/// So many failures in a row bring no delay.
const FREE_FAILURES: u32 = 10;
/// Of attempts that are being delayed. Right passwords pass quickly, however many.
const LONGEST_LINE: usize = 64;

#[derive(Default)]
pub(super) struct Throttle {
    attempts: Lines<(IpAddr, Label)>,
    hashes: Lines<IpAddr>,
}

impl Throttle {
    /// Runs `check` once the pair's earlier attempts are over and paid for.
    pub(super) async fn attempt<T>(
        &self,
        source: IpAddr,
        user: &Label,
        check: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut paid_at = self.attempts.line((source, user.clone())).lock_owned().await;
        let debt = paid_at.saturating_duration_since(Instant::now());
        if let Some(excess) = debt.checked_sub(FAILURE_COST * (FREE_FAILURES - 1)) {
            if Arc::strong_count(OwnedMutexGuard::mutex(&paid_at)) > LONGEST_LINE + 1 {
                return Err(error!(Unavailable, "too many logins from this address are waiting"));
            }
            sleep(excess).await;
        }
        // In advance, or hanging up on a slow answer would be a guess for free.
        let before = *paid_at;
        *paid_at = before.max(Instant::now()) + FAILURE_COST;
        let outcome = check.await;
        if !outcome.as_ref().is_err_and(|error| error.reason == Reason::Unauthenticated) {
            *paid_at = before;
        }
        outcome
    }

    /// An address has one place in the queue for hashing, however many names it tries.
    pub(super) async fn turn_to_hash(&self, source: IpAddr) -> impl Send {
        self.hashes.line(source).lock_owned().await
    }
}

/// A queue for each key, with the time at which that key's failures will have been paid for.
struct Lines<K>(parking_lot::Mutex<HashMap<K, Arc<Mutex<Instant>>>>);

impl<K> Default for Lines<K> {
    fn default() -> Self {
        Self(parking_lot::Mutex::default())
    }
}

impl<K: Eq + Hash> Lines<K> {
    fn line(&self, key: K) -> Arc<Mutex<Instant>> {
        let (mut lines, now) = (self.0.lock(), Instant::now());
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| {
                Arc::strong_count(line) > 1 || line.try_lock().is_ok_and(|paid_at| *paid_at > now)
            });
        }
        lines.entry(key).or_insert_with(|| Arc::new(Mutex::new(now))).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::future;

    use futures::{FutureExt, future::join_all};

    use super::*;

    /// How long the attempt took, on the test's paused clock.
    async fn attempt(throttle: &Throttle, host: u8, user: &str, is_right: bool) -> Duration {
        let (start, source) = (Instant::now(), IpAddr::from([10, 0, 0, host]));
        let check = async { is_right.then_some(()).ok_or(error!(Unauthenticated, "wrong")) };
        let outcome = throttle.attempt(source, &user.parse().unwrap(), check).await;
        assert_eq!(outcome.is_ok(), is_right);
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn failures_delay_their_own_name_and_address_only_and_refuse_no_right_password() {
        let throttle = Throttle::default();
        let guesses = join_all((0..60).map(|_| attempt(&throttle, 1, "ada", false))).await;
        assert_eq!((guesses[9], guesses[59]), (Duration::ZERO, FAILURE_COST * 50));

        assert_eq!(attempt(&throttle, 2, "ada", true).await, Duration::ZERO);
        assert_eq!(attempt(&throttle, 1, "bob", true).await, Duration::ZERO);
        assert_eq!(attempt(&throttle, 1, "ada", true).await, FAILURE_COST);
    }

    #[tokio::test(start_paused = true)]
    async fn right_passwords_cost_nothing_and_abandoned_attempts_count_as_wrong() {
        let (throttle, ada) = (Throttle::default(), "ada".parse().unwrap());
        let slow_and_right = async {
            sleep(FAILURE_COST / 10).await;
            Ok(())
        };
        let first = throttle.attempt([10, 0, 0, 1].into(), &ada, slow_and_right);
        let (_, burst) = tokio::join!(biased; first, join_all((0..500).map(|_| attempt(&throttle, 1, "ada", true))));
        assert!(burst.iter().all(|wait| *wait <= FAILURE_COST / 10));
        for _ in 0..FREE_FAILURES {
            tokio::task::yield_now().await;
            let unanswered = future::pending::<Result<()>>();
            throttle.attempt([10, 0, 0, 1].into(), &ada, unanswered).now_or_never();
        }
        assert_eq!(attempt(&throttle, 1, "ada", true).await, FAILURE_COST);
    }

    #[tokio::test(start_paused = true)]
    async fn names_that_have_paid_are_forgotten() {
        let throttle = Throttle::default();
        for number in 0..10_000 {
            attempt(&throttle, 1, &number.to_string(), false).await;
            sleep(FAILURE_COST / 10).await;
        }
        assert!(throttle.attempts.0.lock().len() < 100);
    }
}
