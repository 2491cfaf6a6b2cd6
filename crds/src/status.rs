//! The status that every kind has, and helpers for filling it in.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most items that a list in a status holds. A field beside each list gives the full count.
/// It is a macro so that field descriptions can include it with `concat!`.
macro_rules! max_listed {
    () => {
        50
    };
}
pub(crate) use max_listed;

/// The state that the operator last observed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status<F> {
    /// The metadata.generation that this status describes. It is -1 until the operator has seen the resource.
    pub observed_generation: i64,
    /// Ready, Reconciling and Stalled. When Ready is false, its reason and message say why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    #[serde(flatten)]
    pub figures: Option<F>,
}

/// Converts as many of the first items as a status may list.
pub(crate) fn capped<T: Into<U>, U>(items: Vec<T>) -> Vec<U> {
    items.into_iter().take(max_listed!()).map(Into::into).collect()
}

/// Like [`capped`], but prefers the items that have lost or dropped rows, because the operator raises its
/// `RowsLost` and `RowsDropped` Events from the capped list.
pub(crate) fn capped_keeping_losses<T: Into<U>, U>(
    mut items: Vec<T>,
    lost_rows: impl Fn(&T) -> u64,
) -> Vec<U> {
    if items.len() > max_listed!() {
        items.sort_by_key(|item| lost_rows(item) == 0);
    }
    capped(items)
}

/// Keeps a count's default out of the schema, which has none inside a list. The default is for reading
/// a status that an earlier release wrote.
pub(crate) fn is_zero(count: &i64) -> bool {
    *count == 0
}

/// Converts a count for a status, since Kubernetes has no unsigned integers.
pub(crate) fn signed(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Kubernetes stores whole seconds. A finer time would always differ from the stored one, and so cause a
/// status write at every reconcile.
pub fn whole_seconds(nanos: Option<i64>) -> Option<Time> {
    Timestamp::from_second(nanos? / 1_000_000_000).ok().map(Time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_not_cut_from_a_long_list() {
        let lost_rows = [vec![0; max_listed!()], vec![7]].concat();
        assert!(capped_keeping_losses::<u64, u64>(lost_rows, |rows| *rows).contains(&7));
    }
}
