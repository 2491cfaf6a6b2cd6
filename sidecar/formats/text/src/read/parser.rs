//! Detects whether an input is CSV or JSON, and runs the parser for that format.

use std::{io::Read, sync::Arc};

use runnel_model::{Invalid, invalid};
use runnel_records::{Chunk, Chunker, Emit, InputKind, Parsed, Pass, Remark, Rules, Source};

/// The first bytes of a gzip file. The caller decompresses gzip, since only it knows how large the
/// text may become.
pub const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// The format of a text input.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    /// CSV with this delimiter. With `None`, the delimiter is detected.
    Csv(Option<u8>),
    /// Objects one after another, or an array of them.
    Json,
}

/// Parses one input. It can make several passes over the same input.
pub struct Parser {
    rules: Arc<Rules>,
    format: Option<Format>,
    is_live: bool,
    /// The JSON objects that stay text. This is kept between passes.
    unflattened: runnel_json::Unflattened,
}

impl Parser {
    /// Without a `format`, it is detected from the input's first bytes.
    pub fn new(rules: Arc<Rules>, format: Option<Format>) -> Self {
        Self { rules, format, is_live: false, unflattened: runnel_json::Unflattened::default() }
    }

    /// Makes the parser suit a pipe: it emits the first rows without waiting for a full sample.
    pub fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    /// Parses `input`, and passes each record to `emit` as soon as it has arrived.
    pub fn records(
        &mut self,
        input: &mut dyn Read,
        remark: Remark<'_>,
        emit: Emit<'_>,
    ) -> Result<Pass, Invalid> {
        let mut source = Source::open(input, self.is_live)?;
        if let Some(refusal) = not_text(source.head()) {
            return Err(invalid!("the input is {refusal}"));
        }
        while first_content(source.head()).is_empty() && source.extend_head()? {}
        let is_json = starts_like_json(first_content(source.head()));
        match self.format.unwrap_or(if is_json { Format::Json } else { Format::Csv(None) }) {
            // If the user names the header's line, the JSON may be the preamble of a CSV file.
            Format::Csv(_) if is_json && self.rules.options.header_line.is_none() => {
                Err(invalid!("the input is JSON, but is said to be CSV"))
            }
            Format::Csv(delimiter) => {
                self.rules.check_options_for(InputKind::Csv)?;
                runnel_csv::parse(source, delimiter, &self.rules, remark, emit)
                    .map(|()| Pass::Final)
            }
            Format::Json => {
                self.rules.check_options_for(InputKind::Json)?;
                runnel_json::parse(source, &self.rules, &mut self.unflattened, remark, emit)
            }
        }
    }

    /// Parses `input`, and passes its records to `take` in chunks. All but the last are full.
    pub fn chunks(
        &mut self,
        input: &mut dyn Read,
        remark: Remark<'_>,
        take: &mut dyn FnMut(Chunk) -> Result<(), Invalid>,
    ) -> Result<Pass, Invalid> {
        let mut chunker = Chunker::new(self.rules.clone());
        let pass = self.records(input, remark, &mut |row: Parsed<'_>| {
            chunker.push(row)?;
            chunker.is_full().then(|| chunker.take()).flatten().map_or(Ok(()), &mut *take)
        })?;
        chunker.take().map_or(Ok(()), take).map(|()| pass)
    }
}

/// Skips leading white space and comments. JSON that starts with a comment is then detected as JSON
/// and refused for the comment, instead of being read as CSV.
fn first_content(mut head: &[u8]) -> &[u8] {
    loop {
        head = head.trim_ascii_start();
        let end: &[u8] = match head {
            [b'/', b'*', ..] => b"*/",
            [b'#' | b'`', ..] | [b'/', b'/', ..] => b"\n",
            _ => return head,
        };
        head = memchr::memmem::find(head, end).map_or(&[], |at| &head[at + end.len()..]);
    }
}

fn starts_like_json(content: &[u8]) -> bool {
    match content {
        // A CSV title or header may also start with a bracket.
        [b'[', rest @ ..] => matches!(first_content(rest), [] | [b'{' | b'[' | b']', ..]),
        _ => content.starts_with(b"{"),
    }
}

fn not_text(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [b'P', b'A', b'R', b'1', 0x15, ..] => "Parquet, and not CSV or JSON",
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            "Arrow, and not CSV or JSON"
        }
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            "a workbook or an archive; save it as CSV in UTF-8"
        }
        _ if head.starts_with(GZIP_MAGIC) => "still compressed with gzip; unpack it first",
        [_, 0, ..] | [0, ..] => "not UTF-8, but perhaps UTF-16; save it as UTF-8",
        _ => return None,
    })
}
