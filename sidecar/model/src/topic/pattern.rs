use regex::{Regex, RegexBuilder};

use crate::{Invalid, Name, invalid};

const COMPILED_BYTES: usize = 1 << 20;

/// A regex that matches whole names and ignores case.
#[derive(Debug, Clone)]
pub(super) enum Pattern {
    Any,
    /// Most are a plain name, and a compiled regex takes tens of kilobytes.
    Plain(String),
    Regex(Regex),
}

impl Pattern {
    pub(super) fn new(key: &str, text: Option<&str>) -> Result<Self, Invalid> {
        let Some(text) = text.filter(|text| *text != ".*") else { return Ok(Self::Any) };
        if text.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it)) {
            return Ok(Self::Plain(text.to_ascii_lowercase()));
        }
        let compile = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            let regex = builder.case_insensitive(true).size_limit(COMPILED_BYTES).build();
            regex.map_err(|cause| invalid!("{key} is not a valid regex: {cause}{}", hint(text)))
        };
        // Alone first, so that errors show the user's own text and `a)|(b` cannot shed the anchors.
        compile(text)?;
        compile(&format!("^(?:{text})$")).map(Self::Regex)
    }

    pub(super) fn matches(&self, name: &Name) -> bool {
        match self {
            Self::Any => true,
            Self::Plain(text) => **name == *text,
            Self::Regex(regex) => regex.is_match(name),
        }
    }
}

/// What is no regex is most often a shell's wildcard, or else a name to be taken as it stands.
fn hint(text: &str) -> String {
    let meant = if text.starts_with('*') { format!(".{text}") } else { regex::escape(text) };
    format!("; did you mean '{meant}'?")
}
