//! Bounds the CPU and memory of steps over all regions, and shares them fairly among the stages.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use runnel_model::Id;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

/// One stage may take all the permits but one, which leaves a permit for the other stages.
pub(crate) struct StepPermits {
    per_stage: usize,
    all: Arc<Semaphore>,
    /// The stages that hold a permit or wait for one.
    by_stage: Mutex<HashMap<Id, Weak<Semaphore>>>,
}

impl StepPermits {
    pub(crate) fn new(per_stage: usize) -> Self {
        Self { per_stage, all: Arc::new(Semaphore::new(per_stage + 1)), by_stage: Mutex::default() }
    }

    /// It cannot fail, since no semaphore is ever closed.
    pub(crate) async fn acquire(
        &self,
        stage: Id,
    ) -> Result<[OwnedSemaphorePermit; 2], AcquireError> {
        let of_stage = self.semaphore_of(stage).acquire_owned().await?;
        Ok([of_stage, self.all.clone().acquire_owned().await?])
    }

    fn semaphore_of(&self, stage: Id) -> Arc<Semaphore> {
        let mut by_stage = self.by_stage.lock();
        by_stage.get(&stage).and_then(Weak::upgrade).unwrap_or_else(|| {
            let semaphore = Arc::new(Semaphore::new(self.per_stage));
            by_stage.retain(|_, other| other.strong_count() > 0);
            by_stage.insert(stage, Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn one_stage_leaves_a_permit_for_the_others() {
        let permits = StepPermits::new(2);
        let acquire = |stage| permits.acquire(Id(stage)).now_or_never();
        let heavy = [acquire(1).unwrap(), acquire(1).unwrap()];
        assert!(acquire(1).is_none());
        let _light = acquire(2).unwrap();
        assert!(acquire(3).is_none());
        drop(heavy);
        assert!(acquire(3).is_some());
    }
}
