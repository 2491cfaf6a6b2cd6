//! The token that a failed write prints, and that `--resume` takes to continue it with no row
//! stored twice.

use std::{collections::VecDeque, fmt, iter, str::FromStr};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use runnel_client::Checkpoint;
use runnel_model::{StreamName, limits, time};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The token's prefix. It also keeps a token from starting with `-`, and so being taken for a flag.
const VERSION: &str = "r2";

/// A write's progress. It is printed as MessagePack by position, so the order of its fields must
/// stay.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Token {
    stream_digest: u64,
    writer: u128,
    /// How many batches are durable.
    batches: u64,
    /// How many rows those batches hold.
    pub(super) rows: u64,
    /// The hash of the input up to the end of those batches.
    pub(super) digest: u64,
    /// The later batches, which may or may not have been stored. Each must be sent again exactly as
    /// it was.
    in_doubt: VecDeque<Sent>,
    /// When the last batch in doubt was first sent.
    last_sent_nanos: i64,
    /// How many of `rows` were set aside.
    #[serde(default)]
    pub(super) set_aside_rows: u64,
    /// How many of the batches in doubt this process has sent.
    #[serde(skip)]
    sent: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Sent {
    rows: u64,
    /// The hash of the input up to the end of this batch.
    digest: u64,
}

impl Token {
    pub(super) fn new(stream: &StreamName, Checkpoint { writer, batches }: Checkpoint) -> Self {
        let stream_digest = xxh3_64(stream.to_string().as_bytes());
        let last_sent_nanos = time::now();
        Self {
            stream_digest,
            writer,
            batches,
            rows: 0,
            digest: 0,
            in_doubt: VecDeque::new(),
            last_sent_nanos,
            set_aside_rows: 0,
            sent: 0,
        }
    }

    pub(super) fn check(&self, stream: &StreamName) -> Result<()> {
        ensure!(
            self.stream_digest == xxh3_64(stream.to_string().as_bytes()),
            "the --resume token is not for {stream}"
        );
        let is_recent = i128::from(time::now()) - i128::from(self.last_sent_nanos)
            < limits::RETRY_WINDOW.as_nanos().cast_signed();
        ensure!(
            is_recent || self.in_doubt.is_empty(),
            "the --resume token is over {} days old, too long to tell which rows after the first {} are stored",
            limits::RETRY_WINDOW.as_secs() / (24 * 60 * 60),
            self.rows
        );
        Ok(())
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint { writer: self.writer, batches: self.batches }
    }

    /// Returns the row counts at which batches must end: after the stored rows, and after each
    /// batch in doubt.
    pub(super) fn boundaries(&self) -> Vec<u64> {
        let ends = iter::once(self.rows).chain(self.in_doubt.iter().map(|sent| sent.rows)).scan(
            0,
            |end: &mut u64, rows| {
                *end = end.saturating_add(rows);
                Some(*end)
            },
        );
        ends.collect()
    }

    pub(super) fn is_at_start(&self) -> bool {
        self.rows == 0 && self.in_doubt.is_empty()
    }

    /// How many of this process's batches are unacknowledged, when the writer is at `checkpoint`.
    pub(super) fn unanswered(&self, checkpoint: Checkpoint) -> usize {
        self.sent - (checkpoint.batches - self.batches) as usize
    }

    /// Whether the next batch is one that an earlier process has already sent.
    pub(super) fn is_repeating(&self) -> bool {
        self.sent < self.in_doubt.len()
    }

    /// Records that a batch is about to be sent. Returns false if it must not be, because an
    /// earlier process sent a different batch in its place.
    pub(super) fn note_sending(&mut self, rows: u64, digest: u64) -> bool {
        if !self.is_repeating() {
            self.in_doubt.push_back(Sent { rows, digest });
            // Only the newest batch is dated. Nodes remember a writer for longer than the retry
            // window, which covers the older ones.
            self.last_sent_nanos = time::now();
        }
        let is_same = self.in_doubt[self.sent] == Sent { rows, digest };
        self.sent += usize::from(is_same);
        is_same
    }

    /// Moves the batches up to `checkpoint` from in doubt to durable.
    pub(super) fn advance(&mut self, checkpoint: Checkpoint) {
        while self.batches < checkpoint.batches
            && let Some(Sent { rows, digest }) = self.in_doubt.pop_front()
        {
            self.batches += 1;
            self.rows += rows;
            self.digest = digest;
            self.sent -= 1;
        }
    }

    /// Jumps the sequence number to the clock's microseconds. Call it once no batch is in doubt.
    ///
    /// An earlier use of this token may have sent other batches under the next numbers, and the
    /// cluster would drop new batches as duplicates of those.
    pub(super) fn skip_used_numbers(&mut self) {
        self.batches = self.batches.max((time::now() / 1_000).cast_unsigned());
    }

    /// Records that the cluster refused a batch as invalid. Neither it nor any later batch is
    /// stored, so the user may correct their rows before resuming.
    pub(super) fn note_refusal(&mut self) {
        self.in_doubt.clear();
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{VERSION}{}",
            BASE64_URL_SAFE_NO_PAD.encode(rmp_serde::to_vec(self).map_err(|_| fmt::Error)?)
        )
    }
}

impl FromStr for Token {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = text
            .trim()
            .strip_prefix(VERSION)
            .and_then(|rest| BASE64_URL_SAFE_NO_PAD.decode(rest).ok());
        bytes
            .and_then(|bytes| rmp_serde::from_slice(&bytes).ok())
            .context("give the whole token that the failed write printed")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_failure_keeps_the_boundaries_that_it_did_not_reach() {
        let stream = "db.rows".parse().unwrap();
        let at = |batches| Checkpoint { writer: 7, batches };
        let mut token = Token::new(&stream, at(0));
        [10, 20, 30, 40].into_iter().for_each(|rows| assert!(token.note_sending(rows, rows)));
        token.advance(at(1));

        let mut token: Token = token.to_string().parse().unwrap();
        assert_eq!((token.boundaries(), token.digest), (vec![10, 30, 60, 100], 10));
        assert!(!token.note_sending(20, 99) && token.note_sending(20, 20));
        token.advance(at(2));
        assert_eq!(
            (token.boundaries(), token.digest, token.checkpoint()),
            (vec![30, 60, 100], 20, at(2))
        );
        assert!(token.check(&"db.other".parse().unwrap()).is_err());
    }
}
