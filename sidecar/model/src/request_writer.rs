//! Writers that stand for a single request, whose id is a digest of what it holds.
//!
//! Agents and devices retry without any id of their own. Their requests are many, so such a writer is
//! forgotten far sooner than any other.

use crate::{limits, time};

/// Starts the id of such a writer.
const MARK: [u8; 4] = *b"once";

/// The writer's id for the request with this digest.
pub fn id(mut digest: [u8; 16]) -> [u8; 16] {
    digest[..MARK.len()].copy_from_slice(&MARK);
    digest
}

/// The time to record as that of a writer's last write. All writers are forgotten at the same age, so
/// that of a request is recorded as nearly so old already.
pub fn recorded_nanos(writer: &[u8; 16], now_nanos: i64) -> i64 {
    let head_start = limits::PRODUCER_STATE_RETENTION - limits::REQUEST_RETRY_WINDOW;
    if writer.starts_with(&MARK) { now_nanos - time::nanos(head_start) } else { now_nanos }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_writer_of_a_request_is_forgotten_early() {
        let forgotten_at =
            |writer| recorded_nanos(&writer, 0) + time::nanos(limits::PRODUCER_STATE_RETENTION);
        assert_eq!(forgotten_at(id([7; 16])), time::nanos(limits::REQUEST_RETRY_WINDOW));
        assert!(forgotten_at([7; 16]) > time::nanos(limits::RETRY_WINDOW));
    }
}
