//! Reads the cells of one column of text, all in the same way.

use std::{borrow::Cow, sync::Arc};

use arrow::{
    array::{
        ArrayRef, AsArray, BinaryArray, Float64Builder, StringArray, StringBuilder,
        TimestampNanosecondArray,
    },
    datatypes::{DataType, Field, TimestampNanosecondType},
};
use jiff::tz::TimeZone;
use runnel_model::{
    Category, Column, ColumnType, DecimalMark, Invalid, Name, invalid,
    text::{self, Fault},
    time,
};

use super::{
    Mark, ShownMarks, ValueEvidence,
    evidence::OPEN_COMMA,
    number::{self, Readings},
};
use crate::read::{
    Refusal, Rules,
    chunk::{Cell, Heading, Places, Quoting, Texts},
    excerpt,
    time::{TimeEvidence, TimeReader},
};

#[derive(Clone)]
pub(in crate::read) struct ValueReader {
    pub(in crate::read) column: Column,
    /// Whether its type comes from its values, and not from the stream.
    pub(in crate::read) is_new: bool,
    pub(in crate::read) mark: Mark,
    has_bare_nulls: bool,
    /// Whether the input is Runnel's own output.
    is_exact: bool,
    /// For a column of timestamps.
    pub(in crate::read) times: Option<TimeReader>,
}

/// What is known of a column of text, and of the input around it.
pub(in crate::read) struct Findings<'a> {
    pub(in crate::read) values: &'a ValueEvidence,
    pub(in crate::read) times: &'a TimeEvidence,
    pub(in crate::read) shown_marks: ShownMarks,
    pub(in crate::read) is_tag: bool,
    pub(in crate::read) is_exact: bool,
}

impl ValueReader {
    /// None for a new column with no value yet. It has no type, and reads null wherever it is missing.
    pub(in crate::read) fn new(
        name: &Name,
        findings: &Findings<'_>,
        rules: &Rules,
    ) -> Result<Option<Self>, Refusal> {
        let Findings { values, times, shown_marks, is_tag, is_exact } = *findings;
        let column = match rules.held(name) {
            Some(column) => column.clone(),
            None if is_tag => Column::new(name.clone(), ColumnType::String, Category::Tag)?,
            None if values.is_empty() => return Ok(None),
            None => Column::new(name.clone(), values.kind(name)?, Category::Field)?,
        };
        let mark = match rules.settings.decimal {
            _ if is_exact || !column.kind.is_number() => Mark::Given(DecimalMark::Point),
            Some(given) => Mark::Given(given),
            None => values.mark(name, shown_marks)?,
        };
        let zone = rules.zone.clone().unwrap_or(TimeZone::UTC);
        let has_times = column.kind == ColumnType::Timestamp;
        Ok(Some(Self {
            times: has_times
                .then(|| TimeReader::new(&Heading::new(name.clone()), times, None, zone, rules))
                .transpose()?,
            is_new: rules.held(name).is_none(),
            column,
            mark,
            has_bare_nulls: values.quotes_text(),
            is_exact,
        }))
    }

    pub(in crate::read) fn read(
        &mut self,
        texts: &Texts,
        places: &Places,
        rules: &Rules,
    ) -> Result<(Field, ArrayRef), Invalid> {
        let is_in_doubt = self.is_new && rules.target.may_be_outdated;
        let read = self.values(texts, places, rules).and_then(|values| match is_in_doubt {
            true => self.as_text(texts, &values, rules),
            false => Ok((self.column.arrow(), values)),
        });
        read.map_err(|(row, cause)| places.of(row).fault(&self.column.name, cause))
    }

