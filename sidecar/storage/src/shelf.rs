use serde::{Deserialize, Serialize};

/// The part of the store that holds one replica of a Raft group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shelf(pub u32);

/// Short-lived log entries are kept apart from state, so that they cause no compaction of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Log,
    State(Side),
}

/// A shelf has room for two states, so that a snapshot can arrive beside the one in use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    #[default]
    Left,
    Right,
}

impl Shelf {
    /// No replica's: the store keeps its own records here.
    pub(crate) const STORE: Self = Self(u32::MAX);

    pub(crate) fn prefix(self) -> [u8; 4] {
        self.0.to_be_bytes()
    }

    pub(crate) fn key(self, space: Space, suffix: &[u8]) -> Vec<u8> {
        let side = u8::from(space == Space::State(Side::Right));
        [&self.prefix()[..], &[side], suffix].concat()
    }

    pub(crate) fn of_key(key: &[u8]) -> Option<Self> {
        key.first_chunk().map(|prefix| Self(u32::from_be_bytes(*prefix)))
    }
}

impl Space {
    pub const ALL: [Self; 3] = [Self::Log, Self::State(Side::Left), Self::State(Side::Right)];
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }
}
