//! Sources. `feed` has the trait that each implements, and `intake` the loop that drives it.

mod feed;
pub(crate) mod intake;
pub(crate) mod kafka;
pub(crate) mod mqtt;