    fn values<'a>(
        &mut self,
        texts: &'a Texts,
        places: &Places,
        rules: &Rules,
    ) -> Result<ArrayRef, Fault> {
        let (kind, precision) = (self.column.kind, rules.target.precision);
        if let Some(reader) = &mut self.times {
            let read = |(row, cell): (usize, Cell<'_>)| {
                let time = crate::read::time::value(cell.text, rules)
                    .map(|text| reader.read(text, places.of(row)));
                time.transpose().map_err(|cause| (row, cause))
            };
            let times: TimestampNanosecondArray =
                texts.cells().enumerate().map(read).collect::<Result<_, _>>()?;
            return Ok(Arc::new(times.with_data_type(kind.arrow())));
        }
        match kind {
            ColumnType::String => {
                let bytes = texts.spans.iter().map(|span| span.range().len()).sum();
                let mut strings = StringBuilder::with_capacity(texts.spans.len(), bytes);
                strings.extend(texts.cells().map(|cell| self.string(cell, rules)));
                Ok(Arc::new(strings.finish()))
            }
            ColumnType::Double => self.doubles(texts, rules),
            ColumnType::Blob => {
                // Marked as text, even `null` is Base64.
                let base64 = |cell: Cell<'a>| match cell.quoting {
                    Quoting::Text if self.is_exact => Some(cell.text),
                    _ => rules.value(cell.text),
                };
                let blob = |(row, cell)| {
                    base64(cell).map(text::blob).transpose().map_err(|cause| (row, cause))
                };
                Ok(Arc::new(
                    texts.cells().enumerate().map(blob).collect::<Result<BinaryArray, _>>()?,
                ))
            }
            _ if kind.is_number() => text::parse(
                self.numbers(texts, rules)?.iter().map(Option::as_deref),
                kind,
                precision,
            ),
            _ => text::parse(texts.cells().map(|cell| rules.value(cell.text)), kind, precision),
        }
    }

    fn string<'a>(&self, Cell { text, quoting }: Cell<'a>, rules: &Rules) -> Option<&'a str> {
        let is_null = match quoting {
            Quoting::Null => true,
            // A file that quotes every cell has no other way to write null.
            Quoting::Quoted => text.is_empty() && !self.is_exact,
            Quoting::Bare => self.has_bare_nulls && text::value(Some(text)).is_none(),
            Quoting::Text | Quoting::Literal => false,
        };
        (!is_null && !rules.is_null_word(text)).then_some(text)
    }

    /// Most cells of most files come this way, so the usual spelling is tried first.
    fn doubles(&mut self, texts: &Texts, rules: &Rules) -> Result<ArrayRef, Fault> {
        let mut doubles = Float64Builder::with_capacity(texts.spans.len());
        for (row, cell) in texts.cells().enumerate() {
            let is_usual = (self.mark.get() == Some(DecimalMark::Point)
                || cell.text.bytes().all(|byte| byte != b'.'))
                && cell.text.len() <= 15
                && !(self.is_new && number::is_code(cell.text))
                && !rules.is_null_word(cell.text);
            match is_usual
                .then(|| cell.text.parse().ok())
                .flatten()
                .filter(|usual: &f64| usual.is_finite())
            {
                Some(usual) => doubles.append_value(usual),
                None => {
                    let double = self
                        .number(cell, rules)
                        .and_then(|text| text.as_deref().map(text::double).transpose());
                    doubles.append_option(double.map_err(|cause| (row, cause))?);
                }
            }
        }
        Ok(Arc::new(doubles.finish()))
    }

    fn numbers<'a>(
        &mut self,
        texts: &'a Texts,
        rules: &Rules,
    ) -> Result<Vec<Option<Cow<'a, str>>>, Fault> {
        texts
            .cells()
            .enumerate()
            .map(|(row, cell)| self.number(cell, rules).map_err(|cause| (row, cause)))
            .collect()
    }

    /// The cell's number, spelt as Rust would.
    fn number<'a>(
        &mut self,
        cell: Cell<'a>,
        rules: &Rules,
    ) -> Result<Option<Cow<'a, str>>, Invalid> {
        let Some(text) = rules.value(cell.text) else { return Ok(None) };
        let shown = excerpt(text);
        if cell.quoting == Quoting::Literal {
            return Ok(Some(text.into()));
        }
        if self.is_new && number::is_code(text) && number::is_number(text) {
            return Err(invalid!(
                "{shown:?} has a leading zero or an E, which a number would lose, but the values before it have made this a column of numbers; declare it as string in a new stream"
            ));
        }
        if let Some(number) = self.mark.get().and_then(|mark| number::respell(text, mark)) {
            return Ok(Some(number));
        }
        match (Readings::of(text), self.mark.get()) {
            (Readings { point: None, comma: None }, _) => Err(invalid!(
                "{shown:?} does not fit the type {}; if it stands for no value, give --null {shown:?}",
                self.column.kind
            )),
            (_, Some(mark)) => Err(invalid!(
                "{shown:?} is not a number if the decimal mark is \"{mark}\"; give the mark with --decimal, or write the column's numbers one way"
            )),
            (Readings { point, comma }, None) if point == comma => Ok(point),
            (Readings { point: Some(_), comma: Some(_) }, None) if text.contains(',') => {
                Err(invalid!("{shown:?} {OPEN_COMMA}"))
            }
            (Readings { point, comma }, None) => {
                self.mark = match (&point, &comma) {
                    (Some(_), Some(_)) => Mark::Presumed(DecimalMark::Point),
                    (Some(_), None) => Mark::Shown(DecimalMark::Point),
                    (None, _) => Mark::Shown(DecimalMark::Comma),
                };
                Ok(point.or(comma))
            }
        }
    }

    /// For a stream that may have the column in another type. Only what the stream's node could not
    /// work out is respelt, so that a column of strings there gets the text as it was written.
    fn as_text(
        &mut self,
        texts: &Texts,
        values: &ArrayRef,
        rules: &Rules,
    ) -> Result<(Field, ArrayRef), Fault> {
        let cells: StringArray = match &self.times {
            Some(reader) if !reader.is_utc() => {
                let times = values.as_primitive::<TimestampNanosecondType>();
                times.iter().map(|nanos| Some(time::format(nanos?).to_string())).collect()
            }
            _ if self.column.kind.is_number() => {
                let numbers = self.numbers(texts, rules)?;
                let cells = numbers.into_iter().zip(texts.cells());
                cells
                    .map(|(number, cell)| {
                        number.or_else(|| self.string(cell, rules).map(Cow::from))
                    })
                    .collect()
            }
            _ => texts.cells().map(|cell| self.string(cell, rules)).collect(),
        };
        Ok(guessed(self.column.arrow(), &self.column.kind.to_string(), cells))
    }

    /// A column with no value yet, for a stream that may have it as one of strings.
    pub(in crate::read) fn untyped(name: &str, texts: &Texts, rules: &Rules) -> (Field, ArrayRef) {
        let is_text =
            |cell: &Cell<'_>| cell.quoting != Quoting::Null && !rules.is_null_word(cell.text);
        let cells = texts.cells().map(|cell| is_text(&cell).then_some(cell.text)).collect();
        guessed(Field::new(name, DataType::Null, true), "", cells)
    }
}

fn guessed(mut field: Field, guess: &str, cells: StringArray) -> (Field, ArrayRef) {
    field.metadata_mut().insert(text::GUESS_KEY, guess);
    (field.with_data_type(DataType::Utf8), Arc::new(cells))
}
