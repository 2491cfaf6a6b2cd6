//! The finalizer that keeps a deleted resource until its cluster has released it.

use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use runnel_crds::Attached;
use serde_json::json;

use crate::{context::Context, error::Error, resource::api_for};

/// It is added just before the first `Declare`, so a resource that never reached a cluster is
/// deleted at once.
const FINALIZER: &str = "runnel.dev/release";

pub(super) fn has_finalizer(resource: &impl Resource) -> bool {
    resource.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

/// Adds or removes the finalizer, if that is a change.
pub(super) async fn set_finalizer<K: Attached>(
    resource: &K,
    context: &Context,
    is_wanted: bool,
) -> Result<(), Error> {
    if has_finalizer(resource) == is_wanted {
        return Ok(());
    }
    let others = resource.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
    let finalizers: Vec<&str> = others.chain(is_wanted.then_some(FINALIZER)).collect();
    // With the resource version the patch fails on a conflict, instead of undoing someone else's
    // change to the list.
    let patch = json!({ "metadata": { "finalizers": finalizers, "resourceVersion": resource.resource_version() } });
    let api = api_for::<K>(&context.client, resource);
    api.patch_metadata(&resource.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}
