//! Compiles the constant regexes that the readers use.

/// Compiles a regex that is a constant in Runnel's source. Never pass it a user's text.
#[expect(clippy::expect_used, reason = "the patterns are constant, and the tests use each")]
pub fn pattern(text: &str) -> regex::Regex {
    regex::Regex::new(text).expect("the pattern is valid")
}
