//! `runnel.v1.Resources`: declares and releases resources, and watches their status.

use futures::stream;
use runnel_catalog::Owner;
use runnel_error::{Result, error};
use runnel_proto::{
    self as proto, DeclareRequest, ReleaseRequest, ReleaseResponse, ResourceStatus, WatchRequest,
    WatchResponse, resources_server::Resources,
};
use runnel_resources::{Confinement, Watcher};
use tonic::{Request, Response};

use crate::{
    call::{CallResult, ResponseStream, into_caller_and_message},
    services::Services,
};

#[tonic::async_trait]
impl Resources for Services {
    type WatchStream = ResponseStream<WatchResponse>;

    async fn declare(&self, request: Request<DeclareRequest>) -> CallResult<ResourceStatus> {
        let DeclareRequest { owner, declaration, instead_of, databases } = request.into_inner();
        let declaration = declaration.ok_or_else(|| error!(Invalid, "nothing is declared"))?;
        let instead_of = instead_of.map(|previous| parse_owner(Some(previous))).transpose()?;
        let owner = parse_owner(owner)?;
        if let Some(confinement) = Confinement::to(&databases) {
            self.resources.check_confined(&owner, &declaration, &confinement).await?;
        }
        let status = self.resources.declare(&owner, &declaration, instead_of).await?;
        Ok(Response::new(status))
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> CallResult<ReleaseResponse> {
        let ReleaseRequest { owner, mut delete, databases } = request.into_inner();
        let owner = parse_owner(owner)?;
        if let Some(confinement) = Confinement::to(&databases) {
            delete &= self.resources.is_confined(&owner, &confinement).await?;
        }
        self.resources.release(&owner, delete).await?;
        Ok(Response::new(ReleaseResponse {}))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> CallResult<Self::WatchStream> {
        let (caller, WatchRequest {}) = into_caller_and_message(request)?;
        let watcher = Watcher::new(self.resources.clone());
        // The stream fails if this node is cut off from its cluster, so that the client tries
        // another.
        let changes = stream::try_unfold(watcher, async |mut watcher| {
            Ok(Some((watcher.next().await?, watcher)))
        });
        Ok(Response::new(self.while_system(caller, changes)))
    }
}

fn parse_owner(owner: Option<proto::Owner>) -> Result<Owner> {
    let proto::Owner { kind, namespace, name } = owner.unwrap_or_default();
    Ok(Owner { kind: kind.parse()?, namespace: namespace.parse()?, name: name.parse()? })
}
