//! The types that every part of Runnel shares: names, schemas, times, settings and limits, each
//! with its validation.
//!
//! Each concept is defined here once. A topic from YAML and a topic from SQL become the same
//! [`TopicSettings`], and a batch from any protocol passes through the same [`Incoming`]:
//!
//! ```text
//! written batch ──► Incoming ──conform──► stored batch ──Partitioning──► a batch per partition
//!                      ▲
//!           the stream's Schema
//! ```
//!
//! Bad input is reported as an [`Invalid`], whose message is meant for the user.
//!
//! This crate uses no other crate of Runnel, and does no I/O. Only [`time::now`] and
//! [`Password::generate`] are not deterministic, and nothing else in the crate calls them.

pub mod bad_rows;
pub mod calendar;
mod column;
mod convert;
pub mod credentials;
mod grant;
mod id;
mod incoming;
mod input;
pub mod invalid;
pub mod ipc;
mod json_row;
pub mod kafka;
pub mod limits;
mod mqtt;
mod name;
mod partitioning;
mod password;
mod position;
pub mod rejected;
pub mod request_writer;
mod retention;
mod schema;
mod target;
pub mod text;
pub mod time;
mod topic;
mod watermark;

pub use column::{Category, Column, ColumnType};
pub use convert::{comparable, convert, nan_flags, strict_cast, unsigned_zero};
pub use grant::{Grant, Privilege};
pub use id::{Id, PartitionId};
pub use incoming::Incoming;
pub use input::{BadRows, DecimalMark, InputSettings, TimeColumn, TimeFormat, Zone};
pub use invalid::{Invalid, did_you_mean};
pub use json_row::JsonRow;
pub use mqtt::{MqttRoute, MqttRoutes, MqttTarget, MqttTopic};
pub use name::{Label, Name, ROOT_USER, StreamName};
pub use partitioning::Partitioning;
pub use password::Password;
pub use position::Position;
pub use retention::Retention;
pub use schema::{DELETED, EVENT_TIME, OFFSET, RESERVED_NAMES, Schema};
pub use target::Target;
pub use topic::{Format, IfNoPrivileges, Mode, Parameters, Processor, Tolerance, TopicSettings};
pub use watermark::WatermarkRules;
