//! The input's bytes, on their way to a parser.

use std::{
    cell::Cell,
    io::{self, BufRead, BufReader, Chain, Cursor, Read},
    rc::Rc,
};

use runnel_model::limits;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const SAMPLE_BYTES: usize = 64 << 10;
/// Room for the largest row in Base64, or with some of it escaped.
const RECORD_BYTES: usize = 2 * limits::ROW_BYTES;

/// Has no byte-order mark, and ends its lines with a line feed.
pub(super) struct Source<'a> {
    bytes: Chain<Cursor<Vec<u8>>, BufReader<&'a mut dyn Read>>,
    ends_lines_with_return: bool,
    pub(super) place: Rc<Place>,
}

/// How far a source has been read.
#[derive(Default)]
pub(super) struct Place {
    line_feeds: Cell<u64>,
    record_bytes: Cell<usize>,
    /// The line feeds before the record.
    record_start: Cell<u64>,
}

impl Place {
    pub(super) fn line(&self) -> u64 {
        self.line_feeds.get() + 1
    }

    pub(super) fn record_line(&self) -> u64 {
        self.record_start.get() + 1
    }

    /// A parser holds a record whole, so the source fails if this is not called for too long.
    pub(super) fn end_record(&self, line: u64) {
        self.record_bytes.set(0);
        self.record_start.set(line);
    }
}

impl<'a> Source<'a> {
    pub(super) fn open(input: &'a mut dyn Read) -> io::Result<Self> {
        let (mut rest, mut sample) = (BufReader::with_capacity(SAMPLE_BYTES, input), Vec::new());
        let (mut start, mut filled_lines) = (rest.by_ref().take(SAMPLE_BYTES as u64), 0);
        // The first may be a title, unless it is JSON, whose first row must not wait for the second.
        while filled_lines < 2
            && let length @ 1.. = start.read_until(b'\n', &mut sample)?
        {
            let line = &sample[sample.len() - length..];
            filled_lines += match line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii() {
                [] => 0,
                [b'{' | b'[', ..] => 2,
                _ => 1,
            };
        }
        sample.extend(rest.buffer());
        rest.consume(rest.buffer().len());
        let mut sample = sample.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&sample).to_vec();
        let count = |wanted: u8| sample.iter().filter(|byte| **byte == wanted).count();
        let ends_lines_with_return =
            count(b'\r') > 0 && (count(b'\n') == 0 || count(b'\r') > 2 * count(b'\n') + 1);
        if ends_lines_with_return {
            feed_lines(&mut sample);
        }
        Ok(Self {
            bytes: Cursor::new(sample).chain(rest),
            ends_lines_with_return,
            place: Rc::default(),
        })
    }

    /// The first lines, and whatever more had already arrived.
    pub(super) fn sample(&self) -> &[u8] {
        self.bytes.get_ref().0.get_ref()
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Place { line_feeds, record_bytes, .. } = &*self.place;
        if record_bytes.get() > RECORD_BYTES {
            return Err(io::Error::other(
                "it is over the limit of 4 MiB a row, or has a quote that is never closed",
            ));
        }
        let count = self.bytes.read(buffer)?;
        let read = &mut buffer[..count];
        if self.ends_lines_with_return {
            feed_lines(read);
        }
        line_feeds.update(|before| before + memchr::memchr_iter(b'\n', read).count() as u64);
        record_bytes.update(|before| before + count);
        Ok(count)
    }
}

fn feed_lines(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}
