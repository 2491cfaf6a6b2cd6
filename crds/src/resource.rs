//! What all of Runnel's kinds have in common.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::{CustomResourceExt, Resource};
use serde::{Serialize, de::DeserializeOwned};

use crate::status::Status;

/// The `apiVersion` of every kind.
pub const API_VERSION: &str = "runnel.dev/v1alpha1";

/// Any of Runnel's kinds: a namespaced custom resource with a [`Status`].
pub trait RunnelResource:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + CustomResourceExt
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// The status fields that are specific to this kind, such as row counts and lag.
    type Figures: Clone + Debug + PartialEq + Serialize + Send + Sync;

    /// Whether the meaning of its spec depends on who has set each field.
    const NEEDS_FIELD_MANAGERS: bool = false;

    /// The status as it was last written.
    fn status(&self) -> Option<&Status<Self::Figures>>;
}

/// Implements [`RunnelResource`] for a type that `CustomResource` has derived.
macro_rules! impl_runnel_resource {
    ($kind:ty, $figures:ty $(, $more:item)?) => {
        impl $crate::resource::RunnelResource for $kind {
            type Figures = $figures;
            $($more)?

            fn status(&self) -> Option<&$crate::status::Status<$figures>> {
                self.status.as_ref()
            }
        }
    };
}
pub(crate) use impl_runnel_resource;
