//! The generic controller for an attached kind.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::runtime::{
    Controller,
    controller::Action,
    reflector::{ObjectRef, Store},
};
use runnel_crds::Attached;

use super::{
    admission::cluster_of,
    declare::declare,
    orphans,
    release::{finalize, successors},
};
use crate::{
    connections::Change,
    context::Context,
    controller,
    error::{Error, Failure},
    events,
    resource::{Guarded, is_being_deleted},
    scope::Scope,
    status::problem::Problem,
};

/// Runs the controller of a kind that only needs to be declared.
pub(super) async fn run<K: Attached>(scope: &Scope, context: &Arc<Context>) {
    let controller = controller::new::<K>(&context.client, scope);
    let store = controller.store();
    run_with(controller, scope, context, move |resource, context| {
        reconcile(resource, store.clone(), context)
    })
    .await;
}

/// Runs `controller` with a kind's own `reconcile`. Adds the triggers from the clusters, and the
/// cleanup of orphans.
pub(super) async fn run_with<K, F>(
    controller: Controller<Guarded<K>>,
    scope: &Scope,
    context: &Arc<Context>,
    reconcile: impl Fn(K, Arc<Context>) -> F + Clone + Send + 'static,
) where
    K: Attached,
    F: Future<Output = Result<Action, Error>> + Send + 'static,
{
    let store = controller.store();
    let sweep = orphans::sweep(controller.store(), scope, context);
    let triggers = context
        .connections
        .changes()
        .flat_map(move |change| stream::iter(affected(&store, &change)));
    tokio::select! {
        () = controller::run(controller.reconcile_on(triggers), context, cluster_of, reconcile) => {}
        () = sweep => {}
    }
}

/// The resources to reconcile after `change`.
fn affected<K: Attached>(store: &Store<Guarded<K>>, change: &Change) -> Vec<ObjectRef<Guarded<K>>> {
    let matching = |is_affected: &dyn Fn(&K) -> bool| {
        let objects =
            store.state().into_iter().filter(|object| object.0.as_ref().is_ok_and(is_affected));
        objects.map(|object| ObjectRef::from_obj(&*object)).collect()
    };
    match change {
        Change::Overflow => matching(&|_| true),
        Change::Cluster(cluster) => matching(&|resource| cluster_of(resource) == *cluster),
        Change::Figures(_) => Vec::new(),
        Change::Statuses(owners) => {
            let owners = owners.iter().filter(|owner| owner.kind == K::kind(&()));
            owners.map(|owner| ObjectRef::new(&owner.name).within(&owner.namespace)).collect()
        }
    }
}

async fn reconcile<K: Attached>(
    resource: K,
    store: Store<Guarded<K>>,
    context: Arc<Context>,
) -> Result<Action, Error> {
    if is_being_deleted(&resource) {
        return finalize(&resource, || successors(&resource, &store, &context), &context).await;
    }
    match declare(&resource, resource.declaration(), &context).await {
        Ok(status) => {
            let problem = status.problem.map(Problem::from);
            write_status(&resource, problem, status.figures.and_then(K::figures), &context).await
        }
        Err(Failure::Refused(problem)) => context.status.write_problem(&resource, problem).await,
        Err(Failure::Error(error)) => Err(error),
    }
}

/// Also announces the rows that have been lost or dropped since the last status.
pub(super) async fn write_status<K: Attached>(
    resource: &K,
    problem: Option<Problem>,
    figures: Option<K::Figures>,
    context: &Context,
) -> Result<Action, Error> {
    let losses = figures.as_ref().and_then(|figures| events::new_losses(resource, figures));
    let drops = figures.as_ref().and_then(|figures| events::new_drops(resource, figures));
    // The status records which losses have been announced, so the Event waits for the write.
    let announce_losses = async {
        if let Some(note) = losses {
            events::warn(&context.client, resource, "RowsLost", "Retain", note).await;
        }
        if let Some(note) = drops {
            events::warn(&context.client, resource, "RowsDropped", "SetAside", note).await;
        }
    };
    context.status.write_and_then(resource, problem, figures, announce_losses).await
}
