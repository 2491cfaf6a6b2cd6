//! Reads an object that is too large for a row. It is accepted only if it wraps an array of
//! records.
//!
//! Every row needs the wrapper's other values, and those may come after the array. So the array is
//! spooled to a temporary file, and the wrapper is parsed with only the array's first record in it.

use std::io::{BufRead, BufReader, BufWriter, Seek, Write};

use runnel_model::{Invalid, invalid, limits};
use runnel_records::RECORD_BYTES;
use tempfile::SpooledTempFile;

use crate::frame::{Framer, Position};

/// An array of objects is spooled once it is larger than this. A smaller one stays in the wrapper.
const SMALL_ARRAY_BYTES: usize = 1 << 20;

pub(crate) struct Spooled {
    /// The object, with its large array reduced to the first element.
    pub(crate) wrapper: Vec<u8>,
    /// Where that array starts in `wrapper`.
    pub(crate) array_start: usize,
    pub(crate) array: Framer<BufReader<SpooledTempFile>>,
}

impl Spooled {
    /// Returns `None` if the object holds no array of objects, and so is just a row that is too
    /// large. Some of it may then be left unread.
    pub(crate) fn read(framer: &mut Framer<impl BufRead>) -> Result<Option<Self>, Invalid> {
        let mut copier =
            Copier { start: framer.position, wrapper: Vec::new(), large: None, has_records: false };
        let copied = copier.object(framer, 0);
        if !copier.has_records && (copied.is_ok() || copier.wrapper.len() > RECORD_BYTES) {
            return Ok(None);
        }
        copied?;
        let Large { start, position, file } = copier.large.ok_or(copier.start.too_large())?;
        let mut file = file.into_inner().map_err(unwritable)?;
        file.rewind().map_err(unwritable)?;
        let array = Framer { input: BufReader::new(file), position };
        Ok(Some(Self { wrapper: copier.wrapper, array_start: start, array }))
    }
}

struct Copier {
    start: Position,
    wrapper: Vec<u8>,
    large: Option<Large>,
    /// Whether some array has had an object in it.
    has_records: bool,
}

struct Large {
    start: usize,
    position: Position,
    file: BufWriter<SpooledTempFile>,
}

impl Copier {
    fn object(&mut self, framer: &mut Framer<impl BufRead>, depth: usize) -> Result<(), Invalid> {
        self.wrapper.push(framer.expect(b"{", "expected an object")?);
        loop {
            if framer.peek()? != Some(b'}') {
                self.value(framer)?;
                self.wrapper.push(framer.expect(b":", "expected `:`")?);
                match framer.peek()? {
                    Some(b'{') if depth < limits::FLATTENED_DEPTH => {
                        self.object(framer, depth + 1)?
                    }
                    Some(b'[') if self.large.is_none() => self.array(framer)?,
                    _ => self.value(framer)?,
                }
            }
            if *self.wrapper.push_mut(framer.expect(b",}", "expected `,` or `}`")?) == b'}' {
                return Ok(());
            }
        }
    }

    fn array(&mut self, framer: &mut Framer<impl BufRead>) -> Result<(), Invalid> {
        let start = self.wrapper.len();
        let position = framer.position;
        let mut first_end = None;
        let mut line = position.line;
        let mut file = None;
        self.wrapper.push(b'[');
        framer.array(|framer| {
            if first_end.is_some() {
                self.wrapper.push(b',');
            }
            // Keep the line breaks, so that errors still report the right line.
            self.wrapper.extend((line..framer.position.line).take(RECORD_BYTES).map(|_| b'\n'));
            let is_object = framer.peek()? == Some(b'{');
            self.has_records |= is_object;
            self.value(framer)?;
            line = framer.position.line;
            let first_end = *first_end.get_or_insert(self.wrapper.len());
            let unwritten = if file.is_some() { first_end } else { start };
            if file.is_some() || is_object && self.wrapper.len() - start > SMALL_ARRAY_BYTES {
                // The spool stays in memory up to the size of a request, so a node never writes it
                // to disk.
                let spool = || BufWriter::new(tempfile::spooled_tempfile(limits::REQUEST_BYTES));
                file.get_or_insert_with(spool)
                    .write_all(&self.wrapper[unwritten..])
                    .map_err(unwritable)?;
                self.wrapper.truncate(first_end);
            }
            Ok(())
        })?;
        self.wrapper.push(b']');
        if let Some(mut file) = file {
            file.write_all(b"]").map_err(unwritable)?;
            self.large = Some(Large { start, position, file });
        }
        Ok(())
    }

    fn value(&mut self, framer: &mut Framer<impl BufRead>) -> Result<(), Invalid> {
        let is_whole = framer.value(&mut self.wrapper, RECORD_BYTES)?;
        is_whole.then_some(()).ok_or_else(|| self.start.too_large())
    }
}

fn unwritable(cause: impl std::fmt::Display) -> Invalid {
    invalid!("cannot copy the records to a temporary file (see TMPDIR): {cause}")
}
