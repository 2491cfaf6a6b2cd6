//! Parses one JSON object into its members, leaving their values as unparsed text.

use std::{borrow::Cow, fmt, sync::LazyLock};

use regex::{Captures, Regex};
use runnel_model::{Invalid, invalid, limits};
use runnel_records::pattern;
use serde::{
    Deserialize,
    de::{self, Deserializer, MapAccess, SeqAccess, Visitor},
};
use serde_json::{error::Category, value::RawValue};

use crate::frame::Position;

/// Matches a bare NaN or infinity as group 1. It also matches whole strings, so that words inside
/// them are skipped.
static NON_FINITE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#""(?:[^"\\]|\\.)*"|([-+]?(?i:nan|infinity|inf))\b"#));

/// An object's members in order, each with its value as written. Keeping the text loses no digits
/// of a long integer or a decimal, and a list keeps a repeated key that a map would hide.
pub(crate) struct Object<'a> {
    pub(crate) members: Vec<(Cow<'a, str>, &'a str)>,
}

impl<'a> Object<'a> {
    /// Parses a value from an object that has already been parsed. Returns `None` if the value is
    /// not an object, or has more members than a stream may have columns.
    pub(crate) fn nested(text: &'a str) -> Option<Self> {
        text.starts_with('{').then(|| serde_json::from_str(text).ok())?
    }

    /// Like [`Self::nested`], but with no limit on the members, for an object that has one for each
    /// row.
    pub(crate) fn of_any_size(text: &'a str) -> Option<Self> {
        serde_json::Deserializer::from_str(text).deserialize_map(Members { max: usize::MAX }).ok()
    }

    /// Parses the object in `bytes`, which start at `position` in the input. Calls `read` with the
    /// object and the text that it borrows from.
    pub(crate) fn parse<T>(
        bytes: &[u8],
        position: Position,
        read: impl FnOnce(Object<'_>, &str) -> Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        let text = str::from_utf8(bytes).map_err(|cause| {
            let Position { line, column } = position.after(&bytes[..cause.valid_up_to()]);
            invalid!("line {line}, column {column} is not UTF-8; save the file as UTF-8")
        })?;
        if let Ok(object) = serde_json::from_str(text) {
            return read(object, text);
        }
        // Python writes NaN and Infinity without quotes, which is not valid JSON. Quote them and
        // try again.
        let quote = |found: &Captures<'_>| match found.get(1) {
            Some(number) => format!("\"{}\"", number.as_str()),
            None => found[0].to_owned(),
        };
        let repaired = NON_FINITE.replace_all(text, quote);
        match serde_json::from_str(&repaired) {
            Ok(object) => read(object, &repaired),
            Err(cause) => Err(explain(&cause, &repaired, position)),
        }
    }
}

fn explain(cause: &serde_json::Error, text: &str, start: Position) -> Invalid {
    if cause.classify() == Category::Eof {
        return start.cut_short();
    }
    let lines_before = cause.line().saturating_sub(1);
    let columns_before = if lines_before == 0 { start.column - 1 } else { 0 };
    let position = Position {
        line: start.line + lines_before as u64,
        column: columns_before + cause.column() as u64,
    };
    let line = text.split('\n').nth(lines_before).unwrap_or_default();
    let byte = line.as_bytes().get(cause.column().saturating_sub(1)).copied().unwrap_or(0);
    let message = cause.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    position.unexpected(byte, &message[..message.floor_char_boundary(200)])
}

/// The content of a JSON string literal. Returns `None` if it holds half of a surrogate pair.
pub(crate) fn unquoted(string: &str) -> Option<Cow<'_, str>> {
    match string.contains('\\') {
        true => serde_json::from_str(string).ok().map(Cow::Owned),
        false => string.get(1..string.len() - 1).map(Cow::Borrowed),
    }
}

pub(crate) fn first_element(array: &str) -> Option<&str> {
    first_elements(array, 1).pop()
}

/// The first `count` elements of an array. No memory is used for the others.
pub(crate) fn first_elements(array: &str, count: usize) -> Vec<&str> {
    struct First(usize);

    impl<'de> Visitor<'de> for First {
        type Value = Vec<&'de str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
            let mut first = Vec::new();
            while let Some(element) = array.next_element::<&RawValue>()? {
                first.extend((first.len() < self.0).then(|| element.get()));
            }
            Ok(first)
        }
    }

    serde_json::Deserializer::from_str(array).deserialize_seq(First(count)).unwrap_or_default()
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members { max: limits::COLUMNS })
    }
}

struct Members {
    max: usize,
}

impl<'de> Visitor<'de> for Members {
    type Value = Object<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object for each row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((Key(key), value)) = map.next_entry::<_, &RawValue>()? {
            if members.len() == self.max {
                return Err(de::Error::custom(format_args!(
                    "over the limit of {} columns",
                    self.max
                )));
            }
            members.push((key, value.get()));
        }
        Ok(Object { members })
    }
}
