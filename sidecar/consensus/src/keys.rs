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

/// In a state space: the prefix of each past term's last log id, which is followed by its index.
/// Those of [`APPLIED`] and of this prefix are the keys that a state machine may not use.
pub(crate) const TERM_ENDS: &[u8] = &[0, b't'];
/// In the log space: present from the start of a snapshot's transfer until it is installed.
pub(crate) const RECEIVING_SNAPSHOT: &[u8] = b"i";

pub(crate) fn entry(index: u64) -> Vec<u8> {
    [ENTRIES, &index.to_be_bytes()].concat()
}
