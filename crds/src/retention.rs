//! The `retention` field of a Stream or a Topic.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use crate::amounts::{Bytes, Millis};

/// Limits on the size and the age of the rows that are kept.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, KubeSchema)]
pub struct Retention {
    /// The most bytes to keep, summed over all partitions, like 10Gi, or -1 for no limit.
    #[x_kube(validation = Rule::new("type(self) == string || self > 0 || self == -1").message("bytes must be positive, or -1 for no limit"))]
    pub bytes: Option<Bytes>,
    /// How long to keep a row after it arrived, like 7d or in milliseconds, or -1 for no limit.
    #[x_kube(validation = Rule::new("type(self) == string || self > 0 || self == -1").message("ms must be positive, or -1 for no limit"))]
    pub ms: Option<Millis>,
}

impl Retention {
    /// The bytes and the milliseconds.
    pub(crate) fn limits(self) -> (Option<i64>, Option<i64>) {
        (self.bytes.map(|Bytes(bytes)| bytes), self.ms.map(|Millis(ms)| ms))
    }
}
