//! The error for bad input, and the helpers that suggest a correction.

use arrow::error::ArrowError;

use crate::limits;

/// The error for input that Runnel refuses. Its message is meant for the user, and names the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Builds an [`Invalid`] from format arguments.
#[macro_export]
macro_rules! invalid {
    ($($arguments:tt)*) => { $crate::invalid::Invalid(format!($($arguments)*)) };
}

impl From<ArrowError> for Invalid {
    fn from(error: ArrowError) -> Self {
        Self(error.to_string())
    }
}

/// The error for rows that would be larger than a request may be, once they are expanded.
pub fn request_too_large() -> Invalid {
    let limit = limits::size(limits::REQUEST_BYTES);
    invalid!("the rows expand past the limit of {limit} a request; send smaller batches")
}

/// Returns `; did you mean "…"?` with the choice nearest to `word`, to end an error message.
/// Returns an empty string if no choice is near.
pub fn did_you_mean<S: AsRef<str>>(word: &str, choices: impl IntoIterator<Item = S>) -> String {
    if word.len() > limits::NAME_BYTES {
        return String::new();
    }
    let word = word.to_lowercase();
    choices
        .into_iter()
        .map(|choice| (strsim::osa_distance(&word, &choice.as_ref().to_lowercase()), choice))
        .filter(|(distance, _)| *distance <= word.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, choice)| format!("; did you mean {:?}?", choice.as_ref()))
        .unwrap_or_default()
}

/// Looks `word` up among `choices`, ignoring case. `what` names the setting in the error.
pub(crate) fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    found.map(|(_, value)| *value).ok_or_else(|| not_one_of(what, word, &names()))
}

/// The error for a word that is not among `choices`. It always suggests the nearest, however far
/// that is, because the user must have meant one of them.
pub(crate) fn not_one_of(what: &str, word: &str, choices: &[&str]) -> Invalid {
    let word = &word[..word.floor_char_boundary(limits::NAME_BYTES)];
    let likeness =
        |choice: &str| strsim::jaro_winkler(&word.to_lowercase(), &choice.to_lowercase());
    let nearest =
        choices.iter().rev().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let hint = nearest.map(|choice| format!("; did you mean {choice:?}?")).unwrap_or_default();
    invalid!("{what} {word:?} is not one of {}{hint}", choices.join(", "))
}
