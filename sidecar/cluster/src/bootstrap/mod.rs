//! From a data folder to a member of a cluster.
//!
//! A folder that has a membership is recovered. An empty one waits until a peer admits it, or until
//! it is told to found a cluster. It never decides by itself that there is no cluster to join.

pub(crate) mod data_folder;
pub(crate) mod founding;
pub(crate) mod identity;
pub(crate) mod recovery;
pub(crate) mod store;
