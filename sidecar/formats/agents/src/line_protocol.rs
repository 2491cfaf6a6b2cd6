//! InfluxDB's line protocol: `measurement,tag=a field=1.5,count=2i 1700000000000000000`.
//!
//! InfluxData's own crate refuses lines that end in CR LF, and lets one stray quote spoil all the lines after it.

use std::borrow::Cow;

use runnel_model::{Invalid, JsonRow, invalid, limits};

use crate::{
    points::{Points, nanos},
    table::Cell,
    values::Value,
};

/// How often the text may be read over, by broken lines whose strings run on into later ones.
const MAX_PASSES: usize = 4;

/// What the times of a request count.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Precision {
    /// Units of so many nanoseconds.
    Nanos(i64),
    /// Seconds, milliseconds, microseconds or nanoseconds, whichever gives a time before 2128.
    Auto,
}

impl std::str::FromStr for Precision {
    type Err = Invalid;

    /// Takes the names of all three versions of InfluxDB.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Self::Nanos(match text {
            "auto" => return Ok(Self::Auto),
            "n" | "ns" | "nanosecond" => 1,
            "u" | "us" | "µ" | "microsecond" => 1_000,
            "ms" | "millisecond" => 1_000_000,
            "s" | "second" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return Err(invalid!("the precision must be ns, us, ms, s, m, h or auto")),
        }))
    }
}

impl Precision {
    fn unit_nanos(self, time: i64) -> i64 {
        match (self, time.unsigned_abs() / 1_000_000_000) {
            (Self::Nanos(unit_nanos), _) => unit_nanos,
            (Self::Auto, ..5) => 1_000_000_000,
            (Self::Auto, ..5_000) => 1_000_000,
            (Self::Auto, ..5_000_000) => 1_000,
            (Self::Auto, _) => 1,
        }
    }
}

/// Reads a request's body. A line that cannot be read is kept as a broken row.
pub fn read(
    body: &[u8],
    precision: Precision,
    limit_bytes: usize,
) -> Result<Option<Points>, Invalid> {
    let text = str::from_utf8(body).map_or_else(|_| String::from_utf8_lossy(body), Cow::Borrowed);
    let is_mangled =
        |line: &str| matches!(text, Cow::Owned(_)) && line.contains(char::REPLACEMENT_CHARACTER);
    let mut rest = text.trim_start_matches('\u{feff}').trim_ascii_start();
    let mut points = Points::default();
    let mut cells = Vec::new();
    let mut wasted_bytes = 0;
    while !rest.is_empty() {
        let mut line = Cursor(rest);
        let read = match rest.starts_with('#') {
            true => {
                line.skip_line();
                Ok(())
            }
            false => line.point(precision, &mut cells).and_then(|(measurement, time_nanos)| {
                match is_mangled(&rest[..rest.len() - line.0.len()]) {
                    true => Err(invalid!("the line is not UTF-8")),
                    false => points.push(&measurement, time_nanos, &cells),
                }
            }),
        };
        if let Err(cause) = read {
            wasted_bytes += rest.len() - line.0.len();
            if wasted_bytes > MAX_PASSES * text.len() {
                return Err(invalid!("too many lines leave a quote open"));
            }
            line = Cursor(rest);
            points.push_broken(&cause, JsonRow::of_line(line.skip_line().as_bytes()));
        }
        if points.bytes() > limit_bytes {
            return Ok(None);
        }
        rest = line.0.trim_ascii_start();
    }
    Ok(Some(points))
}

