//! Sinks. `target` has the trait that each implements, and `delivery` the loop that drives it.

pub(crate) mod delivery;
pub(crate) mod http;
pub(crate) mod kafka;
mod marks;
pub(crate) mod mysql;
pub(crate) mod object_store;
mod part;
pub(crate) mod postgres;
pub(crate) mod sql;
mod subscription;
mod target;
