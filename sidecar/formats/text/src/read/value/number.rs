//! Numbers as they are written in different places.

use std::borrow::Cow;

use runnel_model::DecimalMark;

/// These group thousands whichever the decimal mark is.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// What a cell is if the decimal mark is a point, and if it is a comma, spelt as Rust would.
pub(super) struct Readings<'a> {
    pub(super) point: Option<Cow<'a, str>>,
    pub(super) comma: Option<Cow<'a, str>>,
}

impl<'a> Readings<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        Self { point: respell(text, DecimalMark::Point), comma: respell(text, DecimalMark::Comma) }
    }
}

pub(in crate::read) fn is_number(text: &str) -> bool {
    respell(text, DecimalMark::Point).or_else(|| respell(text, DecimalMark::Comma)).is_some()
}

/// None if `text` is not a number with this decimal mark.
pub(super) fn respell(text: &str, mark: DecimalMark) -> Option<Cow<'_, str>> {
    let (decimal, thousands) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    if !text.contains(thousands) && text.parse::<f64>().is_ok() {
        return Some(text.into());
    }
    if let Some(word) = non_finite(text) {
        return Some(word.into());
    }
    let sign = if text.starts_with(['-', '−']) { "-" } else { "" };
    let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once(decimal).unwrap_or((unsigned, ""));
    let mut digits = whole.to_owned();
    if let Some(spacer) = whole.chars().find(|char| *char == thousands || SPACERS.contains(char)) {
        is_grouped(whole, spacer).then_some(())?;
        digits.retain(|char| char != spacer);
    }
    let has_digits = |part: &str| part.starts_with(|char: char| char.is_ascii_digit());
    let respelt = match unsigned.contains(decimal) {
        true if has_digits(fraction) => format!("{sign}{digits}.{fraction}"),
        true => return None,
        false => format!("{sign}{digits}"),
    };
    (has_digits(&digits) && respelt.parse::<f64>().is_ok()).then(|| respelt.into())
}

fn is_grouped(whole: &str, spacer: char) -> bool {
    let mut groups = whole.split(spacer);
    let first = groups.next().unwrap_or_default();
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && is_digits(first)
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// The spellings of C runtimes and spreadsheets that Rust does not know.
fn non_finite(text: &str) -> Option<&'static str> {
    let unsigned = text.trim_start_matches(['-', '+']);
    let starts_with = |start: &str| {
        unsigned.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start))
    };
    if ["1.#QNAN", "1.#SNAN", "1.#IND", "nan(", "qnan", "nanq"].into_iter().any(starts_with) {
        Some("NaN")
    } else if starts_with("1.#INF") || unsigned == "∞" {
        Some(if text.starts_with('-') { "-inf" } else { "inf" })
    } else {
        None
    }
}

/// Whether even quotes leave it a number, since JSON and some loggers have no other way to write one.
pub(super) fn is_quoted_non_finite(text: &str) -> bool {
    matches!(
        text.trim_start_matches(['-', '+']),
        "NaN" | "NAN" | "nan" | "Infinity" | "inf" | "INF" | "Inf"
    )
}

/// Digits that a number would not keep: `007`, or an id like `4107E21`.
#[inline]
pub(super) fn is_code(text: &str) -> bool {
    let unsigned = match text.as_bytes() {
        [b'-' | b'+', rest @ ..] | rest => rest,
    };
    let [first @ b'0'..=b'9', b'0'..=b'9', rest @ ..] = unsigned else { return false };
    // Scientific notation has one digit before its exponent, or a point, or a sign after the E.
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    *first == b'0' || matches!(&rest[digits..], [b'e' | b'E', b'0'..=b'9', ..])
}

/// Whether a double prints as these same digits.
pub(super) fn survives_a_double(text: &str) -> bool {
    let significant = |text: &str| {
        let digits = text.split(['e', 'E']).next().unwrap_or_default().replace(['.', '-', '+'], "");
        digits.trim_matches('0').to_owned()
    };
    text.len() <= 15
        || text
            .parse::<f64>()
            .is_ok_and(|number| significant(&format!("{number:e}")) == significant(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_reads_what_it_can() {
        for (text, point, comma) in [
            ("12", Some("12"), Some("12")),
            ("4,5", None, Some("4.5")),
            ("0,125", None, Some("0.125")),
            ("1,234", Some("1234"), Some("1.234")),
            ("1.234", Some("1.234"), Some("1234")),
            ("-1.234,5", None, Some("-1234.5")),
            ("1,234,567", Some("1234567"), None),
            ("1 021,5", None, Some("1021.5")),
            ("1'200.5", Some("1200.5"), None),
            ("2,05E+01", None, Some("2.05E+01")),
            ("-1.#IND00", Some("NaN"), Some("NaN")),
            ("555 0100", None, None),
            ("1,2,3", None, None),
            ("10.0.0.1", None, None),
            ("4,", None, None),
        ] {
            let readings = Readings::of(text);
            assert_eq!(
                (readings.point.as_deref(), readings.comma.as_deref()),
                (point, comma),
                "{text}"
            );
        }
    }
}
