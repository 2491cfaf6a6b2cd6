//! The RPCs of this service.

use runnel_cluster::Handlers;

use crate::{backup::snapshot::BackupStep, service::Maintenance};

impl Maintenance {
    /// Registers the RPCs that this service serves.
    pub fn register(&self, handlers: &mut Handlers) {
        handlers.register::<BackupStep>(self);
    }
}
