//! Makes several nodes one cluster: RPC, routing, membership and placement. It knows no service.
//!
//! ```text
//! service ──► CatalogClient ─┐
//!         ──► RegionClient ──┼─► Router ──► Peers ──► Network ──► PeerServer, on another node
//!         ───────────────────┘      └──► Handlers ◄────────────────────┘
//!                                            └──► the service that registered the RPC
//! ```
//!
//! Any node takes any request, and calls the leaders concerned. A service declares an [`Rpc`] next to
//! the code that serves it, and registers its [`Handler`] when the node starts.
//!
//! The catalog holds the *placement* of each Raft group. `replica_manager` opens the replicas that it
//! gives this node, and `leader_loop` moves each group that this node leads towards it. `bootstrap`
//! gets a data folder into a cluster, and `membership` keeps it there.
//!
//! This crate uses the state machines in `state/`, `migration`, `consensus` and `storage`.

mod bootstrap;
mod catalog_client;
mod cluster;
mod handles;
mod joined;
mod leader_loop;
mod membership;
mod network;
mod peer_server;
mod peers;
mod proposal_queue;
mod region_client;
mod region_leader;
mod replica_manager;
mod replicas;
mod router;
mod rpc;
mod settings;
mod shutdown;

pub use bootstrap::{
    data_folder::DataFolder,
    founding::Restore,
    identity::{ForwarderIdentity, Membership},
};
pub use catalog_client::CatalogClient;
pub use cluster::Cluster;
pub use handles::Handles;
pub use joined::Joined;
pub use leader_loop::LeaderWork;
pub use membership::{health::Health, scale::Scaler, survey::Surveyor};
pub use network::{GrpcNetwork, MESSAGE_BYTES, Network, TlsSource};
pub use peer_server::PeerServer;
pub use region_client::RegionClient;
pub use region_leader::RegionLeader;
pub use replicas::Replicas;
pub use router::Router;
pub use rpc::{Handler, Handlers, Rpc};
pub use settings::{ClusterSettings, FixedSettings};
