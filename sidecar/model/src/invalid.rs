use arrow::error::ArrowError;

/// Input that Runnel refuses, with a message that names the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Builds an [`Invalid`] from format arguments.
#[macro_export]
macro_rules! invalid {
    ($($arguments:tt)*) => { $crate::Invalid(format!($($arguments)*)) };
}

impl From<ArrowError> for Invalid {
    fn from(error: ArrowError) -> Self {
        Self(error.to_string())
    }
}

/// The end of a message about a misspelt word: the nearest choice, or nothing if none is near.
pub fn did_you_mean<S: AsRef<str>>(word: &str, choices: impl IntoIterator<Item = S>) -> String {
    if word.len() > crate::limits::NAME_BYTES {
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

/// Looks `word` up among `choices`, ignoring case.
pub(crate) fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    found.map(|(_, value)| *value).ok_or_else(|| not_one_of(what, word, &names()))
}

/// Lists the choices, and names the nearest however far it is, since one of them must be meant.
pub(crate) fn not_one_of(what: &str, word: &str, choices: &[&str]) -> Invalid {
    let word = &word[..word.floor_char_boundary(crate::limits::NAME_BYTES)];
    let likeness =
        |choice: &str| strsim::jaro_winkler(&word.to_lowercase(), &choice.to_lowercase());
    let nearest =
        choices.iter().rev().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let hint = nearest.map(|choice| format!("; did you mean {choice:?}?")).unwrap_or_default();
    invalid!("{what} {word:?} is not one of {}{hint}", choices.join(", "))
}
