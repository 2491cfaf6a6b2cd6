//! How replicas share the keyspaces: a record's key starts with its namespace and its side.

use serde::{Deserialize, Serialize};

/// The part of the store that holds one replica of a Raft group, or a forwarder's buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace(pub u32);

/// One of a namespace's sets of records. The log and the state are in separate keyspaces, so that
/// short-lived log entries cause no compaction of the state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// Raft entries and metadata.
    Log,
    /// A state machine's records.
    State(Side),
}

/// One of a namespace's two slots for a state. One holds the state in use, so that a snapshot can
/// be received into the other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    #[default]
    Left,
    Right,
}

impl Namespace {
    /// For the records of the store and of the node as a whole, which belong to no replica.
    pub const STORE: Self = Self(u32::MAX);

    pub(crate) fn prefix(self) -> [u8; 4] {
        self.0.to_be_bytes()
    }

    /// The whole key of the record that callers know as `suffix`.
    pub fn key(self, space: Space, suffix: &[u8]) -> Vec<u8> {
        let side = u8::from(space == Space::State(Side::Right));
        [&self.prefix()[..], &[side], suffix].concat()
    }

    /// The namespace of a whole key.
    pub fn of_key(key: &[u8]) -> Option<Self> {
        key.first_chunk().map(|prefix| Self(u32::from_be_bytes(*prefix)))
    }
}

impl Space {
    /// Every space of a namespace.
    pub const ALL: [Self; 3] = [Self::Log, Self::State(Side::Left), Self::State(Side::Right)];
}

impl Side {
    /// The opposite side.
    pub fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }
}
