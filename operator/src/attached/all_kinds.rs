//! Starts a controller for each kind that `runnel-crds` lists.

use std::sync::Arc;

use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use runnel_crds::{Attached, Connector, KindVisitor, visit_attached_kinds};

use super::{connector, controller, user};
use crate::{context::Context, scope::Scope};

/// Runs the controllers of all attached kinds in `scope`, until the future is dropped.
pub(crate) async fn run(scope: &Scope, context: &Arc<Context>) {
    let mut controllers = Controllers { scope, context, futures: Vec::new() };
    visit_attached_kinds(&mut controllers);
    join_all(controllers.futures).await;
}

struct Controllers<'a> {
    scope: &'a Scope,
    context: &'a Arc<Context>,
    futures: Vec<LocalBoxFuture<'a, ()>>,
}

impl KindVisitor for Controllers<'_> {
    fn visit<K: Attached>(&mut self) {
        self.futures.push(controller::run::<K>(self.scope, self.context).boxed_local());
    }

    fn visit_connector<K: Connector>(&mut self) {
        self.futures.push(connector::run::<K>(self.scope, self.context).boxed_local());
    }

    fn visit_user(&mut self) {
        self.futures.push(user::run(self.scope, self.context).boxed_local());
    }
}
