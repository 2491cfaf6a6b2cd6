//! Parses the cells of one text column.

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
    text::{self, CellError},
    time,
};
use runnel_records::{Cell, Heading, Locations, Quoting, Rules, Span, TextColumn, excerpt};

use super::{
    evidence::{AMBIGUOUS_COMMA, MarkEvidence, ShownMarks, ValueEvidence},
    number::{self, Interpretations},
};
use crate::{
    error::InferenceError,
    faults::Faults,
    time::{TimeEvidence, TimeReader, time_text},
};

/// Parses every cell of a column with the same type and decimal mark.
#[derive(Clone)]
pub(crate) struct ValueReader {
    pub(crate) column: Column,
    /// Whether the stream lacks the column, so that its type was inferred from its values.
    pub(crate) is_new: bool,
    pub(crate) mark: MarkEvidence,
    has_bare_nulls: bool,
    /// Whether the input is Runnel's own output.
    is_exact: bool,
    /// Set for a column of timestamps.
    pub(crate) times: Option<TimeReader>,
}

/// The evidence about a text column, and about the input that it is in.
pub(crate) struct ColumnEvidence<'a> {
    pub(crate) values: &'a ValueEvidence,
    pub(crate) times: &'a TimeEvidence,
    pub(crate) shown_marks: ShownMarks,
    pub(crate) is_tag: bool,
    pub(crate) is_exact: bool,
}

impl ValueReader {
    /// Returns `None` for a new column that has had no value yet. It has no type, and can be left
    /// out, since a missing column reads as null.
    pub(crate) fn new(
        name: &Name,
        evidence: &ColumnEvidence<'_>,
        rules: &Rules,
    ) -> Result<Option<Self>, InferenceError> {
        let ColumnEvidence { values, times, shown_marks, is_tag, is_exact } = *evidence;
        let column = match rules.stream_column(name) {
            Some(column) => column.clone(),
            None if is_tag => Column::new(name.clone(), ColumnType::String, Category::Tag)?,
            None if values.is_empty() => return Ok(None),
            None => Column::new(name.clone(), values.kind(name, rules)?, Category::Field)?,
        };
        let mark = match rules.settings.decimal {
            _ if is_exact || !column.kind.is_number() => MarkEvidence::Given(DecimalMark::Point),
            Some(given) => MarkEvidence::Given(given),
            None => values.mark(name, shown_marks, rules)?,
        };
        let zone = rules.zone.clone().unwrap_or(TimeZone::UTC);
        let has_times = column.kind == ColumnType::Timestamp;
        Ok(Some(Self {
            times: has_times
                .then(|| TimeReader::new(&Heading::new(name.clone()), times, None, zone, rules))
                .transpose()?,
            is_new: rules.stream_column(name).is_none(),
            column,
            mark,
            has_bare_nulls: values.quotes_text(),
            is_exact,
        }))
    }

    pub(crate) fn read(
        &mut self,
        texts: &TextColumn,
        locations: &Locations,
        rules: &Rules,
        faults: &mut Faults,
    ) -> Result<(Field, ArrayRef), Invalid> {
        let name = self.column.name.clone();
        let locate = |(row, cause): CellError| locations.of(row).error(&name, cause);
        let mut texts = Cow::Borrowed(texts);
        let values = match &mut self.times {
            Some(reader) => read_times(reader, &name, &texts, locations, rules, faults)?,
            None => match self.values(&texts, rules) {
                Err(_) if rules.sets_aside() => {
                    for (row, cause) in self.blank_unfit(texts.to_mut(), rules) {
                        faults.add(row, locate((row, cause)))?;
                    }
                    self.values(&texts, rules).map_err(locate)?
                }
                values => values.map_err(locate)?,
            },
        };
        match self.is_new && rules.target.may_be_outdated {
            true => self.as_text(&texts, &values, rules).map_err(locate),
            false => Ok((self.column.arrow(), values)),
        }
    }

    /// Makes each cell null that cannot be parsed, and returns their errors.
    fn blank_unfit(&mut self, texts: &mut TextColumn, rules: &Rules) -> Vec<CellError> {
        let mut errors = Vec::new();
        let mut cell = TextColumn { text: texts.text.clone(), spans: vec![Span::default()] };
        for (row, span) in texts.spans.iter_mut().enumerate() {
            cell.spans[0] = *span;
            if let Err((_, cause)) = self.values(&cell, rules) {
                errors.push((row, cause));
                *span = Span::default();
            }
        }
        errors
    }

