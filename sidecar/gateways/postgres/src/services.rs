//! What a connection works with.

use runnel_query::Queries;
use tokio_util::sync::CancellationToken;

use crate::cancel::Cancellations;

/// The services that PostgreSQL clients reach. Cheap to clone.
#[derive(Clone)]
pub struct Services {
    pub queries: Queries,
    pub cancellations: Cancellations,
    /// Cancelled when the node stops.
    pub stopping: CancellationToken,
}
