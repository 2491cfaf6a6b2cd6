use runnel_proto as proto;

const MESSAGE_BYTES: usize = 4_096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    WaitingForCluster,
    WaitingForNodes,
    WaitingForRestore,
    WaitingForSecret,
    WaitingForStream,
    WaitingForTopic,
    InUse,
    InvalidSpec,
    NameConflict,
    NamespaceNotAllowed,
    IncompatibleChange,
    DiskFull,
    Damaged,
    QuorumLost,
}

/// Why a resource is not ready.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Problem {
    pub(super) reason: Reason,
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

    pub(crate) fn because(self, message: impl Into<String>) -> Problem {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Problem { reason: self, message }
    }

    /// Whether someone has to change something, as against wait.
    pub(super) fn is_stalled(self) -> bool {
        Self::STALLED.contains(&self)
    }

    /// Whether an Event tells of the reason that has this name. Waiting is too common for that.
    pub(super) fn is_news(name: &str) -> bool {
        Self::STALLED
            .iter()
            .chain(&[Self::QuorumLost, Self::InUse])
            .any(|it| format!("{it:?}") == name)
    }
}

impl Problem {
    pub(crate) fn and(self, other: &Self) -> Self {
        self.reason.because(format!("{}; {}", self.message, other.message))
    }
}

impl From<proto::Problem> for Problem {
    fn from(problem: proto::Problem) -> Self {
        Reason::from(problem.reason()).because(problem.message)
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
            proto::Reason::DiskFull => Self::DiskFull,
            proto::Reason::Damaged => Self::Damaged,
            proto::Reason::QuorumLost => Self::QuorumLost,
            proto::Reason::WaitingForNodes => Self::WaitingForNodes,
            _ => Self::WaitingForCluster,
        }
    }
}
