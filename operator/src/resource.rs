//! Small questions about any Kubernetes resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Api, Client, Resource, ResourceExt, core::DeserializeGuard};
use runnel_crds::RunnelResource;

const PAUSED_ANNOTATION: &str = "runnel.dev/paused";

/// A resource, or the error from deserializing it. Watching this type keeps one unreadable object
/// from stopping the watch on all the others.
pub(crate) type Guarded<K> = DeserializeGuard<K>;

/// Whether the user has asked the operator to leave the resource alone.
pub(crate) fn is_paused(resource: &impl Resource) -> bool {
    resource.annotations().get(PAUSED_ANNOTATION).is_some_and(|value| value == "true")
}

pub(crate) fn is_being_deleted(resource: &impl Resource) -> bool {
    resource.meta().deletion_timestamp.is_some()
}

pub(crate) fn ready_condition(resource: &impl RunnelResource) -> Option<&Condition> {
    resource.status()?.conditions.iter().find(|condition| condition.type_ == "Ready")
}

/// The API for kind `K` in the namespace of `resource`.
pub(crate) fn api_for<K: RunnelResource>(client: &Client, resource: &impl Resource) -> Api<K> {
    Api::namespaced(client.clone(), &resource.namespace().unwrap_or_default())
}