    /// Parses a column of any type but timestamp.
    fn values<'a>(&mut self, texts: &'a TextColumn, rules: &Rules) -> Result<ArrayRef, CellError> {
        let kind = self.column.kind;
        let precision = rules.target.precision;
        match kind {
            ColumnType::String => {
                let bytes = texts.spans.iter().map(|span| span.range().len()).sum();
                let mut strings = StringBuilder::with_capacity(texts.spans.len(), bytes);
                strings.extend(texts.cells().map(|cell| self.string(cell, rules)));
                Ok(Arc::new(strings.finish()))
            }
            ColumnType::Double => self.doubles(texts, rules),
            ColumnType::Blob => {
                // In Runnel's own output, a cell that is marked as text is Base64 even if it reads
                // `null`.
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
            // In a file that quotes every cell, `""` is the only way to write null.
            Quoting::Quoted => text.is_empty() && !self.is_exact,
            Quoting::Bare => self.has_bare_nulls && text::value(Some(text)).is_none(),
            Quoting::Text | Quoting::Literal => false,
        };
        (!is_null && !rules.is_null_word(text)).then_some(text)
    }

    /// Parses a column of doubles. Most cells of most files are doubles, so plain numbers take a
    /// fast path.
    fn doubles(&mut self, texts: &TextColumn, rules: &Rules) -> Result<ArrayRef, CellError> {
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
        texts: &'a TextColumn,
        rules: &Rules,
    ) -> Result<Vec<Option<Cow<'a, str>>>, CellError> {
        texts
            .cells()
            .enumerate()
            .map(|(row, cell)| self.number(cell, rules).map_err(|cause| (row, cause)))
            .collect()
    }

    /// Returns the cell's number in Rust's syntax, or `None` for null.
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
        if let Some(number) = self.mark.get().and_then(|mark| number::normalize(text, mark)) {
            return Ok(Some(number));
        }
        match (Interpretations::of(text), self.mark.get()) {
            (Interpretations { point: None, comma: None }, _) => Err(invalid!(
                "{shown:?} does not fit the type {}; if it stands for no value, give --null {shown:?}",
                self.column.kind
            )),
            (_, Some(mark)) => Err(invalid!(
                "{shown:?} is not a number if the decimal mark is \"{mark}\"; give the mark with --decimal, or write the column's numbers one way"
            )),
            (Interpretations { point, comma }, None) if point == comma => Ok(point),
            (Interpretations { point: Some(_), comma: Some(_) }, None) if text.contains(',') => {
                Err(invalid!("{shown:?} {AMBIGUOUS_COMMA}"))
            }
            (Interpretations { point, comma }, None) => {
                self.mark = match (&point, &comma) {
                    (Some(_), Some(_)) => MarkEvidence::Presumed(DecimalMark::Point),
                    (Some(_), None) => MarkEvidence::Shown(DecimalMark::Point),
                    (None, _) => MarkEvidence::Shown(DecimalMark::Comma),
                };
                Ok(point.or(comma))
            }
        }
    }

    /// Returns the column as text for the node to parse, because the stream may already have it in
    /// another type. Only what the node could not work out is rewritten, namely decimal marks and
    /// time zones. A string column there so gets the rest as it was written.
    fn as_text(
        &mut self,
        texts: &TextColumn,
        values: &ArrayRef,
        rules: &Rules,
    ) -> Result<(Field, ArrayRef), CellError> {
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

    /// Returns a column that has no inferred type yet as text, because the stream may have it as a
    /// string column.
    pub(crate) fn untyped(name: &str, texts: &TextColumn, rules: &Rules) -> (Field, ArrayRef) {
        let is_text =
            |cell: &Cell<'_>| cell.quoting != Quoting::Null && !rules.is_null_word(cell.text);
        let cells = texts.cells().map(|cell| is_text(&cell).then_some(cell.text)).collect();
        guessed(Field::new(name, DataType::Null, true), "", cells)
    }
}

fn read_times(
    reader: &mut TimeReader,
    column: &str,
    texts: &TextColumn,
    locations: &Locations,
    rules: &Rules,
    faults: &mut Faults,
) -> Result<ArrayRef, Invalid> {
    let read = |(row, cell): (usize, Cell<'_>)| match time_text(cell.text, rules) {
        Some(text) => {
            let time = reader.read(text, locations.of(row));
            reader.or_fault(
                time.map_err(|cause| locations.of(row).error(column, cause)),
                row,
                faults,
            )
        }
        None => Ok(None),
    };
    let times: TimestampNanosecondArray =
        texts.cells().enumerate().map(read).collect::<Result<_, _>>()?;
    Ok(Arc::new(times.with_data_type(ColumnType::Timestamp.arrow())))
}

fn guessed(mut field: Field, guess: &str, cells: StringArray) -> (Field, ArrayRef) {
    field.metadata_mut().insert(text::GUESS_KEY, guess);
    (field.with_data_type(DataType::Utf8), Arc::new(cells))
}
