//! Sends a resource's declaration to its cluster.
//!
//! `Declare` is idempotent and returns the resource's status, so the same call serves to create a
//! resource, to edit it, and to refresh its status.

use runnel_crds::Attached;
use runnel_proto::{DeclareRequest, ResourceStatus, declare_request::Declaration};

use super::{
    admission::{admit, connect, databases_of},
    finalizer::set_finalizer,
};
use crate::{
    cluster::version::PeerProtocol, context::Context, error::Failure, status::problem::Reason,
};

/// Checks that the resource may attach, adds its finalizer, and declares it.
pub(super) async fn declare<K: Attached>(
    resource: &K,
    declaration: Declaration,
    context: &Context,
) -> Result<ResourceStatus, Failure> {
    let connection = admit(resource, context).and_then(|cluster| connect(&cluster, context));
    let connection = connection.map_err(Failure::Refused)?;
    let databases = databases_of(resource, context);
    // Such a node would ignore the databases.
    if !databases.is_empty()
        && PeerProtocol::of(&connection.figures.version) != Some(PeerProtocol::Current)
    {
        let message = "nodes of 0.1.0 cannot confine a namespace; upgrade the cluster";
        return Err(Failure::Refused(Reason::WaitingForNodes.because(message)));
    }
    set_finalizer(resource, context, true).await.map_err(Failure::Error)?;
    let request = DeclareRequest {
        owner: Some(resource.owner()),
        declaration: Some(declaration),
        instead_of: None,
        databases,
    };
    let answer = connection.resources().declare(request).await;
    answer.map(tonic::Response::into_inner).map_err(|status| Failure::Refused(status.into()))
}
