//! CSV and JSON.

use std::{collections::VecDeque, io::Read};

use anyhow::Result;
use parking_lot::Mutex;
use runnel_formats::read::{Chunker, Format, Remark, parse};
use runnel_model::{Invalid, invalid};

use super::{Piece, Rows, Sender};

/// Decides where pieces end.
pub(super) struct Cutter {
    chunker: Chunker,
    /// In the pieces so far.
    rows: u64,
    cuts: VecDeque<u64>,
    first_cut: u64,
}

impl Cutter {
    pub(super) fn new(cuts: Vec<u64>) -> Self {
        let first_cut = cuts.first().copied().unwrap_or(0);
        Self {
            chunker: Chunker::default(),
            rows: 0,
            cuts: cuts.into_iter().filter(|cut| *cut > 0).collect(),
            first_cut,
        }
    }

    pub(super) fn cut_early(&mut self) -> Option<Piece> {
        self.may_cut_anywhere().then(|| self.cut()).flatten()
    }

    fn cut_if_due(&mut self) -> Option<Piece> {
        let end = self.rows + self.chunker.row_count() as u64;
        let is_due = self.cuts.pop_front_if(|cut| *cut == end).is_some()
            || self.chunker.is_full() && self.may_cut_anywhere();
        is_due.then(|| self.cut()).flatten()
    }

    fn may_cut_anywhere(&self) -> bool {
        self.cuts.is_empty() || self.rows < self.first_cut
    }

    fn cut(&mut self) -> Option<Piece> {
        let chunk = self.chunker.take()?;
        let row_count = chunk.row_count() as u64;
        self.rows += row_count;
        Some(Piece { row_count, digest: chunk.digest, rows: Rows::Text(chunk) })
    }
}

pub(super) fn read(
    input: impl Read,
    format: Option<Format>,
    cutter: &Mutex<Cutter>,
    remark: Remark<'_>,
    sender: &Sender,
) -> Result<()> {
    let send = |piece: Option<Piece>| -> Result<(), Invalid> {
        piece.map_or(Ok(()), |piece| {
            sender.blocking_send(Ok(Some(piece))).map_err(|_| invalid!("the writer has stopped"))
        })
    };
    parse(input, format, remark, |record| {
        let mut cutter = cutter.lock();
        cutter.chunker.push(record)?;
        send(cutter.cut_if_due())
    })?;
    Ok(send(cutter.lock().cut())?)
}
