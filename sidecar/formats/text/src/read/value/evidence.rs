//! What a column's cells show about its type and its decimal mark.

use arrow::datatypes::DECIMAL128_MAX_PRECISION;
use runnel_model::{ColumnType, DecimalMark, text, time};

use super::number::{self, Readings};
use crate::read::{
    Refusal, Rules,
    chunk::{Cell, Example, Place, Quoting},
};

#[derive(Default)]
pub(in crate::read) struct ValueEvidence {
    values: u64,
    booleans: u64,
    numbers: u64,
    dates: u64,
    /// With the dates.
    times: u64,
    /// The first value that is none of the above.
    word: Option<Example>,
    /// Whether some digits are surely text, by their quotes or a leading zero.
    has_codes: bool,
    /// Numbers like `555 123`, which are as likely to be telephone numbers.
    spaced_numbers: u64,
    marks: Marks,
    digits: Digits,
    has_bare_words: bool,
    has_quoted_words: bool,
}

/// The first number of each kind.
#[derive(Default)]
struct Marks {
    only_point: Option<Example>,
    only_comma: Option<Example>,
    /// Like `1,234`.
    open_comma: Option<Example>,
    /// Like `1.234`.
    open_point: Option<Example>,
    /// Whether a decimal comma has stood outside quotes, as in a file of semicolons, or after points.
    has_sure_comma: bool,
}

#[derive(Default)]
struct Digits {
    is_beyond_double: bool,
    is_beyond_int64: bool,
    has_exponent: bool,
    max_whole: usize,
    max_fraction: usize,
}

impl ValueEvidence {
    /// In Runnel's own output, `is_exact`, every value has one spelling and anything else is text.
    pub(in crate::read) fn observe(
        &mut self,
        cell: Cell<'_>,
        place: Place,
        is_exact: bool,
        rules: &Rules,
    ) {
        let is_text = cell.quoting == Quoting::Text || is_exact && cell.quoting == Quoting::Quoted;
        let text = match rules.value(cell.text) {
            _ if is_exact && is_text => cell.text,
            Some(text) => text,
            None => return,
        };
        self.values += 1;
        let readings = Readings::of(text);
        let is_number = readings.point.is_some() || readings.comma.is_some();
        let is_boolean = ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
        if cell.quoting == Quoting::Literal && is_number {
            self.numbers += 1;
            self.digits.observe(text, is_exact);
        } else if is_number
            && (!is_text && !number::is_code(text) || number::is_quoted_non_finite(text))
        {
            self.marks.has_sure_comma |=
                readings.point.is_none() && (cell.quoting == Quoting::Bare || text.contains('.'));
            self.observe_number(text, readings, place, is_exact);
        } else if is_boolean && !is_text {
            self.booleans += 1;
        } else if let Some(is_date) = as_year_first_time(text, is_exact) {
            self.times += 1;
            self.dates += u64::from(is_date);
        } else {
            self.has_codes |= is_number || is_exact;
            self.has_bare_words |= cell.quoting == Quoting::Bare;
            self.has_quoted_words |= is_text;
            Example::keep_first(&mut self.word, place, text);
            if is_number {
                self.marks.observe(text, &readings, place);
            }
        }
    }

    fn observe_number(&mut self, text: &str, readings: Readings<'_>, place: Place, is_exact: bool) {
        self.numbers += 1;
        self.spaced_numbers += u64::from(text.contains(' ') && !text.contains(['.', ',']));
        self.marks.observe(text, &readings, place);
        self.digits.observe(&readings.point.or(readings.comma).unwrap_or_default(), is_exact);
    }

    pub(in crate::read) fn is_empty(&self) -> bool {
        self.values == 0
    }

    /// Whether the writer quotes all text, so that an unquoted `null` or `NA` is not text.
    pub(super) fn quotes_text(&self) -> bool {
        self.has_quoted_words && !self.has_bare_words
    }

    /// The type of a new column.
    pub(super) fn kind(&self, column: &str) -> Result<ColumnType, Refusal> {
        let is_all = |count| count == self.values;
        if let Some(word) = &self.word
            && 2 * self.numbers > self.values
            && !self.has_codes
        {
            // One mistyped reading would otherwise make the column text for good.
            let cause = format_args!(
                "is not a number, as most of the column is; if it stands for no value, give --null {:?}; or else mend it, or declare the column as string",
                word.text
            );
            return Err(word.fault(column, cause).into());
        }
        Ok(match () {
            () if is_all(self.booleans) => ColumnType::Boolean,
            () if is_all(self.numbers) && !is_all(self.spaced_numbers) => self.digits.kind(),
            () if is_all(self.dates) => ColumnType::Date,
            () if is_all(self.times) => ColumnType::Timestamp,
            () => ColumnType::String,
        })
    }

