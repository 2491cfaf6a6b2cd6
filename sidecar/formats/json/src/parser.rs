//! Walks the input, and emits each record that it finds.

use std::{
    io::{BufRead, Read},
    sync::Arc,
};

use itertools::Itertools;
use runnel_model::{Invalid, JsonRow, bad_rows::BadRow, invalid, limits};
use runnel_records::{Emit, Heading, Parsed, Pass, RECORD_BYTES, Record, Remark, Rules, Source};

use crate::{
    columnar::Columnar,
    flatten::{Flattener, Row, Unflattened},
    frame::{Extent, Framer, OneValue, Position, Scan},
    lines,
    object::Object,
    scope::Scope,
    spool::Spooled,
    wrapper,
};

const EXPECTED_OBJECT: &str = "expected an object for each row";

/// Parses `source` as JSON, and passes each record to `emit`. Keep `unflattened` between passes
/// over the same input.
pub fn parse(
    source: Source<'_>,
    rules: &Rules,
    unflattened: &mut Unflattened,
    remark: Remark<'_>,
    emit: Emit<'_>,
) -> Result<Pass, Invalid> {
    unflattened.has_changed_late = false;
    let flattener = Flattener::new(rules, unflattened);
    let mut reader = Reader { rules, flattener, remark, has_remarked: false, distinct: None, emit };
    let sets_lines_aside = rules.sets_aside() && lines::has_objects(source.head());
    let mut framer = Framer { input: source, position: Position::START };
    let mut scope = Scope::outermost(rules.settings.records.as_deref());
    if framer.peek()? == Some(b'[') {
        reader.array(&mut framer, &mut scope, 0)?;
        if let Some(byte) = framer.peek()? {
            return Err(framer.position.unexpected(byte, "trailing characters"));
        }
    }
    let mut text = Vec::new();
    while framer.peek()?.is_some() {
        match sets_lines_aside {
            true => reader.next_line(&mut framer, &mut text, &mut scope)?,
            false => reader.next_object(&mut framer, &mut text, &mut scope)?,
        }
    }
    Ok(if reader.flattener.unflattened.has_changed_late { Pass::Revised } else { Pass::Final })
}

struct Reader<'a> {
    rules: &'a Rules,
    flattener: Flattener<'a>,
    remark: Remark<'a>,
    has_remarked: bool,
    /// The last headings that were found to repeat no name.
    distinct: Option<Arc<[Heading]>>,
    emit: Emit<'a>,
}

