//! Reconciles a resource when a Secret that it uses changes.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::PartialObjectMeta,
    runtime::{Controller, reflector::ObjectRef, watcher},
};
use runnel_crds::RunnelResource;

use crate::resource::Guarded;

/// Adds that trigger to `controller`. `secret_names` lists the Secrets that a resource uses.
///
/// Only metadata is watched, so the operator never receives the data of unrelated Secrets.
pub(crate) fn watch_secrets<K: RunnelResource>(
    controller: Controller<Guarded<K>>,
    secrets: Api<PartialObjectMeta<Secret>>,
    secret_names: fn(&K) -> Vec<String>,
) -> Controller<Guarded<K>> {
    let store = controller.store();
    controller.watches(secrets, watcher::Config::default(), move |secret| {
        let uses_secret = |resource: &K| {
            resource.meta().namespace == secret.metadata.namespace
                && secret_names(resource).contains(&secret.name_any())
        };
        let affected =
            store.state().into_iter().filter(|object| object.0.as_ref().is_ok_and(uses_secret));
        affected.map(|object| ObjectRef::from_obj(&*object)).collect::<Vec<_>>()
    })
}
