//! The input as batches. It is read on a thread of its own, since a pipe may block for any length of time.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use runnel_model::{invalid, limits};
use runnel_text::read::{Chunk, Converter, Lookahead, Record, Rules, rehearse};
use tokio::{sync::mpsc, time::timeout};

use super::{
    Input,
    cutter::Cutter,
    source::{DAMAGED, Source},
};
use crate::output::note;

/// How long a pipe's row waits for others.
const LINGER: Duration = Duration::from_millis(200);

pub(crate) struct Piece {
    pub(crate) batch: RecordBatch,
    /// Of the input up to the piece's end.
    pub(crate) digest: u64,
}

enum Message {
    /// Comes first: for a file, once all of it has been checked.
    Start(Box<Lookahead>),
    Chunk(Chunk),
    /// So that a reader that has died is not taken for one that has finished.
    End,
}

pub(crate) struct Feed {
    messages: mpsc::Receiver<Result<Message>>,
    cutter: Arc<Mutex<Cutter>>,
    is_pipe: bool,
    lookahead: Option<Box<Lookahead>>,
    undecided_since: Option<Instant>,
    has_ended: bool,
    pub(crate) progress: ProgressBar,
}

impl Feed {
    pub(super) fn start(input: Input, rules: Arc<Rules>, cuts: Vec<u64>) -> Self {
        let (sender, messages) = mpsc::channel(1);
        let cutter = Arc::new(Mutex::new(Cutter::new(rules.clone(), cuts)));
        let feed = Self {
            messages,
            cutter: cutter.clone(),
            is_pipe: input.is_pipe,
            lookahead: None,
            undecided_since: None,
            has_ended: false,
            progress: input.progress.clone(),
        };
        thread::spawn(move || {
            let outcome = read(input, rules, &cutter, &sender);
            let _ = sender.blocking_send(outcome.map(|()| Message::End));
        });
        feed
    }

    /// None until the first piece.
    pub(crate) fn converter(&self) -> Option<&Converter> {
        self.lookahead.as_deref().map(Lookahead::converter)
    }

    /// While `is_wanted_early` says so, a slow pipe's rows come without waiting for a full piece.
    pub(crate) async fn next(
        &mut self,
        is_wanted_early: impl Fn() -> bool,
    ) -> Result<Option<Piece>> {
        loop {
            if let Some((batch, digest)) =
                self.lookahead.as_mut().and_then(|lookahead| lookahead.pop())
            {
                return Ok(Some(Piece { batch, digest }));
            }
            if self.has_ended {
                return Ok(None);
            }
            let message = match timeout(LINGER, self.messages.recv()).await {
                Ok(message) => Some(message.context(DAMAGED)??),
                Err(_) => self.cut_early(&is_wanted_early).map(Message::Chunk),
            };
            self.handle(message)?;
        }
    }

    fn cut_early(&self, is_wanted: impl Fn() -> bool) -> Option<Chunk> {
        // The reader sends under the lock, so nothing is overtaken.
        let mut cutter = self.cutter.try_lock()?;
        (self.is_pipe && self.messages.is_empty() && is_wanted()).then(|| cutter.cut_early())?
    }

    /// Is also called when no message has come for a while.
    fn handle(&mut self, message: Option<Message>) -> Result<()> {
        let remark = |remark| self.progress.suspend(|| note(remark));
        match (message, &mut self.lookahead) {
            (Some(Message::Start(lookahead)), _) => self.lookahead = Some(lookahead),
            (Some(Message::Chunk(chunk)), Some(lookahead)) => lookahead.push(chunk, &remark)?,
            (Some(Message::End), Some(lookahead)) => {
                self.has_ended = true;
                lookahead.finish(&remark)?;
            }
            _ => {}
        }
        match self.lookahead.as_mut().filter(|lookahead| lookahead.is_undecided()) {
            None => self.undecided_since = None,
            Some(lookahead) => {
                if self.undecided_since.get_or_insert_with(Instant::now).elapsed()
                    > limits::LOOKAHEAD_TIME
                {
                    lookahead.finish(&remark)?;
                }
            }
        }
        Ok(())
    }
}

fn read(
    input: Input,
    rules: Arc<Rules>,
    cutter: &Mutex<Cutter>,
    sender: &mpsc::Sender<Result<Message>>,
) -> Result<()> {
    let progress = input.progress.clone();
    let remark = |remark| progress.suspend(|| note(remark));
    let send =
        |message| sender.blocking_send(Ok(message)).map_err(|_| invalid!("the writer has stopped"));
    let mut source = Source::new(input, rules.clone())?;
    let is_file = source.is_file();
    let lookahead = if is_file {
        progress.set_message("checking");
        let rehearsed = rehearse(&mut source, &rules, |(), _| Ok(()))?;
        rehearsed.remarks.into_iter().for_each(remark);
        progress.set_message("writing");
        Lookahead::rehearsed(rehearsed.converter)
    } else {
        Lookahead::new(Converter::new(rules))
    };
    send(Message::Start(lookahead.into()))?;

    let send_chunk =
        |chunk: Option<Chunk>| chunk.map_or(Ok(()), |chunk| send(Message::Chunk(chunk)));
    let mut take_record = |record: Record<'_>| {
        let mut cutter = cutter.lock();
        send_chunk(cutter.push(record)?)
    };
    // A file's remarks have been made in its rehearsal.
    source.read(if is_file { &drop } else { &remark }, Some(&mut take_record), &mut |chunk| {
        send_chunk(Some(chunk))
    })?;
    Ok(send_chunk(cutter.lock().cut())?)
}
