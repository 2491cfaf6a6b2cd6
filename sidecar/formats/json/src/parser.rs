//! Walks the input, and emits each record that it finds.

use std::io::{BufRead, Read};

use runnel_model::{Invalid, invalid, limits};
use runnel_records::{Emit, Pass, RECORD_BYTES, Record, Remark, Rules, Source};

use crate::{
    columnar::Columnar,
    flatten::{Flattener, Row, Unflattened},
    frame::{Framer, Position},
    object::Object,
    scope::Scope,
    spool::Spooled,
    wrapper,
};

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
    let mut reader = Reader { rules, flattener, remark, has_remarked: false, emit };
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
        reader.next_object(&mut framer, &mut text, &mut scope)?;
    }
    Ok(if reader.flattener.unflattened.has_changed_late { Pass::Revised } else { Pass::Final })
}

struct Reader<'a> {
    rules: &'a Rules,
    flattener: Flattener<'a>,
    remark: Remark<'a>,
    has_remarked: bool,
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
            Some(byte) => return Err(start.unexpected(byte, "expected an object for each row")),
            None => return Err(start.cut_short()),
        }
        text.clear();
        if framer.value(text, RECORD_BYTES)? {
            return Object::parse(text, start, |object, text| {
                self.object(&object, text, start, scope)
            });
        }
        let mut again = Framer { input: text.as_slice().chain(&mut framer.input), position: start };
        let spooled = Spooled::read(&mut again)?;
        framer.position = again.position;
        self.spooled(spooled, start, scope)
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
        self.flattener.flatten(object, None, line)?;
        let headings = &scope.complete(&mut self.flattener.row)?;
        let Row { text, spans, .. } = &self.flattener.row;
        (self.emit)(Record { line, headings, text, spans })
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
