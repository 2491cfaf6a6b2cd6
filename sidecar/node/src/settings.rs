use std::{path::PathBuf, sync::Arc};

use runnel_consensus::Pace;
use runnel_model::{limits, time::Precision};
use runnel_storage::Options;
use uuid::Uuid;

use crate::{
    Broker, Security,
    catalog::Cluster,
    cluster::{GrpcNetwork, Network},
    error::{Result, error},
};

const DEFAULT_REGIONS: u16 = 8;

#[derive(Clone)]
pub struct Settings {
    pub data: PathBuf,
    /// Fixed when the cluster is founded. Given later, it must match.
    pub regions: Option<u16>,
    /// Likewise fixed.
    pub precision: Option<Precision>,
    /// The node's number in its cluster, from 0.
    pub ordinal: u16,
    /// The `HOST:PORT` at which other nodes reach this one. Empty if none can.
    pub address: String,
    /// Where to look for the cluster. With none, an empty node founds its own.
    pub join: Vec<String>,
    /// Whether only the operator, on the peer port, may declare resources, found and scale.
    pub is_managed: bool,
    /// Where Kafka clients are told to find this node, if it listens for them.
    pub broker: Option<Broker>,
    pub(crate) security: Security,
    pub(crate) storage: Options,
    pub(crate) pace: Pace,
    pub(crate) network: Arc<dyn Network>,
}

impl Settings {
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            regions: None,
            precision: None,
            ordinal: 0,
            address: String::new(),
            join: Vec::new(),
            is_managed: false,
            broker: None,
            security: Security::default(),
            storage: Options::default(),
            pace: Pace::default(),
            network: Arc::new(GrpcNetwork::default()),
        }
    }

    pub fn secured(self, security: Security) -> Self {
        Self { network: Arc::new(GrpcNetwork::new(security.peer_tls.clone())), security, ..self }
    }

    pub(crate) fn new_cluster(&self) -> Result<Cluster> {
        let regions = self.regions.unwrap_or(DEFAULT_REGIONS);
        if !(1..=limits::REGIONS).contains(&regions) {
            return Err(error!(Invalid, "regions go from 1 to {}", limits::REGIONS));
        }
        Ok(Cluster { id: Uuid::new_v4(), regions, precision: self.precision.unwrap_or_default() })
    }

    /// `what` names the cluster's source in the message.
    pub(crate) fn check(
        &self,
        Cluster { regions, precision, .. }: Cluster,
        what: &str,
    ) -> Result<()> {
        if self.regions.is_some_and(|it| it != regions)
            || self.precision.is_some_and(|it| it != precision)
        {
            return Err(error!(
                IncompatibleChange,
                "{what} was made with {regions} regions and the timestamp precision {precision}, which cannot change"
            ));
        }
        Ok(())
    }
}
