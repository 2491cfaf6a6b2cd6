//! Grows the nodes' PersistentVolumeClaims to `spec.storage.size`.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use runnel_crds::StorageCluster;
use serde_json::json;

use super::stateful_set::VOLUME;
use crate::{
    names::{self, ClusterName},
    quantity::bytes_in,
    status::problem::{Problem, Reason},
};

/// The state of a cluster's claims after [`grow`].
pub(super) struct Claims {
    /// The smallest size that any claim requests.
    pub(super) size: Option<String>,
    /// Why the API server refused to grow a claim, if it did.
    pub(super) problem: Option<Problem>,
}

/// Grows the claims of the first `replicas` pods. It leaves alone a claim that is already larger
/// than the spec asks, and one whose pod was removed by scaling down.
pub(super) async fn grow(
    cluster: &StorageCluster,
    replicas: i32,
    client: &Client,
) -> kube::Result<Claims> {
    let ClusterName { namespace, name } = ClusterName::of(cluster);
    let wanted = &cluster.spec.storage.size;
    let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace);
    let claims = api.list(&ListParams::default().labels(&names::selector(&name))).await?;
    let in_use: Vec<_> =
        (0..replicas).map(|ordinal| format!("{VOLUME}-{name}-{ordinal}")).collect();
    let patch =
        Patch::Merge(json!({ "spec": { "resources": { "requests": { "storage": wanted } } } }));

    let mut sizes = Vec::new();
    let mut problem = None;
    for claim in claims.iter().filter(|claim| in_use.contains(&claim.name_any())) {
        let Some(mut size) = requested(claim) else { continue };
        if is_bound(claim) && bytes_in(size) < bytes_in(wanted) {
            match api.patch(&claim.name_any(), &PatchParams::default(), &patch).await {
                Ok(_) => size = wanted,
                Err(kube::Error::Api(status)) if status.is_forbidden() || status.is_invalid() => {
                    problem = Some(Reason::InvalidSpec.because(format!(
                        "cannot grow a volume to {wanted}: {}; allow that, or set storage.size back to {size}", status.message
                    )));
                }
                Err(error) => return Err(error),
            }
        }
        sizes.push(size);
    }
    Ok(Claims { size: sizes.into_iter().min_by_key(|size| bytes_in(size)).cloned(), problem })
}

fn requested(claim: &PersistentVolumeClaim) -> Option<&String> {
    Some(&claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

/// The API server refuses to resize a claim until it is bound.
fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"))
}
