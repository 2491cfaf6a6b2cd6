//! Detects an input's format from its first bytes, and decodes it into chunks.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek, SeekFrom},
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use runnel_model::{Invalid, invalid, limits};
use runnel_text::read::{Chunk, Emit, GZIP_MAGIC, Parser, Pass, Remark, Replay, Rules};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{
    binary,
    file::{Format, Input},
    parquet,
};

const PARQUET_MAGIC: &[u8] = b"PAR1";
const ARROW_FILE_MAGIC: &[u8] = b"ARROW1\0";
const ARROW_STREAM_MAGIC: &[u8] = &[0xff; 4];
/// How many bytes are read to detect the format. It is few, because a pipe's first row may be this
/// short, and reading more would block. More are read only if these begin a longer magic number.
const SNIFFED_BYTES: u64 = 4;
/// The most of a pipe that is copied to memory, if no temporary file can be made.
const MEMORY_SPOOL_BYTES: u64 = 1 << 30;

/// An input whose format is known.
pub(super) struct Decoder {
    file: File,
    kind: Kind,
    extent: Extent,
    rules: Arc<Rules>,
    progress: ProgressBar,
}

enum Kind {
    Text { parser: Parser, is_gzip: bool },
    Parquet,
    ArrowFile,
    ArrowStream,
    TsFile,
}

enum Extent {
    /// The part of a file that existed when it was opened. Every pass reads only this, so all see
    /// the same rows even if the file grows.
    File { start: u64, length: u64 },
    /// A pipe, with the bytes that were already read from it to detect its format.
    Pipe(Vec<u8>),
}

impl Decoder {
    /// Detects the format. This blocks until the first bytes come, and until the end of a pipe
    /// whose format needs random access.
    pub(super) fn new(input: Input, rules: Arc<Rules>) -> Result<Self> {
        let Input { mut file, format, is_pipe, progress } = input;
        let start = if is_pipe { 0 } else { file.stream_position()? };
        let head = read_head(&file).context("cannot read the input")?;
        let needs_file = |kind: &Kind| !matches!(kind, Kind::Text { .. } | Kind::ArrowStream);
        let kind = match format.unwrap_or_else(|| format_of(&head)) {
            Format::Text(format) => {
                let parser = Parser::new(rules.clone(), format);
                Kind::Text {
                    parser: if is_pipe { parser.live() } else { parser },
                    is_gzip: head.starts_with(GZIP_MAGIC),
                }
            }
            Format::Parquet => Kind::Parquet,
            Format::Arrow if head.starts_with(ARROW_FILE_MAGIC) => Kind::ArrowFile,
            Format::Arrow => Kind::ArrowStream,
            Format::TsFile => Kind::TsFile,
        };
        let extent = match is_pipe {
            true if !needs_file(&kind) => Extent::Pipe(head),
            true => {
                file = spool(progress.wrap_read(Cursor::new(head).chain(file)))?;
                Extent::File { start: 0, length: file.metadata()?.len() }
            }
            false => Extent::File { start, length: file.metadata()?.len().saturating_sub(start) },
        };
        Ok(Self { file, kind, extent, rules, progress })
    }

    /// Whether the input is a file, and so can be read more than once.
    pub(super) fn is_file(&self) -> bool {
        matches!(self.extent, Extent::File { .. })
    }