/// The text that has not been read yet.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Reads a line into its measurement, its time and `cells`.
    fn point(
        &mut self,
        precision: Precision,
        cells: &mut Vec<Cell<'a>>,
    ) -> Result<(Cow<'a, str>, Option<i64>), Invalid> {
        cells.clear();
        let measurement = self.name(|byte| matches!(byte, b',' | b' '), &[',', ' ']);
        while self.take(b',') {
            let key = self.key(cells)?;
            let value = self.name(|byte| matches!(byte, b',' | b' '), &[',', ' ', '=']);
            if value.is_empty() {
                return Err(invalid!("the tag {key:?} has no value"));
            }
            cells.push(Cell { key, is_tag: true, value: Value::Text(value) });
        }
        self.skip_spaces();
        if self.is_at_line_end() {
            return Err(invalid!("the line has no fields"));
        }
        loop {
            let key = self.key(cells)?;
            let value = self.value().ok_or_else(|| {
                invalid!(r#"the field {key:?} is not a value like 1.5, 2i, true or "text""#)
            })?;
            cells.push(Cell { key, is_tag: false, value });
            if !self.take(b',') {
                break;
            }
        }
        self.skip_spaces();
        let time = match self.word() {
            "" => None,
            word => Some(
                word.parse::<i64>().map_err(|_| invalid!("the line's time is not an integer"))?,
            ),
        };
        self.skip_spaces();
        if !self.is_at_line_end() {
            return Err(invalid!("the line goes on after its time"));
        }
        Ok((
            measurement,
            time.map(|time| nanos(time.into(), precision.unit_nanos(time))).transpose()?,
        ))
    }

    /// Reads a key and its `=`. `cells` are those before it.
    fn key(&mut self, cells: &[Cell<'_>]) -> Result<Cow<'a, str>, Invalid> {
        let key = self.name(|byte| matches!(byte, b',' | b' ' | b'='), &[',', ' ', '=']);
        match self.take(b'=') {
            _ if cells.len() == limits::COLUMNS - 1 => {
                Err(invalid!("the line is over the limit of {} columns", limits::COLUMNS))
            }
            true if key.len() <= limits::NAME_BYTES => Ok(key),
            _ => Err(invalid!(
                "expected a key of at most {} bytes and =, at {:?}",
                limits::NAME_BYTES,
                &key[..key.floor_char_boundary(32)]
            )),
        }
    }

    /// Reads up to the end of the line, or a byte that `ends` the name. A backslash is itself, unless one of
    /// `escaped` follows it.
    #[inline]
    fn name(&mut self, ends: impl Fn(u8) -> bool, escaped: &[char]) -> Cow<'a, str> {
        let mut name = Cow::Borrowed(self.until(|byte| ends(byte) || byte == b'\\'));
        while self.take(b'\\') {
            let escape = self.0.chars().next().filter(|next| escaped.contains(next));
            self.0 = &self.0[usize::from(escape.is_some())..];
            name.to_mut().push(escape.unwrap_or('\\'));
            name.to_mut().push_str(self.until(|byte| ends(byte) || byte == b'\\'));
        }
        name
    }

    fn value(&mut self) -> Option<Value<'a>> {
        if self.take(b'"') {
            let string = self.string()?;
            return (self.0.starts_with([',', ' ']) || self.is_at_line_end())
                .then_some(Value::Text(string));
        }
        Some(match self.word() {
            word if let Some(digits) = word.strip_suffix('i') => {
                Value::Integer(digits.parse().ok()?)
            }
            word if let Some(digits) = word.strip_suffix('u') => {
                Value::unsigned(digits.parse().ok()?)
            }
            word if let Ok(number) = word.parse::<f64>() => {
                Value::Double(Some(number).filter(|number| number.is_finite())?)
            }
            "t" | "T" | "true" | "True" | "TRUE" => Value::Boolean(true),
            "f" | "F" | "false" | "False" | "FALSE" => Value::Boolean(false),
            _ => return None,
        })
    }

    /// Reads the rest of a string, which may span lines.
    fn string(&mut self) -> Option<Cow<'a, str>> {
        let mut string = Cow::Borrowed("");
        loop {
            let length = memchr::memchr2(b'"', b'\\', self.0.as_bytes()).unwrap_or(self.0.len());
            string += self.advance(length);
            if !self.take(b'\\') {
                return self.take(b'"').then_some(string);
            }
            string += if self.0.starts_with(['"', '\\']) { self.advance(1) } else { "\\" };
        }
    }

    #[inline]
    fn word(&mut self) -> &'a str {
        self.until(|byte| matches!(byte, b',' | b' '))
    }

    #[inline]
    fn until(&mut self, ends: impl Fn(u8) -> bool) -> &'a str {
        let length = self.0.bytes().position(|byte| ends(byte) || matches!(byte, b'\n' | b'\r'));
        self.advance(length.unwrap_or(self.0.len()))
    }

    fn skip_line(&mut self) -> &'a str {
        self.until(|_| false)
    }

    fn skip_spaces(&mut self) {
        while self.take(b' ') {}
    }

    fn is_at_line_end(&self) -> bool {
        matches!(self.0.as_bytes(), [] | [b'\n' | b'\r', ..])
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.0.as_bytes().first() == Some(&byte);
        self.advance(usize::from(is_next));
        is_next
    }

    #[inline]
    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use runnel_model::{Column, Schema};

    use super::*;

    fn points(text: &str) -> Points {
        read(text.as_bytes(), Precision::Auto, 1 << 20).unwrap().unwrap()
    }

    fn rows(text: &str) -> Vec<String> {
        points(text).into_lines(&Schema::default())
    }

    #[test]
    fn every_kind_of_value_and_escape_is_read() {
        let text = "\u{feff}# a comment\r\nair\\ flow,my\\=tag=a\\,b\\c x=1,y=-2i,z=3u,on=T,say=\"a \\\"b\\\"\nc\" 1700000000\r\n\r\nm x=.5e1";
        assert_eq!(
            rows(text),
            [
                r"air flow {event_time:2023-11-14T22:13:20Z,my=tag:a,b\\c,x:1.0,y:-2,z:3,on:true,say:a 'b'\nc}",
                "m {x:5.0}"
            ]
        );
    }

    #[test]
    fn a_broken_line_spoils_no_other() {
        for broken in [
            "m",
            "m,a= x=1",
            "m x=",
            "m x=NaN",
            "m x=1.5i",
            "m x=\"open",
            "m x=1 noon",
            "m x=1 1 2",
            "m x=1,X=2",
            ",a=b x=1",
            "_rejected x=1",
            "n x=1,x=2",
        ] {
            let points = points(&format!("m y=1\n{broken}\nm y=2,s=\"a\""));
            assert_eq!(points.broken.len(), 1, "{broken}");
            assert_eq!(
                points.into_lines(&Schema::default()),
                ["m {y:1.0}", "m {y:2.0,s:a}"],
                "{broken}"
            );
        }
    }

    #[test]
    fn a_tag_and_a_field_can_share_a_name() {
        assert_eq!(rows("m,pid=a pid=1i,time=2i"), ["m {pid:a,pid_field:1,time_:2}"]);
        let stream = Schema::new([Column::parse("pid", "int64", "").unwrap()]).unwrap();
        assert_eq!(points("m,pid=a pid=1i").into_lines(&stream), ["m {pid_tag:a,pid:1}"]);
    }

    #[test]
    fn integers_and_doubles_in_one_column_make_a_double() {
        let (_, table) = points("m x=1i\nm x=2.5").tables.pop().unwrap();
        let incoming =
            runnel_model::Incoming::new(&table.into_batch(&Schema::default()).unwrap()).unwrap();
        assert_eq!(incoming.new_columns(&Schema::default()).unwrap()[0].kind.to_string(), "double");
    }

    #[test]
    fn lines_that_each_bring_a_column_are_weighed_with_their_nulls() {
        let text: String = (0..1_000).map(|number| format!("m c{number}=1\n")).collect();
        assert!(read(text.as_bytes(), Precision::Auto, 1 << 20).unwrap().is_none());
    }

    proptest! {
        #[test]
        fn any_text_gives_rows_or_broken_lines(text in r#"([mxX,= \\"\n1i.é#]|m x=1){0,30}"#) {
            let points = points(&text);
            let count = points.broken.len() + points.into_lines(&Schema::default()).len();
            prop_assert!(count <= text.lines().count());
        }

        #[test]
        fn an_escaped_tag_and_string_read_back(tag in "[a ,=é\"]{1,6}", string in "[a ,=\\\\\"\n]{0,6}") {
            let escape = |text: &str, special: &str| text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect::<String>();
            let line = format!("m,t={} s=\"{}\"", escape(&tag, " ,="), escape(&string, "\\\""));
            let mut cells = Vec::new();
            Cursor(&line).point(Precision::Auto, &mut cells).unwrap();
            prop_assert_eq!(cells, [Cell::tag("t", &tag), Cell::field("s", Value::Text(string.into()))]);
        }
    }
}
