//! A region's leader, as the services that work on it see it.

use std::{fmt::Display, ops::Deref};

use runnel_consensus::{Encoded, Leadership, Proposal};
use runnel_error::{Result, error, log_failure};
use runnel_region::{Command, RegionReplica, VersionedCommand};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};

use crate::replicas::{Replicas, no_replica};

/// A command that was too large to send to the followers would block its region's log for good.
const MAX_COMMAND_BYTES: usize = 192 << 20;

/// A region's replica during one term as its leader. Cheap to clone.
#[derive(Clone)]
pub struct RegionLeader {
    pub leadership: Leadership,
    replica: RegionReplica,
    replicas: Replicas,
}

impl RegionLeader {
    pub(crate) fn new(replicas: &Replicas, region: usize, leadership: Leadership) -> Result<Self> {
        let replica = replicas.region(region).ok_or_else(no_replica)?;
        if replica.id() != leadership.replica_id() {
            return Err(error!(Unavailable, "its replica here has been replaced"));
        }
        Ok(Self { leadership, replica, replicas: replicas.clone() })
    }

    /// Commits a command that was computed from this replica's state.
    ///
    /// The command takes effect in this term or not at all, and is never retried: after another
    /// leader's term it might be wrong. This also returns `Ok` if the state machine ignores the
    /// command as stale.
    pub async fn commit(&self, proposal: impl Into<Proposal<Command>>) -> Result<()> {
        let outcome = self.leadership.submit(encode(&self.replicas, proposal.into())?).await;
        Ok(outcome.await.map(drop)?)
    }

    /// Stops the region's pipelines from stepping, and so its tables from changing, while the guard lives.
    pub async fn hold_steps(&self) -> Result<OwnedRwLockWriteGuard<()>> {
        Ok(self.leadership.unless_ended(self.step_lock().clone().write_owned()).await?)
    }

    /// Lets pipelines step while the guard lives. It waits for whoever [holds them](Self::hold_steps).
    pub async fn allow_steps(&self) -> Result<OwnedRwLockReadGuard<()>> {
        Ok(self.leadership.unless_ended(self.step_lock().clone().read_owned()).await?)
    }

    /// Logs the failure of background `work`, with the region.
    pub fn log_failure(&self, work: impl Display, outcome: Result<()>) {
        log_failure(format_args!("{work} in region {}", self.index), outcome);
    }
}

impl Deref for RegionLeader {
    type Target = RegionReplica;

    fn deref(&self) -> &RegionReplica {
        &self.replica
    }
}

/// Encodes a command with the version of this node's catalog. That version has every stream and
/// reader that the command refers to.
pub(crate) fn encode(replicas: &Replicas, proposal: Proposal<Command>) -> Result<Encoded> {
    let Proposal { command, payloads } = proposal;
    let command =
        VersionedCommand { catalog_version: replicas.catalog().state().version(), command };
    let encoded = Proposal { command, payloads }.encode()?;
    match encoded.bytes() {
        ..=MAX_COMMAND_BYTES => Ok(encoded),
        bytes => Err(error!(Invalid, "a change of {bytes} bytes is too large to replicate")),
    }
}
