//! The patterns by which a topic selects databases, tables and columns.

use regex::{Regex, RegexBuilder};

use crate::{invalid, invalid::Invalid, limits, name::Name};

/// A regex that matches whole names and ignores case.
#[derive(Debug, Clone)]
pub(super) enum Pattern {
    Any,
    /// A literal name. Most patterns are one, and a compiled regex would take tens of kilobytes.
    Plain(String),
    Regex(Regex),
}

impl Pattern {
    pub(super) fn new(key: &str, text: Option<&str>) -> Result<Self, Invalid> {
        let Some(text) = text.filter(|text| *text != ".*") else { return Ok(Self::Any) };
        if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            return Ok(Self::Plain(text.to_ascii_lowercase()));
        }
        let compile = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            let regex =
                builder.case_insensitive(true).size_limit(limits::COMPILED_PATTERN_BYTES).build();
            regex.map_err(|cause| invalid!("{key} is not a valid regex: {cause}{}", hint(text)))
        };
        // Compile the text without anchors first. Errors then show the user's own text, and text
        // like `a)|(b`, which would escape the anchors, is refused.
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

    /// Whether the pattern spells `name` out, alone or as one of its alternatives, so that it
    /// matches through no wildcard.
    pub(super) fn spells_out(&self, name: &Name) -> bool {
        let Self::Regex(regex) = self else {
            return matches!(self, Self::Plain(_)) && self.matches(name);
        };
        let text = regex.as_str().replace("(?:", "").replace(['(', ')', '^', '$'], "");
        self.matches(name) && text.split('|').any(|choice| choice.eq_ignore_ascii_case(name))
    }
}

/// Suggests a fix for an invalid regex. It is usually a shell wildcard, or a name that was meant
/// literally.
fn hint(text: &str) -> String {
    let meant = if text.starts_with('*') { format!(".{text}") } else { regex::escape(text) };
    format!("; did you mean '{meant}'?")
}
