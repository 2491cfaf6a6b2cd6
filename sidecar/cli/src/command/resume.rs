//! The token with which a write that has failed goes on.

use std::{collections::VecDeque, fmt, iter, str::FromStr};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use runnel_client::Checkpoint;
use runnel_model::{StreamName, limits, time};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// Starts the text, so that it is never taken for a flag.
const VERSION: &str = "r2";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Token {
    stream_digest: u64,
    writer: u128,
    batches: u64,
    /// The rows in those batches, and the input's digest after them.
    pub(super) rows: u64,
    pub(super) digest: u64,
    /// Each later batch that may have been stored, which must be sent as it was.
    in_doubt: VecDeque<Sent>,
    /// When the last of these was first sent.
    nanos: i64,
    /// How many of these this process has sent.
    #[serde(skip)]
    sent: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Sent {
    rows: u64,
    /// Of the input up to its end.
    digest: u64,
}

impl Token {
    pub(super) fn new(stream: &StreamName, Checkpoint { writer, batches }: Checkpoint) -> Self {
        let (stream_digest, nanos) = (xxh3_64(stream.to_string().as_bytes()), time::now());
        Self {
            stream_digest,
            writer,
            batches,
            rows: 0,
            digest: 0,
            in_doubt: VecDeque::new(),
            nanos,
            sent: 0,
        }
    }

    pub(super) fn check(&self, stream: &StreamName) -> Result<()> {
        ensure!(
            self.stream_digest == xxh3_64(stream.to_string().as_bytes()),
            "the --resume token is not for {stream}"
        );
        let is_recent = i128::from(time::now()) - i128::from(self.nanos)
            < limits::RETRY_WINDOW.as_nanos().cast_signed();
        ensure!(
            is_recent || self.in_doubt.is_empty(),
            "the --resume token is over 7 days old, too long to tell which rows after the first {} are stored",
            self.rows
        );
        Ok(())
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint { writer: self.writer, batches: self.batches }
    }

    /// The rows before the end of what is stored, and before the end of each batch that is in doubt.
    pub(super) fn cuts(&self) -> Vec<u64> {
        let ends = iter::once(self.rows).chain(self.in_doubt.iter().map(|it| it.rows)).scan(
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

    /// Of this process's batches, once the writer has reached `checkpoint`.
    pub(super) fn unanswered(&self, checkpoint: Checkpoint) -> usize {
        self.sent - (checkpoint.batches - self.batches) as usize
    }

    /// Whether an earlier process has sent the next batch too.
    pub(super) fn is_repeating(&self) -> bool {
        self.sent < self.in_doubt.len()
    }

    /// Says whether the batch may be sent, which it may not in place of a different one.
    pub(super) fn note_sending(&mut self, rows: u64, digest: u64) -> bool {
        if !self.is_repeating() {
            self.in_doubt.push_back(Sent { rows, digest });
            // Dated by the newest batch. The nodes' margin past the 7 days covers the older ones.
            self.nanos = time::now();
        }
        let is_same = self.in_doubt[self.sent] == Sent { rows, digest };
        self.sent += usize::from(is_same);
        is_same
    }

    pub(super) fn advance(&mut self, checkpoint: Checkpoint) {
        while self.batches < checkpoint.batches
            && let Some(Sent { rows, digest }) = self.in_doubt.pop_front()
        {
            (self.batches, self.rows, self.digest) = (self.batches + 1, self.rows + rows, digest);
            self.sent -= 1;
        }
    }

    /// Once nothing is in doubt, moves past the numbers that an earlier use of this token may have given
    /// to other batches. The cluster would drop new ones as repeats of those.
    pub(super) fn skip_used_numbers(&mut self) {
        self.batches = self.batches.max((time::now() / 1_000).cast_unsigned());
    }

    /// Nothing of an invalid batch is stored, nor of any after it, so their rows may be mended.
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
    fn a_second_failure_keeps_the_cuts_that_it_did_not_reach() {
        let (stream, at) =
            ("db.rows".parse().unwrap(), |batches| Checkpoint { writer: 7, batches });
        let mut token = Token::new(&stream, at(0));
        [10, 20, 30, 40].into_iter().for_each(|rows| assert!(token.note_sending(rows, rows)));
        token.advance(at(1));

        let mut token: Token = token.to_string().parse().unwrap();
        assert_eq!((token.cuts(), token.digest), (vec![10, 30, 60, 100], 10));
        assert!(!token.note_sending(20, 99) && token.note_sending(20, 20));
        token.advance(at(2));
        assert_eq!(
            (token.cuts(), token.digest, token.checkpoint()),
            (vec![30, 60, 100], 20, at(2))
        );
        assert!(token.check(&"db.other".parse().unwrap()).is_err());
    }
}
