//! Limits the connections of a process. Those that have not logged in are counted separately, so
//! that they cannot keep users out.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use runnel_env::Env;
use runnel_error::{Result, error};
use runnel_model::limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{memory::MemoryPools, spool::Spool};

/// Past this many connections without a login, each new one evicts the oldest.
const MAX_UNAUTHENTICATED: usize = 1_024;

/// The limits on connections and memory that all ports of a process share.
pub struct ResourceLimits {
    pub memory: MemoryPools,
    pub(crate) spool: Arc<Spool>,
    /// Has a permit for each connection that may be logged in.
    authenticated: Arc<Semaphore>,
    /// Likewise for those of MQTT.
    devices: Arc<Semaphore>,
    unauthenticated: Mutex<Evictable>,
}

/// The connections that have not logged in.
#[derive(Default)]
struct Evictable {
    /// The token that evicts each, by its order of arrival.
    tokens: BTreeMap<u64, CancellationToken>,
    next_number: u64,
}

impl ResourceLimits {
    /// Creates the limits. A process does this once. Slow uploads are kept in `folder`.
    pub fn new(env: Env, folder: PathBuf) -> Arc<Self> {
        let authenticated = Semaphore::new(limits::CONNECTIONS).into();
        Arc::new(Self {
            spool: Spool::new(env.clone(), folder).into(),
            memory: MemoryPools { env },
            authenticated,
            devices: Semaphore::new(limits::MQTT_CONNECTIONS).into(),
            unauthenticated: Mutex::default(),
        })
    }
}

/// One connection's place within the limits, which is freed when this is dropped.
pub(crate) struct ConnectionSlot {
    pub(crate) resource_limits: Arc<ResourceLimits>,
    pub(crate) evicted: CancellationToken,
    number: u64,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
}

impl ConnectionSlot {
    pub(crate) fn unauthenticated(resource_limits: Arc<ResourceLimits>) -> Self {
        let evicted = CancellationToken::new();
        let mut guard = resource_limits.unauthenticated.lock();
        let Evictable { tokens, next_number } = &mut *guard;
        let number = *next_number;
        *next_number += 1;
        tokens.insert(number, evicted.clone());
        if tokens.len() > MAX_UNAUTHENTICATED
            && let Some((_, oldest)) = tokens.pop_first()
        {
            oldest.cancel();
        }
        drop(guard);
        Self { resource_limits, evicted, number, permit: Mutex::default() }
    }

    /// Counts the connection as logged in. Fails if too many are already.
    pub(crate) fn authenticate(&self) -> Result<()> {
        self.take_permit(&self.resource_limits.authenticated, limits::CONNECTIONS)
    }

    pub(crate) fn authenticate_device(&self) -> Result<()> {
        self.take_permit(&self.resource_limits.devices, limits::MQTT_CONNECTIONS)
    }

    fn take_permit(&self, permits: &Arc<Semaphore>, limit: usize) -> Result<()> {
        let mut permit = self.permit.lock();
        if permit.is_none() {
            let full = |_| error!(Unavailable, "the node is at its limit of {limit} connections");
            *permit = Some(permits.clone().try_acquire_owned().map_err(full)?);
            self.exempt_from_eviction();
        }
        Ok(())
    }

    pub(crate) fn exempt_from_eviction(&self) {
        self.resource_limits.unauthenticated.lock().tokens.remove(&self.number);
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.exempt_from_eviction();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_connection_evicts_the_oldest_without_a_login_and_never_a_user() {
        let resource_limits = ResourceLimits::new(Env::system(), PathBuf::new());
        let arrive = || ConnectionSlot::unauthenticated(resource_limits.clone());
        let user = arrive();
        user.authenticate().unwrap();
        let unauthenticated: Vec<_> = (0..=MAX_UNAUTHENTICATED).map(|_| arrive()).collect();
        let evicted = [&user, &unauthenticated[0], &unauthenticated[1]]
            .map(|slot| slot.evicted.is_cancelled());
        assert_eq!(evicted, [false, true, false]);
    }
}
