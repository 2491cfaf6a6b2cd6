//! The list of this service's RPCs.

use runnel_cluster::Handlers;

use crate::{
    offsets::{LocateBatches, LocateTime, WaitForAppend},
    raise::ReadSequences,
    read::{ReadArrivals, ReadBatches, ReadLogs, ReadTable},
    select::{SelectRows, SelectTableRows},
    service::Partitions,
    start::StartReaders,
    type_change::CheckValues,
};

impl Partitions {
    /// Registers the RPCs that this service serves.
    pub fn register(&self, handlers: &mut Handlers) {
        handlers.register::<CheckValues>(self);
        handlers.register::<WaitForAppend>(self);
        handlers.register::<LocateBatches>(self);
        handlers.register::<LocateTime>(self);
        handlers.register::<ReadArrivals>(self);
        handlers.register::<ReadBatches>(self);
        handlers.register::<ReadLogs>(self);
        handlers.register::<ReadSequences>(self);
        handlers.register::<ReadTable>(self);
        handlers.register::<SelectRows>(self);
        handlers.register::<SelectTableRows>(self);
        handlers.register::<StartReaders>(self);
    }
}
