//! Raft terms that no other history repeats.
//!
//! Raft takes two entries with the same term and index for the same entry. But a node whose folder
//! was put back to an older copy can win an election again that it has won before, and fill that
//! term with other entries. So each term ends in random bits, and `history` sees the difference.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
};

use openraft::vote::RaftTerm;
use serde::{Deserialize, Serialize};

const RANDOM_BITS: u32 = 24;

/// A count of elections, followed by random bits. The terms of 0.1.0 fit within those bits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Term(pub(crate) u64);

impl Term {
    pub(crate) fn elections(self) -> u64 {
        self.0 >> RANDOM_BITS
    }

    /// A term that is this many elections later.
    pub(crate) fn after(self, elections: u64) -> Self {
        // openraft passes no context here, so the bits cannot come from an `Env`.
        let random = RandomState::new().hash_one(self.0) >> (u64::BITS - RANDOM_BITS);
        Self((self.elections() + elections) << RANDOM_BITS | random)
    }
}

impl RaftTerm for Term {
    fn next(&self) -> Self {
        self.after(1)
    }

    fn as_u64(&self) -> Option<u64> {
        Some(self.0)
    }
}

impl From<u64> for Term {
    fn from(term: u64) -> Self {
        Self(term)
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06x}", self.elections(), self.0 % (1 << RANDOM_BITS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_election_gives_another_term_each_time() {
        let terms = [(); 3].map(|()| Term(7).next());
        assert!(terms.iter().all(|term| *term > Term(7) && term.elections() == 1));
        assert!(terms.iter().any(|term| *term != terms[0]));
    }
}
