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
//! A *group* here is always a Raft group: the catalog or a region. The catalog holds the
//! *topology*, which lists the nodes and gives each group a *placement*: the nodes that should have
//! its replicas. A placement is *settled* once the group's Raft membership matches it.
//!
//! `replica_manager` opens the replicas that are placed on this node. `leader_loop` changes the
//! Raft membership of each group that this node leads, until it matches the placement. `bootstrap`
//! gets a data folder into a cluster, and `membership` keeps it there. `witness` fences a node
//! whose folder has been replaced with an older copy.
//!
//! A node's *ordinal* is its number from 0, which on Kubernetes is its pod's. A node whose ordinal
//! is not below the cluster's size is drained of its replicas, and is then *spare*. To *found* a
//! cluster is to bootstrap a new one on its first node.
//!
//! Two types are called `Member`. The catalog's is its record of a node, and that of `consensus` is
//! a running replica. A constant that ends in `_HEARTBEATS` is a duration in heartbeat intervals,
//! which are 500 ms by default.
//!
//! This crate uses `migration`, `consensus`, `storage` and the two state machines in `state/`.

mod bootstrap;
mod catalog_client;
mod cluster;
mod disks;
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
mod witness;

pub use bootstrap::{
    data_folder::DataFolder,
    founding::Restore,
    identity::{ForwarderIdentity, Membership},
};
pub use catalog_client::CatalogClient;
pub use cluster::Cluster;
pub use disks::Disks;
pub use handles::Handles;
pub use joined::Joined;
pub use leader_loop::LeaderWork;
pub use membership::{health::Health, recover::Recoverer, scale::Scaler, survey::Surveyor};
pub use network::{GrpcNetwork, MESSAGE_BYTES, Network, TlsSource};
pub use peer_server::{PeerServer, PeerService};
pub use region_client::RegionClient;
pub use region_leader::RegionLeader;
pub use replicas::Replicas;
pub use router::Router;
pub use rpc::{Handler, Handlers, Rpc};
pub use settings::{ClusterSettings, FixedSettings};