impl Reader<'_> {
    /// Reads an array of records, which may be grouped in nested arrays. `levels` is the nesting so
    /// far.
    fn array(
        &mut self,
        framer: &mut Framer<impl BufRead>,
        scope: &mut Scope<'_>,
        levels: usize,
    ) -> Result<(), Invalid> {
        let mut text = Vec::new();
        framer.array(|framer| match framer.peek()? {
            Some(b'[') if levels < limits::FLATTENED_DEPTH => self.array(framer, scope, levels + 1),
            _ if self.rules.sets_aside() => self.next_element(framer, &mut text, scope),
            _ => self.next_object(framer, &mut text, scope),
        })
    }

    /// Reads the next object. `text` is a buffer that is reused between calls.
    fn next_object(
        &mut self,
        framer: &mut Framer<impl BufRead>,
        text: &mut Vec<u8>,
        scope: &mut Scope<'_>,
    ) -> Result<(), Invalid> {
        let next = framer.peek()?;
        let start = framer.position;
        match next {
            Some(b'{') => {}
            Some(byte) => return Err(start.unexpected(byte, EXPECTED_OBJECT)),
            None => return Err(start.cut_short()),
        }
        text.clear();
        if framer.value(text, RECORD_BYTES)? {
            return Object::parse(text, start, |object, text| {
                self.object(&object, text, start, scope)
            });
        }
        self.large_object(framer, text, start, scope)
    }

    /// Like [`Self::next_object`], but sets aside an element of an array that is not a valid object.
    /// An array whose own brackets or commas are wrong is still refused.
    fn next_element(
        &mut self,
        framer: &mut Framer<impl BufRead>,
        text: &mut Vec<u8>,
        scope: &mut Scope<'_>,
    ) -> Result<(), Invalid> {
        let start = framer.position;
        text.clear();
        let is_whole = framer.value(text, RECORD_BYTES)?;
        let cause = match text.first() {
            Some(b'{') if !is_whole => return self.large_object(framer, text, start, scope),
            Some(b'{') => match self.parsed_object(text, start, scope)? {
                Some(cause) => cause,
                None => return Ok(()),
            },
            Some(byte) => start.unexpected(*byte, EXPECTED_OBJECT),
            None => return Err(start.bad_json(EXPECTED_OBJECT)),
        };
        (self.emit)(lines::broken(cause, text)?)
    }

    /// Like [`Self::next_object`], but sets aside a line that is not a valid object.
    fn next_line(
        &mut self,
        framer: &mut Framer<Source<'_>>,
        text: &mut Vec<u8>,
        scope: &mut Scope<'_>,
    ) -> Result<(), Invalid> {
        let next = framer.peek()?;
        let start = framer.position;
        text.clear();
        if let Some(byte) = next.filter(|byte| *byte != b'{') {
            framer.line(text, RECORD_BYTES)?;
            return (self.emit)(lines::broken(start.unexpected(byte, EXPECTED_OBJECT), text)?);
        }
        let cause = match framer.scan(Scan::up_to_next_row(), text, RECORD_BYTES)? {
            Extent::TooLarge => return self.large_object(framer, text, start, scope),
            Extent::CutShort => start.cut_short(),
            Extent::Whole => match self.parsed_object(text, start, scope)? {
                Some(cause) => cause,
                None => return Ok(()),
            },
        };
        (self.emit)(lines::recover(framer, text, start, cause)?)
    }

    /// Reads the object in `text`. If that is not valid JSON, it returns why.
    fn parsed_object(
        &mut self,
        text: &[u8],
        start: Position,
        scope: &mut Scope<'_>,
    ) -> Result<Option<Invalid>, Invalid> {
        let read = |object: Object<'_>, text: &str| Ok(self.object(&object, text, start, scope));
        match Object::parse(text, start, read) {
            Ok(outcome) => outcome.map(|()| None),
            Err(cause) => Ok(Some(cause)),
        }
    }

    /// Reads an object that is too large for a row, of which `text` is the start.
    fn large_object(
        &mut self,
        framer: &mut Framer<impl BufRead>,
        text: &[u8],
        start: Position,
        scope: &mut Scope<'_>,
    ) -> Result<(), Invalid> {
        let input = OneValue::new(text.chain(&mut framer.input));
        let mut again = Framer { input, position: start };
        match Spooled::read(&mut again)? {
            Some(spooled) => self.spooled(spooled, start, scope)?,
            None if self.rules.sets_aside() => {
                again.drain()?;
                (self.emit)(Parsed::broken(&start.too_large(), text))?;
            }
            None => return Err(start.too_large()),
        }
        framer.position = again.position;
        Ok(())
    }

    fn object(
        &mut self,
        object: &Object<'_>,
        text: &str,
        start: Position,
        scope: &mut Scope<'_>,
    ) -> Result<(), Invalid> {
        if scope.records_path.is_none_or(|_| self.rules.options.settings.records.is_none())
            && let Some(table) = wrapper::columnar(object, self.rules)
        {
            return self.table(&table, start.line, scope);
        }
        let Some((records, mut inner)) = self.records_in(object, start, scope)? else {
            return self.record(object, start.line, scope);
        };
        let position = start.after(&text.as_bytes()[..offset_in(text, records)]);
        let Some(columns) = Object::nested(records) else {
            return self.array(&mut Framer { input: records.as_bytes(), position }, &mut inner, 0);
        };
        let table = wrapper::columnar(&columns, self.rules);
        let table = table
            .ok_or_else(|| invalid!("line {}: the records are not in an array", position.line))?;
        self.table(&table, position.line, &mut inner)
    }

    fn table(
        &mut self,
        table: &Columnar<'_>,
        line: u64,
        scope: &mut Scope<'_>,
    ) -> Result<(), Invalid> {
        self.flattener.flatten(&table.others, None, line)?;
        let mut inner = scope.inner(self.flattener.row.clone(), None, self.rules)?;
        table.rows().try_for_each(|row| self.record(&row, line, &mut inner))
    }

    fn record(
        &mut self,
        object: &Object<'_>,
        line: u64,
        scope: &mut Scope<'_>,
    ) -> Result<(), Invalid> {
        match self.flatten(object, line, scope) {
            Ok(headings) => {
                let Row { text, spans, .. } = &self.flattener.row;
                (self.emit)(Parsed::Record(Record { line, headings: &headings, text, spans }))
            }
            Err(cause) if self.rules.sets_aside() => {
                let mut row = JsonRow::default();
                object.members.iter().for_each(|(key, value)| row.push_json(key, value));
                (self.emit)(Parsed::Broken(BadRow::new(&cause.0, &row.finish())))
            }
            Err(cause) => Err(cause),
        }
    }

    /// Flattens a record into the flattener's row, and returns its headings.
    fn flatten(
        &mut self,
        object: &Object<'_>,
        line: u64,
        scope: &mut Scope<'_>,
    ) -> Result<Arc<[Heading]>, Invalid> {
        self.flattener.flatten(object, None, line)?;
        let headings = scope.complete(&mut self.flattener.row)?;
        // The chunker would refuse a repeated name, which in JSON is the fault of one row alone.
        let is_checked = self.distinct.as_ref().is_some_and(|last| Arc::ptr_eq(last, &headings));
        if self.rules.sets_aside() && !is_checked {
            let drops = &self.rules.settings.drop;
            let kept =
                headings.iter().filter(|heading| !drops.iter().any(|name| heading.is_within(name)));
            if let Some(name) = kept.map(|heading| &heading.name).duplicates().next() {
                return Err(invalid!("line {line}: column {name:?} appears twice"));
            }
            self.distinct = Some(headings.clone());
        }
        Ok(headings)
    }

    fn spooled(
        &mut self,
        spooled: Spooled,
        start: Position,
        scope: &mut Scope<'_>,
    ) -> Result<(), Invalid> {
        let Spooled { wrapper, array_start, mut array } = spooled;
        Object::parse(&wrapper, start, |object, text| {
            match self.records_in(&object, start, scope)? {
                // Check that the records are the array that was spooled. Its offset may have moved
                // a little, because parsing puts quotes around a bare NaN.
                Some((found, mut inner))
                    if (array_start..=array_start + text.len() - wrapper.len())
                        .contains(&offset_in(text, found)) =>
                {
                    self.array(&mut array, &mut inner, 0)
                }
                _ => Err(start.too_large()),
            }
        })
    }

    /// Returns the records that `object` wraps, and the scope for them. Returns `None` if the
    /// object is a record itself.
    fn records_in<'t, 'p>(
        &mut self,
        object: &Object<'t>,
        start: Position,
        scope: &mut Scope<'p>,
    ) -> Result<Option<(&'t str, Scope<'p>)>, Invalid> {
        let line = start.line;
        let (array, records_path) = match scope.records_path {
            _ if scope.depth == limits::FLATTENED_DEPTH => return Ok(None),
            Some("") => return Ok(None),
            Some(path) if let Some((array, rest)) = wrapper::at_path(object, path) => {
                (array, Some(rest))
            }
            Some(path) if self.rules.options.settings.records.is_some() => {
                return Err(invalid!("--records: the object on line {line} has no array {path:?}"));
            }
            _ => match wrapper::find(object, self.rules)
                .map_err(|cause| invalid!("line {line}: {cause}"))?
            {
                None => return Ok(None),
                Some(found) => {
                    if !std::mem::replace(&mut self.has_remarked, true) {
                        (self.remark)(format!("the rows are taken from {:?}", found.path));
                    }
                    (found.records, None)
                }
            },
        };
        self.flattener.flatten(object, Some(array), line)?;
        Ok(Some((array, scope.inner(self.flattener.row.clone(), records_path, self.rules)?)))
    }
}

/// The offset of `part` in `text`, of which it must be a slice.
fn offset_in(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}
