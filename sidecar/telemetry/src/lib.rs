//! Logs and metrics, in the same form from every Runnel process.

mod logs;
mod page;

pub use logs::LogFormat;
pub use page::{CONTENT_TYPE, Page, Series};
