use regex::{Regex, RegexBuilder};

use crate::{Invalid, invalid};

const COMPILED_BYTES: usize = 1 << 20;

/// A regex that matches whole names and ignores case. Without one, every name matches.
#[derive(Debug, Clone)]
pub(super) struct Pattern(Option<Regex>);

impl Pattern {
    pub(super) fn new(key: &str, text: Option<&str>) -> Result<Self, Invalid> {
        let Some(text) = text else { return Ok(Self(None)) };
        let compile = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            let regex = builder.case_insensitive(true).size_limit(COMPILED_BYTES).build();
            regex.map_err(|cause| invalid!("{key} is not a valid regex: {cause}{}", hint(text)))
        };
        // Alone first, so that errors show the user's own text and `a)|(b` cannot shed the anchors.
        compile(text)?;
        compile(&format!("^(?:{text})$")).map(Some).map(Self)
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|regex| regex.is_match(name))
    }
}

/// What is no regex is most often a shell's wildcard, or else a name to be taken as it stands.
fn hint(text: &str) -> String {
    let meant = if text.starts_with('*') { format!(".{text}") } else { regex::escape(text) };
    format!("; did you mean '{meant}'?")
}
