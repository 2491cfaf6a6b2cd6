//! What the applications and their operators do. They tell the checks what they see, and judge nothing.

pub(crate) mod administration;
pub(crate) mod client;
pub(crate) mod consumers;
pub(crate) mod schema;
pub(crate) mod writers;
