//! The one list of the kinds that attach to a StorageCluster.

use crate::{
    attached::Attached, connector::Connector, consumer_group::ConsumerGroup, pipeline::Pipeline,
    sink::Sink, source::Source, stream::Stream, topic::Topic, user::User,
};

/// Something to do once for each attached kind. A closure cannot be generic over a type, so this is
/// a trait.
pub trait KindVisitor {
    /// Handles the kind `K`.
    fn visit<K: Attached>(&mut self);

    /// Handles User. The operator overrides this, because a User also has a Secret to maintain.
    fn visit_user(&mut self) {
        self.visit::<User>();
    }

    /// Handles Sink or Source. The operator overrides this, because they also have pods.
    fn visit_connector<K: Connector>(&mut self) {
        self.visit::<K>();
    }
}

/// Calls `visitor` for every kind except StorageCluster.
///
/// The operator's controllers, finalizers and orphan cleanup, the CRDs, manifest reading, the
/// charts' RBAC rules and values schema, and the reference page all follow from this list.
///
/// To add a kind:
/// 1. Define it in a file of its own, and implement [`Attached`] for it.
/// 2. Add it here.
/// 3. Run `cargo run -p runnel-crds --example generate`.
/// 4. Give it an example in `charts/runnel/values.yaml`. A test fails until it has one.
pub fn visit_attached_kinds(visitor: &mut impl KindVisitor) {
    visitor.visit::<Stream>();
    visitor.visit::<Pipeline>();
    visitor.visit::<Topic>();
    visitor.visit::<ConsumerGroup>();
    visitor.visit_connector::<Sink>();
    visitor.visit_connector::<Source>();
    visitor.visit_user();
}

/// The name of each attached kind, such as `ConsumerGroup`.
pub fn attached_kind_names() -> Vec<String> {
    struct Names(Vec<String>);

    impl KindVisitor for Names {
        fn visit<K: Attached>(&mut self) {
            self.0.push(K::kind(&()).into());
        }
    }

    let mut names = Names(Vec::new());
    visit_attached_kinds(&mut names);
    names.0
}
