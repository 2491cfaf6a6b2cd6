//! Tells CSV from JSON, and hands the input to the parser for it.

use std::{io::Read, sync::Arc};

use runnel_model::{Invalid, invalid};

use super::{
    Chunk, Chunker, Emit, Pass, Record, Remark, Rules, csv, json, rules::InputKind, source::Source,
};

/// The caller unpacks gzip, since only it knows how far the text may expand.
pub const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    /// With this delimiter, or else whichever fits.
    Csv(Option<u8>),
    /// Objects one after another, or an array of them.
    Json,
}

/// Reads one input, as often as it is asked to.
pub struct Parser {
    rules: Arc<Rules>,
    format: Option<Format>,
    is_live: bool,
    /// Kept from one pass to the next.
    unflattened: json::Unflattened,
}

impl Parser {
    /// Without a `format`, the first bytes decide.
    pub fn new(rules: Arc<Rules>, format: Option<Format>) -> Self {
        Self { rules, format, is_live: false, unflattened: json::Unflattened::default() }
    }

    /// For a pipe, whose first rows must not wait for later ones.
    pub fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    /// Hands each record to `emit` as soon as it has arrived.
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
        while first_content(source.head()).is_empty() && source.look_further()? {}
        let is_json = starts_like_json(first_content(source.head()));
        match self.format.unwrap_or(if is_json { Format::Json } else { Format::Csv(None) }) {
            // A line of JSON can be a CSV file's preamble.
            Format::Csv(_) if is_json && self.rules.options.header_line.is_none() => {
                Err(invalid!("the input is JSON, but is said to be CSV"))
            }
            Format::Csv(delimiter) => {
                self.rules.check_options_for(InputKind::Csv)?;
                csv::parse(source, delimiter, &self.rules, remark, emit).map(|()| Pass::Final)
            }
            Format::Json => {
                self.rules.check_options_for(InputKind::Json)?;
                json::parse(source, &self.rules, &mut self.unflattened, remark, emit)
            }
        }
    }

    /// Hands the records to `take` in full chunks.
    pub fn chunks(
        &mut self,
        input: &mut dyn Read,
        remark: Remark<'_>,
        take: &mut dyn FnMut(Chunk) -> Result<(), Invalid>,
    ) -> Result<Pass, Invalid> {
        let mut chunker = Chunker::new(self.rules.clone());
        let pass = self.records(input, remark, &mut |record: Record<'_>| {
            chunker.push(record)?;
            chunker.is_full().then(|| chunker.take()).flatten().map_or(Ok(()), &mut *take)
        })?;
        chunker.take().map_or(Ok(()), take).map(|()| pass)
    }
}

/// What follows any comments. JSON under a comment is then refused for that, and not read as CSV.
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
        // A title or a header may start with a bracket too.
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
