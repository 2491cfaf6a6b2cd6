//! Reading Secrets, and maintaining those that the operator creates.

mod authority;
pub(crate) mod managed;
pub(crate) mod reader;
pub(crate) mod watch;
