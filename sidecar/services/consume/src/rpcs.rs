//! The list of this service's RPCs.

use runnel_cluster::Handlers;

use crate::{
    acquire::Acquire,
    activity::ReadActivities,
    candidates::{ListCandidates, WaitForRows},
    generations::CompareProgress,
    handover::HandOver,
    kafka_coordinator::CoordinateKafka,
    kafka_offsets::CommitOffsets,
    member_requests::CoordinateMember,
    sampling::Sample,
    service::ConsumerGroups,
    set_aside::SetAside,
};

impl ConsumerGroups {
    /// Registers the RPCs that this service serves.
    pub fn register(&self, handlers: &mut Handlers) {
        handlers.register::<Acquire>(self);
        handlers.register::<WaitForRows>(self);
        handlers.register::<CommitOffsets>(self);
        handlers.register::<CoordinateKafka>(self);
        handlers.register::<CoordinateMember>(self);
        handlers.register::<CompareProgress>(self);
        handlers.register::<HandOver>(self);
        handlers.register::<ListCandidates>(self);
        handlers.register::<ReadActivities>(self);
        handlers.register::<Sample>(self);
        handlers.register::<SetAside>(self);
    }
}
