//! Why a resource is not ready.

use runnel_proto as proto;

const MAX_MESSAGE_BYTES: usize = 4_096;

/// The `reason` of a condition. Users see the variants' names, which `docs/operations.md` explains.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    WaitingForCluster,
    WaitingForLoadBalancer,
    WaitingForNodes,
    WaitingForPods,
    WaitingForRestore,
    WaitingForSecret,
    WaitingForStream,
    WaitingForTopic,
    WaitingForUser,
    HeldBack,
    InUse,
    InvalidSpec,
    NameConflict,
    NamespaceNotAllowed,
    IncompatibleChange,
    DiskFull,
    Damaged,
    QuorumLost,
    RestartingAllNodes,
}

/// A reason, with a message for the user.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Problem {
    pub(crate) reason: Reason,
    pub(super) message: String,
}

impl Reason {
    const STALLED: [Self; 6] = [
        Self::InvalidSpec,
        Self::NameConflict,
        Self::NamespaceNotAllowed,
        Self::IncompatibleChange,
        Self::DiskFull,
        Self::Damaged,
    ];

    /// Makes a problem with this reason. A long message is truncated.
    pub(crate) fn because(self, message: impl Into<String>) -> Problem {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Problem { reason: self, message }
    }

    /// The reason as a condition or an Event spells it.
    pub(crate) fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether the user has to change something. For the other reasons, waiting may be enough.
    pub(crate) fn is_stalled(self) -> bool {
        Self::STALLED.contains(&self)
    }

    /// Whether the reason with this name raises an Event. Ordinary waiting is too common to raise
    /// one.
    pub(super) fn raises_event(name: &str) -> bool {
        let others = [Self::QuorumLost, Self::HeldBack, Self::InUse, Self::RestartingAllNodes];
        Self::STALLED.iter().chain(&others).any(|reason| reason.name() == name)
    }
}

impl Problem {
    /// Appends the message of `other`, and keeps this problem's reason.
    pub(crate) fn and(self, other: &Self) -> Self {
        self.reason.because(format!("{}; {}", self.message, other.message))
    }
}

impl From<proto::Problem> for Problem {
    fn from(problem: proto::Problem) -> Self {
        Reason::from(problem.reason()).because(problem.message)
    }
}

impl From<tonic::Status> for Problem {
    fn from(status: tonic::Status) -> Self {
        Reason::from(proto::Reason::of(&status).unwrap_or_default()).because(status.message())
    }
}

impl From<proto::Reason> for Reason {
    fn from(given: proto::Reason) -> Self {
        match given {
            proto::Reason::Invalid => Self::InvalidSpec,
            proto::Reason::NameConflict => Self::NameConflict,
            proto::Reason::IncompatibleChange => Self::IncompatibleChange,
            proto::Reason::InUse => Self::InUse,
            proto::Reason::WaitingForStream => Self::WaitingForStream,
            proto::Reason::WaitingForTopic => Self::WaitingForTopic,
            proto::Reason::WaitingForSecret => Self::WaitingForSecret,
            proto::Reason::WaitingForUser => Self::WaitingForUser,
            proto::Reason::PermissionDenied => Self::NamespaceNotAllowed,
            proto::Reason::DiskFull => Self::DiskFull,
            proto::Reason::Damaged => Self::Damaged,
            proto::Reason::QuorumLost => Self::QuorumLost,
            proto::Reason::WaitingForNodes => Self::WaitingForNodes,
            _ => Self::WaitingForCluster,
        }
    }
}
