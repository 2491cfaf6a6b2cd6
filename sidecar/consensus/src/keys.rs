//! The keys of the records that this crate keeps in a replica's namespace.

/// In the log space: the prefix of the entries, which is followed by the big-endian index.
pub(crate) const ENTRIES: &[u8] = b"e";
/// In the log space: the id of the last entry that was purged.
pub(crate) const PURGED: &[u8] = b"p";
/// In the log space: the replica's vote.
pub(crate) const VOTE: &[u8] = b"v";
/// In the log space: the side that holds the state in use.
pub(crate) const ACTIVE_SIDE: &[u8] = b"s";
/// In a state space: the last applied entry, and the membership.
pub(crate) const APPLIED: &[u8] = &[0];

pub(crate) fn entry(index: u64) -> Vec<u8> {
    [ENTRIES, &index.to_be_bytes()].concat()
}
