//! JSON objects: one after another, as in JSON Lines, or in an array.

use std::{fmt, rc::Rc, sync::Arc};

use runnel_model::{Invalid, Name, invalid, limits};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{error::Category, value::RawValue};

use super::{Cell, Record, Source, source::Place};

pub(super) fn parse(
    source: Source<'_>,
    emit: impl FnMut(Record<'_>) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let place = source.place.clone();
    let mut objects = Objects { emit, place, keys: Vec::new(), names: Arc::default(), fault: None };
    let is_array = source.sample().trim_ascii_start().starts_with(b"[");
    let mut reader = serde_json::Deserializer::from_reader(source);
    let read = match is_array {
        true => reader.deserialize_seq(&mut objects).and_then(|()| reader.end()),
        false => reader.into_iter().try_for_each(|object| objects.take(object?)),
    };
    read.map_err(|cause| objects.fault.take().unwrap_or_else(|| explain(&cause, &objects.place)))
}

fn explain(cause: &serde_json::Error, place: &Place) -> Invalid {
    let (line, column, text) = (cause.line(), cause.column(), cause.to_string());
    let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
    match cause.classify() {
        Category::Io => invalid!("cannot read line {}: {text}", place.line()),
        Category::Eof => {
            invalid!("line {}: the input ends in the middle of the JSON", place.record_line())
        }
        _ if text.contains("unicode code point") => {
            invalid!("line {line}, column {column} is not UTF-8; save the file as UTF-8")
        }
        _ => invalid!(
            "line {line}, column {column}: bad JSON: {}",
            &text[..text.floor_char_boundary(200)]
        ),
    }
}

/// Values stay as they were written, so that a long integer or a decimal loses no digit. A map
/// would hide a key that appears twice.
#[derive(Default)]
struct Object {
    keys: Vec<String>,
    values: Vec<Box<RawValue>>,
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object for each row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry()? {
            if self.keys.len() == limits::COLUMNS {
                return Err(de::Error::custom(format_args!(
                    "over the limit of {} columns",
                    limits::COLUMNS
                )));
            }
            self.keys.push(key);
            self.values.push(value);
        }
        Ok(self)
    }
}

struct Objects<F> {
    emit: F,
    place: Rc<Place>,
    /// Of the last object, as written and as names.
    keys: Vec<String>,
    names: Arc<[Name]>,
    /// Why the parser was stopped.
    fault: Option<Invalid>,
}

impl<F: FnMut(Record<'_>) -> Result<(), Invalid>> Objects<F> {
    fn take<E: de::Error>(&mut self, object: Object) -> Result<(), E> {
        self.emit(object).map_err(|fault| E::custom(self.fault.insert(fault)))
    }

    /// The parser reads byte by byte, so the source stands at the object's last line.
    fn emit(&mut self, Object { keys, values }: Object) -> Result<(), Invalid> {
        let line = self.place.line();
        self.place.end_record(line);
        if keys != self.keys {
            let names = keys.iter().map(|key| key.trim().parse()).collect::<Result<_, _>>();
            (self.names, self.keys) =
                (names.map_err(|cause| invalid!("line {line}: {cause}"))?, keys);
        }
        let cells = values.iter().zip(&*self.names).map(|(value, name)| match value.get() {
            "null" => Ok(Cell::Empty),
            text if text.starts_with('"') => serde_json::from_str(text)
                .map(|text: String| Cell::Quoted(text.into()))
                .map_err(|_| {
                    invalid!("line {line}, column {name:?}: the text has half of a surrogate pair")
                }),
            text => Ok(Cell::Plain(text.into())),
        });
        (self.emit)(Record {
            line,
            names: &self.names,
            cells: &cells.collect::<Result<Vec<_>, _>>()?,
        })
    }
}

impl<'de, F: FnMut(Record<'_>) -> Result<(), Invalid>> Visitor<'de> for &mut Objects<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(object) = array.next_element()? {
            self.take(object)?;
        }
        Ok(())
    }
}
