//! A node's settings, as far as they concern the cluster.

use std::sync::Arc;

use runnel_catalog::ClusterInfo;
use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_error::{Result, error};
use runnel_model::{limits, time::Precision};
use runnel_storage::Options;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::network::Network;

const DEFAULT_REGIONS: u16 = 8;

/// What a node needs in order to take part in a cluster.
#[derive(Clone)]
pub struct ClusterSettings {
    pub fixed: FixedSettings,
    /// The node's number in its cluster, from 0.
    pub ordinal: u16,
    /// The `HOST:PORT` at which other nodes reach this one. Empty if none can.
    pub address: String,
    /// Where to look for the cluster. A name may resolve to many nodes.
    pub seeds: Vec<String>,
    pub timing: Timing,
    pub network: Arc<dyn Network>,
    /// The store's options, which include the node's clock and randomness.
    pub storage: Options,
}

impl ClusterSettings {
    pub(crate) fn env(&self) -> &Env {
        &self.storage.env
    }
}

/// The settings that are fixed when a cluster is founded. `None` accepts whatever the cluster has.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct FixedSettings {
    pub regions: Option<u16>,
    pub precision: Option<Precision>,
}

impl FixedSettings {
    pub(crate) fn validate(self) -> Result<()> {
        match self.regions {
            Some(regions) if !(1..=limits::REGIONS).contains(&regions) => {
                Err(error!(Invalid, "regions go from 1 to {}", limits::REGIONS))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn new_cluster(self, id: Uuid) -> ClusterInfo {
        let regions = self.regions.unwrap_or(DEFAULT_REGIONS);
        ClusterInfo { id, regions, precision: self.precision.unwrap_or_default() }
    }

    /// Fails if `cluster` was founded with other settings. The message names it as `source`.
    pub(crate) fn check_against(self, cluster: ClusterInfo, source: &str) -> Result<()> {
        let ClusterInfo { regions, precision, .. } = cluster;
        if self.regions.is_some_and(|wanted| wanted != regions)
            || self.precision.is_some_and(|wanted| wanted != precision)
        {
            return Err(error!(
                IncompatibleChange,
                "{source} was made with {regions} regions and the timestamp precision {precision}, which cannot change"
            ));
        }
        Ok(())
    }
}
