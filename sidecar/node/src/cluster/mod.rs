//! Being one of several nodes: getting in, talking to the others, holding replicas, and leaving.
//!
//! ```text
//! gate ──► (comeback, founding or join) ──► Node ──► seats ──► duties, while a seat leads
//!                                            └────► route ──► peers ──► ask, on the other node
//! ```

mod ask;
mod comeback;
mod duties;
mod figures;
mod founding;
mod gate;
mod health;
mod identity;
mod network;
mod peers;
mod route;
mod scale;
mod seats;
mod survey;

pub(crate) use ask::Ask;
pub use gate::Gate;
pub(crate) use health::Health;
pub(crate) use identity::{ForwarderIdentity, Membership};
pub(crate) use network::{GrpcNetwork, MESSAGE_BYTES, Network};
pub(crate) use peers::Peers;
pub(crate) use route::{LeaderHints, Propose};
