use std::{path::PathBuf, sync::Arc, time::Duration};

use runnel_auth::Security;
use runnel_cluster::{ClusterSettings, FixedSettings, GrpcNetwork};
use runnel_consensus::Timing;
use runnel_env::Env;
use runnel_gateway_kafka::{Broker, ExternalBrokers};
use runnel_maintenance::RepackPolicy;
use runnel_storage::Options;

/// How a storage node is to run.
#[derive(Clone)]
pub struct Settings {
    pub data: PathBuf,
    pub cluster: ClusterSettings,
    pub security: Security,
    /// Whether only the operator, on the peer port, may declare resources, found and scale.
    pub is_managed: bool,
    /// Where Kafka clients are told to find this node, if it listens for them.
    pub broker: Option<Broker>,
    pub external_brokers: Option<ExternalBrokers>,
    /// The pause between two passes of the search for damage.
    pub scrub_interval: Duration,
    pub repacking: RepackPolicy,
    /// Where queries keep what does not fit in memory. It is emptied at each start.
    pub spill_folder: Option<PathBuf>,
}

impl Settings {
    /// A node that founds a cluster of its own, and reaches any later peers over gRPC.
    pub fn new(env: Env, data: impl Into<PathBuf>, security: Security) -> Self {
        let cluster = ClusterSettings {
            fixed: FixedSettings::default(),
            ordinal: 0,
            address: String::new(),
            seeds: Vec::new(),
            timing: Timing::default(),
            network: Arc::new(GrpcNetwork::new(security.peer_client_tls())),
            storage: Options { env, ..Options::default() },
        };
        Self {
            data: data.into(),
            cluster,
            security,
            is_managed: false,
            broker: None,
            external_brokers: None,
            scrub_interval: Duration::from_hours(24),
            repacking: RepackPolicy::default(),
            spill_folder: None,
        }
    }
}
