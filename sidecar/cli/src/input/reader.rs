//! Turns the input into batches to send. The input is read on its own thread, since a pipe may
//! block for any length of time.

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
use runnel_text::read::{Chunk, Converter, Lookahead, Parsed, Rules, prescan};
use tokio::{sync::mpsc, time::timeout};

use super::{
    decoder::{DAMAGED, Decoder},
    file::Input,
    splitter::Splitter,
};
use crate::output::note;

/// How long a pipe may be quiet before the rows read so far are sent as a short batch.
const LINGER: Duration = Duration::from_millis(200);

pub(crate) struct InputBatch {
    pub(crate) batch: RecordBatch,
    /// A hash of the input up to the end of this batch, by which a resumed write recognizes the
    /// same input.
    pub(crate) digest: u64,
}

/// What the reading thread sends.
enum Message {
    /// The first message. For a file, it comes only after the whole file has been checked.
    Start(Box<Lookahead>),
    Chunk(Chunk),
    /// An explicit end, so that a thread that has panicked is not taken for one that has finished.
    End,
}

pub(crate) struct BatchReader {
    messages: mpsc::Receiver<Result<Message>>,
    splitter: Arc<Mutex<Splitter>>,
    is_pipe: bool,
    lookahead: Option<Box<Lookahead>>,
    /// Since when rows have been held back because later ones may change how they are read.
    undecided_since: Option<Instant>,
    has_ended: bool,
    pub(crate) progress: ProgressBar,
}

impl BatchReader {
    /// Starts to read. `boundaries` are the row counts at which batches of text must end, as for
    /// [`Splitter::new`].
    pub(crate) fn start(input: Input, rules: Arc<Rules>, boundaries: Vec<u64>) -> Self {
        let (sender, messages) = mpsc::channel(1);
        let splitter = Arc::new(Mutex::new(Splitter::new(rules.clone(), boundaries)));
        let reader = Self {
            messages,
            splitter: splitter.clone(),
            is_pipe: input.is_pipe,
            lookahead: None,
            undecided_since: None,
            has_ended: false,
            progress: input.progress.clone(),
        };
        thread::spawn(move || {
            let outcome = read(input, rules, &splitter, &sender);
            let _ = sender.blocking_send(outcome.map(|()| Message::End));
        });
        reader
    }

    /// Returns the converter, which knows the input's columns. It is `None` until [`Self::next`]
    /// has returned.
    pub(crate) fn converter(&self) -> Option<&Converter> {
        self.lookahead.as_deref().map(Lookahead::converter)
    }

    /// Returns the next batch, or `None` at the end. While `is_wanted_early` is true, a slow pipe's
    /// rows are returned without waiting for a full batch.
    pub(crate) async fn next(
        &mut self,
        is_wanted_early: impl Fn() -> bool,
    ) -> Result<Option<InputBatch>> {
        loop {
            if let Some((batch, digest)) =
                self.lookahead.as_mut().and_then(|lookahead| lookahead.pop())
            {
                return Ok(Some(InputBatch { batch, digest }));
            }
            if self.has_ended {
                return Ok(None);
            }
            let message = match timeout(LINGER, self.messages.recv()).await {
                Ok(message) => Some(message.context(DAMAGED)??),
                Err(_) => self.split_early(&is_wanted_early).map(Message::Chunk),
            };
            self.handle(message)?;
        }
    }

    fn split_early(&self, is_wanted: impl Fn() -> bool) -> Option<Chunk> {
        // The reading thread holds this lock while it sends, so this chunk cannot overtake an
        // earlier one.
        let mut splitter = self.splitter.try_lock()?;
        (self.is_pipe && self.messages.is_empty() && is_wanted()).then(|| splitter.split_early())?
    }

    /// Handles a message, or a timeout if there is none.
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
    splitter: &Mutex<Splitter>,
    sender: &mpsc::Sender<Result<Message>>,
) -> Result<()> {
    let progress = input.progress.clone();
    let remark = |remark| progress.suspend(|| note(remark));
    let send =
        |message| sender.blocking_send(Ok(message)).map_err(|_| invalid!("the writer has stopped"));
    let mut decoder = Decoder::new(input, rules.clone())?;
    let is_file = decoder.is_file();
    let lookahead = if is_file {
        progress.set_message("checking");
        let prescanned = prescan(&mut decoder, &rules, |(), _| Ok(()))?;
        prescanned.remarks.into_iter().for_each(remark);
        progress.set_message("writing");
        Lookahead::prescanned(prescanned.converter)
    } else {
        Lookahead::new(Converter::new(rules))
    };
    send(Message::Start(lookahead.into()))?;

    let send_chunk =
        |chunk: Option<Chunk>| chunk.map_or(Ok(()), |chunk| send(Message::Chunk(chunk)));
    let mut take_record = |record: Parsed<'_>| {
        let mut splitter = splitter.lock();
        send_chunk(splitter.push(record)?)
    };
    // A file's remarks were already printed when it was checked.
    decoder.read(if is_file { &drop } else { &remark }, Some(&mut take_record), &mut |chunk| {
        send_chunk(Some(chunk))
    })?;
    Ok(send_chunk(splitter.lock().split())?)
}
