use kube::KubeSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, KubeSchema)]
pub struct Retention {
    /// The limit in bytes, over all partitions, or -1 for none.
    #[x_kube(validation = Rule::new("self > 0 || self == -1").message("bytes must be positive, or -1 for no limit"))]
    pub bytes: Option<i64>,
    /// The limit in milliseconds since a row arrived, or -1 for none.
    #[x_kube(validation = Rule::new("self > 0 || self == -1").message("ms must be positive, or -1 for no limit"))]
    pub ms: Option<i64>,
}
