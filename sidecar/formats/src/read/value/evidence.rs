//! Which type a new column has, by its first values.

use arrow::array::StringArray;
use runnel_model::{
    ColumnType, invalid,
    text::{self, Fault, double, grouped, is_grouped_number},
    time,
};

use super::chunk::Texts;

/// None if no cell has a value.
pub(super) fn infer(
    Texts { cells, has_quoted }: &Texts<StringArray>,
) -> Result<Option<ColumnType>, Fault> {
    let values: Vec<&str> = cells.iter().filter_map(text::value).collect();
    let all = |test: &dyn Fn(&str) -> bool| values.iter().all(|text| test(text));
    let is_plain = !has_quoted;
    if values.is_empty() {
        return Ok(None);
    }
    if is_plain && let Some(fault) = stray_among_numbers(cells) {
        return Err(fault);
    }
    Ok(Some(
        if is_plain && all(&|text| ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(text)))
        {
            ColumnType::Boolean
        } else if is_plain && all(&|text| is_number(text) && double(text).is_ok()) {
            ColumnType::Double
        } else if is_plain && all(&|text| is_number(text) && text.parse::<i64>().is_ok()) {
            ColumnType::Int64
        } else if all(&|text| time::parse_date(text).is_ok()) {
            ColumnType::Date
        } else if all(&|text| time::parse_calendar(text).is_ok()) {
            ColumnType::Timestamp
        } else {
            ColumnType::String
        },
    ))
}

/// One mistyped reading would otherwise make a column text for good. A leading zero does show that
/// the column holds codes.
fn stray_among_numbers(cells: &StringArray) -> Option<Fault> {
    let values = cells.iter().enumerate().filter_map(|(row, cell)| Some((row, text::value(cell)?)));
    let (numbers, others): (Vec<_>, Vec<_>) = values.partition(|(_, text)| is_number(text));
    let &(row, first) = others.first()?;
    // Groups of digits and nothing else are as likely to be telephone numbers.
    let are_amounts = !numbers.is_empty() || others.iter().any(|(_, text)| text.contains(','));
    if are_amounts && others.iter().all(|(_, text)| is_grouped_number(text)) {
        return Some((row, grouped(first)));
    }
    let has_codes = others.iter().any(|(_, text)| text.parse::<f64>().is_ok());
    (numbers.len() > others.len() && !has_codes).then(|| {
        (row, invalid!("{first:?} is not a number, as most of the column is; mend it, or declare the column as string"))
    })
}

/// The first code in a column that its earlier values have made one of numbers.
pub(super) fn late_code(cells: &StringArray) -> Option<Fault> {
    let row = cells.iter().position(|cell| cell.is_some_and(is_code))?;
    Some((
        row,
        invalid!(
            "{:?} has a leading zero, which a number would lose, but the values before it have made this a column of numbers; declare it as string in a new stream",
            cells.value(row)
        ),
    ))
}

/// Digits with a leading zero, like 007.
fn is_code(text: &str) -> bool {
    matches!(text.trim_start_matches(['-', '+']).as_bytes(), [b'0', b'0'..=b'9', ..])
}

fn is_number(text: &str) -> bool {
    !is_code(text) && text.parse::<f64>().is_ok()
}