    /// `others` is what all the input's columns show.
    pub(super) fn mark(&self, column: &str, others: ShownMarks) -> Result<Mark, Refusal> {
        let Marks { only_point, only_comma, open_comma, open_point, .. } = &self.marks;
        match (only_point, only_comma) {
            (Some(point), Some(comma)) => {
                let cause = format_args!(
                    "has a comma where {:?} on {} has a point; write the column's numbers one way, or declare it as string",
                    point.text, point.place
                );
                return Err(comma.fault(column, cause).into());
            }
            (Some(_), None) => return Ok(Mark::Shown(DecimalMark::Point)),
            (None, Some(_)) => return Ok(Mark::Shown(DecimalMark::Comma)),
            (None, None) => {}
        }
        match (open_comma, open_point) {
            (_, Some(_)) if others.sure_comma && !others.point => {
                Ok(Mark::Presumed(DecimalMark::Comma))
            }
            // A quoted `1,2` may be a list, and is too little to make another column's 1.234 a thousand times larger.
            (_, Some(open)) if others.comma => Err(Refusal::Doubt(open.fault(column, OPEN_POINT))),
            (Some(open), _) if others.comma == others.point => {
                Err(Refusal::Doubt(open.fault(column, OPEN_COMMA)))
            }
            (Some(_), _) if others.comma => Ok(Mark::Presumed(DecimalMark::Comma)),
            (None, None) => Ok(Mark::Unseen),
            _ => Ok(Mark::Presumed(DecimalMark::Point)),
        }
    }
}

pub(super) const OPEN_COMMA: &str =
    "has a comma that could be decimal or mark thousands; give the decimal mark with --decimal";
const OPEN_POINT: &str = "has a point that could mark thousands, as another column has decimal commas; give the decimal mark with --decimal";

/// A column's decimal mark.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::read) enum Mark {
    /// Its numbers have all been whole.
    Unseen,
    /// Its numbers, like `1,234`, could be read with either.
    Presumed(DecimalMark),
    Shown(DecimalMark),
    /// By the user, or because the column has no numbers.
    Given(DecimalMark),
}

impl Mark {
    pub(super) fn get(self) -> Option<DecimalMark> {
        match self {
            Self::Unseen => None,
            Self::Presumed(mark) | Self::Shown(mark) | Self::Given(mark) => Some(mark),
        }
    }
}

/// The decimal marks that some column of numbers cannot be read without.
#[derive(Clone, Copy, Default)]
pub(in crate::read) struct ShownMarks {
    point: bool,
    comma: bool,
    sure_comma: bool,
}

impl ShownMarks {
    pub(in crate::read) fn of<'a>(columns: impl Iterator<Item = &'a ValueEvidence>) -> Self {
        let numeric = columns.filter(|column| 2 * column.numbers > column.values);
        numeric.fold(Self::default(), |shown, column| Self {
            point: shown.point || column.marks.only_point.is_some(),
            comma: shown.comma || column.marks.only_comma.is_some(),
            sure_comma: shown.sure_comma || column.marks.has_sure_comma,
        })
    }
}

impl Marks {
    fn observe(&mut self, text: &str, readings: &Readings<'_>, place: Place) {
        match (&readings.point, &readings.comma) {
            (Some(point), Some(comma)) if point == comma => {}
            (Some(_), Some(_)) if text.contains(',') => {
                Example::keep_first(&mut self.open_comma, place, text)
            }
            (Some(_), Some(_)) => Example::keep_first(&mut self.open_point, place, text),
            (Some(_), None) => Example::keep_first(&mut self.only_point, place, text),
            (None, _) => Example::keep_first(&mut self.only_comma, place, text),
        }
    }
}

impl Digits {
    fn observe(&mut self, text: &str, is_exact: bool) {
        self.is_beyond_double |=
            text::double(text).is_err() || is_exact && !number::survives_a_double(text);
        self.is_beyond_int64 |= text.parse::<i64>().is_err();
        if is_exact {
            let unsigned = text.trim_start_matches('-');
            let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
            self.has_exponent |= text.contains(char::is_alphabetic);
            self.max_whole = self.max_whole.max(whole.trim_start_matches('0').len());
            self.max_fraction = self.max_fraction.max(fraction.len());
        }
    }

    /// A double if that loses nothing, because a sensor that sends 0 now sends 0.5 later.
    fn kind(&self) -> ColumnType {
        let length = self.max_whole + self.max_fraction;
        let is_decimal =
            !self.has_exponent && (1..=usize::from(DECIMAL128_MAX_PRECISION)).contains(&length);
        match (self.is_beyond_double, self.is_beyond_int64) {
            (false, _) => ColumnType::Double,
            (true, false) => ColumnType::Int64,
            _ if is_decimal => ColumnType::Decimal {
                precision: DECIMAL128_MAX_PRECISION,
                scale: self.max_fraction as u8,
            },
            _ => ColumnType::String,
        }
    }
}

/// Whether it is a date alone. None unless it is a time like `2024-05-01`, which nothing else looks like.
fn as_year_first_time(text: &str, is_exact: bool) -> Option<bool> {
    let [b'0'..=b'9', _, _, b'0'..=b'9', b'-' | b'/' | b'.', b'0'..=b'9', _, _, ..] =
        text.as_bytes()
    else {
        return None;
    };
    match (time::parse_date(text), time::parse_calendar(text)) {
        (Ok(date), _) => (!is_exact || date.to_string() == text).then_some(true),
        (_, Ok(nanos)) => (!is_exact || time::format(nanos).to_string() == text).then_some(false),
        _ => None,
    }
}
