//! Keeps a spreadsheet from running a CSV cell as a formula.
//!
//! [`unguard`] undoes [`guard`] for every string. To make that possible, text that already looks
//! guarded, like `'=1`, gets another apostrophe.

use std::borrow::Cow;

const APOSTROPHE: char = '\'';
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Puts an apostrophe before text that starts like a formula, ignoring any leading apostrophes.
pub fn guard(text: &str) -> Cow<'_, str> {
    if needs_guard(text) { format!("{APOSTROPHE}{text}").into() } else { text.into() }
}

/// Removes the apostrophe that [`guard`] would have added, and no other.
pub fn unguard(cell: &str) -> &str {
    cell.strip_prefix(APOSTROPHE).filter(|text| needs_guard(text)).unwrap_or(cell)
}

fn needs_guard(text: &str) -> bool {
    text.trim_start_matches(APOSTROPHE).starts_with(FORMULA_STARTS)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_formulas_and_their_guarded_forms_gain_an_apostrophe() {
        for text in ["=1+1", "+1", "-x", "@SUM(A1)", "\tx", "\rx", "'=1", "''-"] {
            assert_eq!(guard(text), format!("'{text}"));
        }
        for text in ["", "'", "''", "'tis", "a=1", "1-1", "' =1"] {
            assert_eq!(guard(text), text);
            assert_eq!(unguard(text), text);
        }
        assert_eq!(unguard("=1"), "=1");
    }

    proptest! {
        #[test]
        fn guarded_text_is_no_formula_and_reads_back(text in "['=+@\t\r aé-]{0,5}") {
            let cell = guard(&text);
            prop_assert!(!cell.starts_with(FORMULA_STARTS));
            prop_assert_eq!(unguard(&cell), &text);
        }
    }
}
