//! The controller of every kind that declares something inside a cluster.

mod admission;
mod orphans;
mod release;
pub(crate) mod user;

use std::sync::Arc;

use admission::{admit, cluster_of, connect};
use futures::{StreamExt, stream};
use kube::runtime::{
    Controller,
    controller::Action,
    reflector::{ObjectRef, Store},
};
use release::{finalize, heirs, set_finalizer};
use runnel_crds::Attached;
use runnel_proto::{self as proto, DeclareRequest, ResourceStatus, declare_request::Declaration};
use tonic::Status;

use crate::{
    controller::{self, Context, Error, Failure, Guarded, is_going},
    events,
    links::Event,
    scope::Scope,
    status::{Problem, Reason},
};

pub(crate) async fn run<K: Attached>(scope: &Scope, context: &Arc<Context>) {
    let controller = controller::new::<K>(&context.client, scope);
    let peers = controller.store();
    run_with(controller, scope, context, move |resource, context| {
        reconcile(resource, peers.clone(), context)
    })
    .await;
}

async fn run_with<K, F>(
    controller: Controller<Guarded<K>>,
    scope: &Scope,
    context: &Arc<Context>,
    reconcile: impl Fn(K, Arc<Context>) -> F + Clone + Send + 'static,
) where
    K: Attached,
    F: Future<Output = Result<Action, Error>> + Send + 'static,
{
    let (store, sweep) = (controller.store(), orphans::sweep(controller.store(), scope, context));
    let triggers =
        context.links.events().flat_map(move |event| stream::iter(affected(&store, &event)));
    tokio::select! {
        () = controller::run(controller.reconcile_on(triggers), context, cluster_of, reconcile) => {}
        () = sweep => {}
    }
}

fn affected<K: Attached>(store: &Store<Guarded<K>>, event: &Event) -> Vec<ObjectRef<Guarded<K>>> {
    let those = |is_affected: &dyn Fn(&K) -> bool| {
        let objects =
            store.state().into_iter().filter(|object| object.0.as_ref().is_ok_and(is_affected));
        objects.map(|object| ObjectRef::from_obj(&*object)).collect()
    };
    match event {
        Event::Overflow => those(&|_| true),
        Event::Connection(cluster) => those(&|resource| cluster_of(resource) == *cluster),
        Event::Figures(_) => Vec::new(),
        Event::Statuses(owners) => {
            let owners = owners.iter().filter(|owner| owner.kind == K::kind(&()));
            owners.map(|owner| ObjectRef::new(&owner.name).within(&owner.namespace)).collect()
        }
    }
}

async fn reconcile<K: Attached>(
    resource: K,
    peers: Store<Guarded<K>>,
    context: Arc<Context>,
) -> Result<Action, Error> {
    if is_going(&resource) {
        return finalize(&resource, || heirs(&resource, &peers, &context), &context).await;
    }
    match declare(&resource, resource.declaration(), &context).await {
        Ok(status) => {
            let (problem, figures) =
                (status.problem.map(Problem::from), status.figures.and_then(K::figures));
            let losses =
                figures.as_ref().and_then(|figures| events::new_losses(&resource, figures));
            let tell = async {
                if let Some(note) = losses {
                    events::warn(&context.client, &resource, "RowsLost", "Retain", note).await;
                }
            };
            context.status.write_and_then(&resource, problem, figures, tell).await
        }
        Err(Failure::Refused(problem)) => report(&resource, &context, problem).await,
        Err(Failure::Error(error)) => Err(error),
    }
}

async fn declare<K: Attached>(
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
    answer.map(tonic::Response::into_inner).map_err(|status| Failure::Refused(refusal(&status)))
}

/// Keeps the last figures, which say more than none.
async fn report<K: Attached>(
    resource: &K,
    context: &Context,
    problem: Problem,
) -> Result<Action, Error> {
    let figures = resource.status().and_then(|status| status.figures.clone());
    context.status.write(resource, Some(problem), figures).await
}

fn refusal(status: &Status) -> Problem {
    Reason::from(proto::Reason::of(status).unwrap_or_default()).because(status.message())
}
