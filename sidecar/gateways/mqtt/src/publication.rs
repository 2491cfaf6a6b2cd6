//! A message on its way from a connection to its stream.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::channel::oneshot;
use runnel_error::{Error, Reason, Result, error};
use runnel_listener::Reservation;

use runnel_text::read::Message;
use runnel_write::BatchId;

pub(crate) const NO_ROUTE: &str =
    "the topic is not DATABASE/TABLE, nor the mqttTopic of a Stream that its user may write to";

/// A message is durable, as rows or in `_rejected`.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub(crate) had_route: bool,
}

pub(crate) struct Publication {
    pub(crate) topic: String,
    pub(crate) message: Message,
    /// For QoS 2: what makes a copy that is sent again a repeat, even on another node.
    pub(crate) id: Option<BatchId>,
    /// Set once a message of its connection must be sent again. The later ones must not overtake it.
    pub(crate) has_failed: Arc<AtomicBool>,
    pub(crate) outcome: oneshot::Sender<Result<Stored>>,
    pub(crate) _memory: Reservation,
}

impl Publication {
    pub(crate) fn finish(self, outcome: Result<Stored>) {
        if outcome.as_ref().is_err_and(|cause| !is_final(cause)) {
            self.has_failed.store(true, Relaxed);
        }
        // A device may leave without waiting.
        let _ = self.outcome.send(outcome);
    }
}

/// Whether sending the message again would not help.
pub(crate) fn is_final(cause: &Error) -> bool {
    matches!(cause.reason, Reason::Invalid | Reason::NameConflict | Reason::PermissionDenied)
}

pub(crate) fn abandoned() -> Error {
    error!(Unavailable, "an earlier message was not stored")
}
