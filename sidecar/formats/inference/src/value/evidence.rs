//! Gathers evidence on a text column's type and decimal mark.

use arrow::datatypes::DECIMAL128_MAX_PRECISION;
use runnel_model::{ColumnType, DecimalMark, text, time};
use runnel_records::{Cell, Example, Location, Quoting, Rules};

use super::number::{self, Interpretations};
use crate::error::InferenceError;

/// Counts of the kinds of value that a column has had, with examples for error messages.
#[derive(Default)]
pub(crate) struct ValueEvidence {
    values: u64,
    booleans: u64,
    numbers: u64,
    dates: u64,
    /// This count includes `dates`.
    times: u64,
    /// The first value that is not a boolean, a number or a time.
    word: Option<Example>,
    /// Whether some value made of digits is certainly text, because of its quotes or a leading
    /// zero.
    has_codes: bool,
    /// How many numbers are like `555 123`, and so could just as well be telephone numbers.
    spaced_numbers: u64,
    marks: Marks,
    digits: Digits,
    has_bare_words: bool,
    has_quoted_words: bool,
}

/// The first number of each kind: those that only one decimal mark can parse, and those that both
/// can.
#[derive(Default)]
struct Marks {
    only_point: Option<Example>,
    only_comma: Option<Example>,
    /// How many more numbers only a point can parse than only a comma.
    point_lead: i64,
    /// A number like `1,234`, whose comma may be the decimal mark or separate thousands.
    ambiguous_comma: Option<Example>,
    /// A number like `1.234`, whose point may be the decimal mark or separate thousands.
    ambiguous_point: Option<Example>,
    /// Whether a comma was certainly a decimal mark: it was outside quotes, as in a file of
    /// semicolons, or it followed points, as in `1.234,5`.
    has_sure_comma: bool,
}

/// What a column's numbers need from a type that holds them all exactly.
#[derive(Default)]
struct Digits {
    is_beyond_double: bool,
    is_beyond_int64: bool,
    has_exponent: bool,
    max_whole: usize,
    max_fraction: usize,
}

impl ValueEvidence {
    /// Records one cell. `is_exact` is set for Runnel's own output, which writes each value in
    /// exactly one way, so that any other form is text.
    pub(crate) fn observe(
        &mut self,
        cell: Cell<'_>,
        location: Location,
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
        let interpretations = Interpretations::of(text);
        let is_number = interpretations.point.is_some() || interpretations.comma.is_some();
        let is_boolean = ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
        if cell.quoting == Quoting::Literal && is_number {
            self.numbers += 1;
            self.digits.observe(text, is_exact);
        } else if is_number
            && (!is_text && !number::is_code(text) || number::is_quoted_non_finite(text))
        {
            self.marks.has_sure_comma |= interpretations.point.is_none()
                && (cell.quoting == Quoting::Bare || text.contains('.'));
            self.observe_number(text, interpretations, location, is_exact);
        } else if is_boolean && !is_text {
            self.booleans += 1;
        } else if let Some(is_date) = as_year_first_time(text, is_exact) {
            self.times += 1;
            self.dates += u64::from(is_date);
        } else {
            self.has_codes |= is_number || is_exact;
            self.has_bare_words |= cell.quoting == Quoting::Bare;
            self.has_quoted_words |= is_text;
            Example::keep_first(&mut self.word, location, text);
            if is_number {
                self.marks.observe(text, &interpretations, location);
            }
        }
    }

    fn observe_number(
        &mut self,
        text: &str,
        interpretations: Interpretations<'_>,
        location: Location,
        is_exact: bool,
    ) {
        self.numbers += 1;
        self.spaced_numbers += u64::from(text.contains(' ') && !text.contains(['.', ',']));
        self.marks.observe(text, &interpretations, location);
        self.digits.observe(
            &interpretations.point.or(interpretations.comma).unwrap_or_default(),
            is_exact,
        );
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.values == 0
    }

    /// Whether the input quotes all its text. An unquoted `null` or `NA` then means null.
    pub(super) fn quotes_text(&self) -> bool {
        self.has_quoted_words && !self.has_bare_words
    }

    /// Infers the type for a new column.
    pub(super) fn kind(&self, column: &str, rules: &Rules) -> Result<ColumnType, InferenceError> {
        let is_all = |count| count == self.values;
        if let Some(word) = &self.word
            && 2 * self.numbers > self.values
            && !self.has_codes
        {
            if rules.sets_aside() {
                return Ok(self.digits.kind());
            }
            // Refuse the word, or a single mistyped number would make this a string column for
            // good.
            let cause = format_args!(
                "is not a number, as most of the column is; if it stands for no value, give --null {:?}; or else mend it, or declare the column as string",
                word.text
            );
            return Err(word.error(column, cause).into());
        }
        Ok(match () {
            () if is_all(self.booleans) => ColumnType::Boolean,
            () if is_all(self.numbers) && !is_all(self.spaced_numbers) => self.digits.kind(),
            () if is_all(self.dates) => ColumnType::Date,
            () if is_all(self.times) => ColumnType::Timestamp,
            () => ColumnType::String,
        })
    }

