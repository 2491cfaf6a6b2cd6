//! Sends a resource's declaration to its cluster.
//!
//! `Declare` is idempotent and returns the resource's status, so the same call serves to create a
//! resource, to edit it, and to refresh its status.

use runnel_crds::Attached;
use runnel_proto::{DeclareRequest, ResourceStatus, declare_request::Declaration};

use super::{
    admission::{admit, connect},
    finalizer::set_finalizer,
};
use crate::{context::Context, error::Failure};

/// Checks that the resource may attach, adds its finalizer, and declares it.
pub(super) async fn declare<K: Attached>(
    resource: &K,
    declaration: Declaration,
    context: &Context,
) -> Result<ResourceStatus, Failure> {
    let connection = admit(resource, context).and_then(|cluster| connect(&cluster, context));
    let mut node = connection.map_err(Failure::Refused)?.resources();
    set_finalizer(resource, context, true).await.map_err(Failure::Error)?;
    let request = DeclareRequest {
        owner: Some(resource.owner()),
        declaration: Some(declaration),
        instead_of: None,
    };
    let answer = node.declare(request).await;
    answer.map(tonic::Response::into_inner).map_err(|status| Failure::Refused(status.into()))
}
