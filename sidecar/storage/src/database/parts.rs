//! What the engine's reads, reclaiming and scrub all work on.

use std::sync::{Arc, mpsc};

use crate::{
    changes::{Changes, Durability},
    database::{keyspaces::Keyspaces, segments::Segments, writer::Request},
    engine::Callback,
    error::{Error, Result},
    folder::Folder,
};

pub(crate) struct Parts {
    /// The writer's queue. It needs no bound, because every caller bounds its bytes in flight.
    pub(crate) requests: mpsc::Sender<Request>,
    pub(crate) keyspaces: Arc<Keyspaces>,
    pub(crate) folder: Arc<Folder>,
    pub(crate) reserve_bytes: u64,
}

impl Parts {
    pub(crate) fn segments(&self) -> &Segments {
        &self.keyspaces.segments
    }

    pub(crate) fn submit(
        &self,
        changes: Changes,
        durability: Durability,
        done: Callback,
    ) -> Result<()> {
        self.send(Request::Write { changes, durability, done })
    }

    pub(crate) fn send(&self, request: Request) -> Result<()> {
        self.requests.send(request).map_err(|_| Error::Stopped)
    }
}

/// Sends a request to the writer thread, and blocks until it is done.
pub(crate) fn wait_for_writer(send: impl FnOnce(Callback) -> Result<()>) -> Result<()> {
    let (done, outcome) = mpsc::channel();
    send(Box::new(move |result| drop(done.send(result))))?;
    outcome.recv().map_err(|_| Error::Stopped)?
}
