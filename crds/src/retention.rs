//! The `retention` field of a Stream or a Topic.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

/// Limits on the size and the age of the rows that are kept.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, KubeSchema)]
pub struct Retention {
    /// The most bytes to keep, summed over all partitions, or -1 for no limit.
    #[x_kube(validation = Rule::new("self > 0 || self == -1").message("bytes must be positive, or -1 for no limit"))]
    pub bytes: Option<i64>,
    /// How long to keep a row after it arrived, in milliseconds, or -1 for no limit.
    #[x_kube(validation = Rule::new("self > 0 || self == -1").message("ms must be positive, or -1 for no limit"))]
    pub ms: Option<i64>,
}
