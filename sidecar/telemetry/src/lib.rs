//! Logs and metrics, in the same form from every Runnel process.
//!
//! [`LogFormat`] sets up logging, and [`Page`] builds the answer to a Prometheus scrape. This crate
//! uses no other crate of Runnel.

mod logs;
mod page;

pub use logs::LogFormat;
pub use page::{CONTENT_TYPE, Page, Series};
