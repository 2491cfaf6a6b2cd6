use std::fmt::Debug;

use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::Condition};
use kube::Resource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A status lists at most this many of anything, and gives the full count beside the list.
const LIST_LIMIT: usize = 50;

/// What the operator last saw.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status<F> {
    /// The generation of the spec that this status describes; -1 before the operator has seen it.
    pub observed_generation: i64,
    /// Ready, Reconciling and Stalled. When Ready is false, its reason and message say why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub figures: Option<F>,
}

/// Any of Runnel's kinds.
pub trait Reported:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    type Figures: Clone + Debug + PartialEq + Serialize + Send + Sync;

    fn status(&self) -> Option<&Status<Self::Figures>>;
}

macro_rules! reported {
    ($kind:ty, $figures:ty) => {
        impl $crate::Reported for $kind {
            type Figures = $figures;

            fn status(&self) -> Option<&$crate::Status<$figures>> {
                self.status.as_ref()
            }
        }
    };
}
pub(crate) use reported;

pub(crate) fn capped<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().take(LIST_LIMIT).map(Into::into).collect()
}

/// If some must be left out, those that have lost rows stay, since Events are raised from the list.
pub(crate) fn capped_keeping_losses<T: Into<U>, U>(
    mut items: Vec<T>,
    lost_rows: impl Fn(&T) -> u64,
) -> Vec<U> {
    if items.len() > LIST_LIMIT {
        items.sort_by_key(|item| lost_rows(item) == 0);
    }
    capped(items)
}

/// Kubernetes has no unsigned integers.
pub(crate) fn signed(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_not_cut_from_a_long_list() {
        let lost_rows = [vec![0; LIST_LIMIT], vec![7]].concat();
        assert!(capped_keeping_losses::<u64, u64>(lost_rows, |it| *it).contains(&7));
    }
}