    /// Infers the column's decimal mark. `others` is the evidence from all the columns of the
    /// input.
    pub(super) fn mark(
        &self,
        column: &str,
        others: ShownMarks,
        rules: &Rules,
    ) -> Result<MarkEvidence, InferenceError> {
        let Marks { only_point, only_comma, ambiguous_comma, ambiguous_point, .. } = &self.marks;
        match (only_point, only_comma) {
            // The rows with the rarer mark are the bad ones.
            (Some(_), Some(_)) if rules.sets_aside() && self.marks.point_lead != 0 => {
                let is_point = self.marks.point_lead > 0;
                let mark = if is_point { DecimalMark::Point } else { DecimalMark::Comma };
                return Ok(MarkEvidence::Shown(mark));
            }
            (Some(point), Some(comma)) => {
                let cause = format_args!(
                    "has a comma where {:?} on {} has a point; write the column's numbers one way, or declare it as string",
                    point.text, point.location
                );
                return Err(comma.error(column, cause).into());
            }
            (Some(_), None) => return Ok(MarkEvidence::Shown(DecimalMark::Point)),
            (None, Some(_)) => return Ok(MarkEvidence::Shown(DecimalMark::Comma)),
            (None, None) => {}
        }
        match (ambiguous_comma, ambiguous_point) {
            (_, Some(_)) if others.sure_comma && !others.point => {
                Ok(MarkEvidence::Presumed(DecimalMark::Comma))
            }
            // A quoted `1,2` may be a list. That is too little evidence to read another column's
            // 1.234 as 1234.
            (_, Some(example)) if others.comma => {
                Err(InferenceError::Ambiguous(example.error(column, AMBIGUOUS_POINT)))
            }
            (Some(example), _) if others.comma == others.point => {
                Err(InferenceError::Ambiguous(example.error(column, AMBIGUOUS_COMMA)))
            }
            (Some(_), _) if others.comma => Ok(MarkEvidence::Presumed(DecimalMark::Comma)),
            (None, None) => Ok(MarkEvidence::Unseen),
            _ => Ok(MarkEvidence::Presumed(DecimalMark::Point)),
        }
    }
}

pub(super) const AMBIGUOUS_COMMA: &str =
    "has a comma that could be decimal or mark thousands; give the decimal mark with --decimal";
const AMBIGUOUS_POINT: &str = "has a point that could mark thousands, as another column has decimal commas; give the decimal mark with --decimal";

/// A column's decimal mark, and how it is known.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MarkEvidence {
    /// All its numbers have been integers so far.
    Unseen,
    /// The mark is assumed: its numbers, like `1,234`, could be parsed with either.
    Presumed(DecimalMark),
    /// Some number can be parsed only with this mark.
    Shown(DecimalMark),
    /// The mark is fixed: the user gave it, the input is Runnel's own output, or the column is not
    /// numeric.
    Given(DecimalMark),
}

impl MarkEvidence {
    pub(super) fn get(self) -> Option<DecimalMark> {
        match self {
            Self::Unseen => None,
            Self::Presumed(mark) | Self::Shown(mark) | Self::Given(mark) => Some(mark),
        }
    }
}

/// Which decimal marks the input's numeric columns have shown, by a number that only that mark can
/// parse.
#[derive(Clone, Copy, Default)]
pub(crate) struct ShownMarks {
    point: bool,
    comma: bool,
    sure_comma: bool,
}

impl ShownMarks {
    pub(crate) fn of<'a>(columns: impl Iterator<Item = &'a ValueEvidence>) -> Self {
        let numeric = columns.filter(|column| 2 * column.numbers > column.values);
        numeric.fold(Self::default(), |shown, column| Self {
            point: shown.point || column.marks.only_point.is_some(),
            comma: shown.comma || column.marks.only_comma.is_some(),
            sure_comma: shown.sure_comma || column.marks.has_sure_comma,
        })
    }
}

impl Marks {
    fn observe(&mut self, text: &str, interpretations: &Interpretations<'_>, location: Location) {
        match (&interpretations.point, &interpretations.comma) {
            (Some(point), Some(comma)) if point == comma => {}
            (Some(_), Some(_)) if text.contains(',') => {
                Example::keep_first(&mut self.ambiguous_comma, location, text)
            }
            (Some(_), Some(_)) => Example::keep_first(&mut self.ambiguous_point, location, text),
            (Some(_), None) => {
                self.point_lead += 1;
                Example::keep_first(&mut self.only_point, location, text)
            }
            (None, _) => {
                self.point_lead -= 1;
                Example::keep_first(&mut self.only_comma, location, text)
            }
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

    /// Prefers a double if that loses nothing, even for integers: a sensor that sends 0 now may
    /// send 0.5 later.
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

/// Returns `Some(true)` for a date like `2024-05-01`, `Some(false)` for such a date with a time of
/// day, and otherwise `None`. Only the year-first form counts, since nothing else looks like it.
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
