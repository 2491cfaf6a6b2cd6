//! Parses numbers as different locales write them.

use std::borrow::Cow;

use runnel_model::DecimalMark;

/// Characters that separate thousands, whichever the decimal mark is.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// A cell's number in Rust's syntax if the decimal mark is a point, and if it is a comma.
pub(super) struct Interpretations<'a> {
    pub(super) point: Option<Cow<'a, str>>,
    pub(super) comma: Option<Cow<'a, str>>,
}

impl<'a> Interpretations<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        Self {
            point: normalize(text, DecimalMark::Point),
            comma: normalize(text, DecimalMark::Comma),
        }
    }
}

/// Whether `text` is a number with either decimal mark.
pub fn is_number(text: &str) -> bool {
    normalize(text, DecimalMark::Point).or_else(|| normalize(text, DecimalMark::Comma)).is_some()
}

/// Rewrites a number in Rust's syntax. Returns `None` if `text` is not a number with this decimal
/// mark.
pub(super) fn normalize(text: &str, mark: DecimalMark) -> Option<Cow<'_, str>> {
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
    let normalized = match unsigned.contains(decimal) {
        true if has_digits(fraction) => format!("{sign}{digits}.{fraction}"),
        true => return None,
        false => format!("{sign}{digits}"),
    };
    (has_digits(&digits) && normalized.parse::<f64>().is_ok()).then(|| normalized.into())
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

/// Recognises how C runtimes and spreadsheets write NaN and infinity, which Rust cannot parse.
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

/// Whether `text` is NaN or an infinity. These count as numbers even in quotes, since JSON and some
/// loggers have no other way to write them.
pub(super) fn is_quoted_non_finite(text: &str) -> bool {
    matches!(
        text.trim_start_matches(['-', '+']),
        "NaN" | "NAN" | "nan" | "Infinity" | "inf" | "INF" | "Inf"
    )
}

/// Whether `text` is a code that parsing it as a number would damage, like `007` or `4107E21`.
#[inline]
pub(super) fn is_code(text: &str) -> bool {
    let unsigned = match text.as_bytes() {
        [b'-' | b'+', rest @ ..] | rest => rest,
    };
    let [first @ b'0'..=b'9', b'0'..=b'9', rest @ ..] = unsigned else { return false };
    // Real scientific notation has a single digit before the E, or a point, or a sign after the E.
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    *first == b'0' || matches!(&rest[digits..], [b'e' | b'E', b'0'..=b'9', ..])
}

/// Whether the number keeps all its significant digits when it is parsed as a double and printed.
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
            let interpretations = Interpretations::of(text);
            assert_eq!(
                (interpretations.point.as_deref(), interpretations.comma.as_deref()),
                (point, comma),
                "{text}"
            );
        }
    }
}