    /// Reads the input from its start. If `take_record` is given, text goes to it record by record,
    /// so that the caller can choose where chunks end. All else goes to `take_chunk`.
    pub(super) fn read(
        &mut self,
        remark: Remark<'_>,
        take_record: Option<Emit<'_>>,
        take_chunk: &mut dyn FnMut(Chunk) -> Result<(), Invalid>,
    ) -> Result<Pass, Invalid> {
        let unreadable = |cause: io::Error| invalid!("cannot read the input: {cause}");
        let mut file = self.file.try_clone().map_err(unreadable)?;
        let (head, length) = match &self.extent {
            Extent::Pipe(head) => (&head[..], u64::MAX),
            Extent::File { start, length } => {
                file.seek(SeekFrom::Start(*start)).map_err(unreadable)?;
                self.progress.reset();
                (&[][..], *length)
            }
        };
        let bytes = |file: File| self.progress.wrap_read(head.chain(file.take(length)));
        let batches = match &mut self.kind {
            Kind::Text { parser, is_gzip } => {
                let mut text: Box<dyn Read> = match is_gzip {
                    true => Box::new(MultiGzDecoder::new(bytes(file))),
                    false => Box::new(bytes(file)),
                };
                return match take_record {
                    Some(take_record) => parser.records(&mut text, remark, take_record),
                    None => parser.chunks(&mut text, remark, take_chunk),
                };
            }
            Kind::Parquet => parquet::batches(file, &self.rules, &self.progress)?,
            Kind::ArrowFile => binary::arrow_file(self.progress.wrap_read(file))?,
            Kind::ArrowStream => binary::arrow_stream(bytes(file))?,
            Kind::TsFile => binary::tsfile(self.progress.wrap_read(file))?,
        };
        let mut rows = 0;
        for batch in batches {
            let (batch, digest) = batch?;
            take_chunk(Chunk::typed(&batch, rows, digest, &self.rules)?)?;
            rows += batch.num_rows() as u64;
        }
        Ok(Pass::Final)
    }
}

/// Parses on a second thread, in parallel with the caller's conversion of the chunks.
impl Replay for Decoder {
    fn replay(
        &mut self,
        remark: Remark<'_>,
        take: &mut dyn FnMut(Chunk) -> Result<(), Invalid>,
    ) -> Result<Pass, Invalid> {
        enum Parsed {
            Remark(String),
            Chunk(Chunk),
        }
        thread::scope(|scope| {
            let (sender, parsed) = mpsc::sync_channel(2);
            let parser = scope.spawn(move || {
                let send =
                    |parsed| sender.send(parsed).map_err(|_| invalid!("the check has stopped"));
                self.read(&|text| drop(send(Parsed::Remark(text))), None, &mut |chunk| {
                    send(Parsed::Chunk(chunk))
                })
            });
            let taken = parsed.into_iter().try_for_each(|parsed| match parsed {
                Parsed::Chunk(chunk) => take(chunk),
                Parsed::Remark(text) => {
                    remark(text);
                    Ok(())
                }
            });
            taken.and(parser.join().unwrap_or_else(|_| Err(invalid!("{DAMAGED}"))))
        })
    }
}

/// The error for when a reading thread has panicked, as a format's library may on a corrupt file.
pub(super) const DAMAGED: &str = "the input cannot be read: it is damaged";

fn read_head(file: &File) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(SNIFFED_BYTES).read_to_end(&mut head)?;
    if [ARROW_FILE_MAGIC, runnel_tsfile::MAGIC].iter().any(|magic| magic.starts_with(&head)) {
        file.take(ARROW_FILE_MAGIC.len() as u64 - SNIFFED_BYTES).read_to_end(&mut head)?;
    }
    Ok(head)
}

fn format_of(head: &[u8]) -> Format {
    // A version byte follows a TsFile's magic. Requiring it keeps text that starts with "TsFile"
    // from matching.
    let is_tsfile = matches!(head.strip_prefix(runnel_tsfile::MAGIC), Some([0..=8]));
    match head {
        PARQUET_MAGIC => Format::Parquet,
        ARROW_FILE_MAGIC | ARROW_STREAM_MAGIC => Format::Arrow,
        _ if is_tsfile => Format::TsFile,
        _ => Format::Text(None),
    }
}

/// Copies a pipe to a temporary file, or to memory where no folder can be written, as in many pods.
fn spool(pipe: impl Read) -> Result<File> {
    let (mut file, limit_bytes) = match tempfile::tempfile() {
        Ok(file) => (file, u64::MAX),
        Err(_) => {
            (File::from(memfd_create("runnel-input", MemfdFlags::CLOEXEC)?), MEMORY_SPOOL_BYTES)
        }
    };
    let copied = io::copy(&mut pipe.take(limit_bytes), &mut file);
    let copied = copied.context("cannot copy the piped input to a temporary file (see TMPDIR)")?;
    ensure!(
        copied < limit_bytes,
        "the piped input is over the limit of {} in memory; set TMPDIR to a folder that can be written",
        limits::size(MEMORY_SPOOL_BYTES as usize)
    );
    Ok(file)
}
