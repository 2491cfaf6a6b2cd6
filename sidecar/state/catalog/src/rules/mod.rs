//! The rules for changing each kind of record, as methods of `Draft`, with the lookups that they
//! need.

pub(crate) mod binding;
pub(crate) mod group_users;
pub(crate) mod groups;
pub(crate) mod kafka;
pub(crate) mod kafka_admin;
mod mqtt;
pub(crate) mod pipelines;
pub(crate) mod rebuild;
mod rejected;
pub(crate) mod streams;
pub(crate) mod subscriptions;
pub(crate) mod topics;
pub(crate) mod users;
