//! Dotted paths into JSON documents. A step that is a number can also index an array.
//!
//! A dot either leads into a value or is part of a key, as in `pm2.5`. If a document has both, the
//! shorter key wins. A dot after a backslash is part of a key.

use std::{cmp::Reverse, collections::HashMap};

use itertools::Itertools;
use runnel_model::{Invalid, invalid};
use serde::Deserialize;
use serde_json::value::RawValue;

pub(super) struct JsonPath {
    /// The path split at every dot, ignoring a final one. This reading is tried first, since a key
    /// may really end in a backslash.
    steps: Vec<String>,
    /// The second reading, if it differs: an escaped dot is part of a key, and so is a final dot.
    escaped_steps: Option<Vec<String>>,
}

impl JsonPath {
    pub(super) fn new(text: &str) -> Self {
        let steps = text.split_terminator('.').map(str::to_owned).collect();
        let escaped_steps = Some(split_at_unescaped_dots(text)).filter(|escaped| *escaped != steps);
        Self { steps, escaped_steps }
    }

    pub(super) fn depth(&self) -> usize {
        self.steps.len()
    }

    pub(super) fn find<'a>(&self, document: &'a [u8]) -> Result<Option<&'a RawValue>, Invalid> {
        let document = parse(document)?;
        match (search(document, &self.steps)?, &self.escaped_steps) {
            (None, Some(steps)) => search(document, steps),
            (found, _) => Ok(found),
        }
    }
}

fn split_at_unescaped_dots(text: &str) -> Vec<String> {
    let mut steps: Vec<String> = Vec::new();
    for part in text.split('.') {
        match steps.last_mut().filter(|step| step.ends_with('\\')) {
            Some(step) => {
                step.pop();
                step.push('.');
                step.push_str(part);
            }
            None => steps.push(part.into()),
        }
    }
    steps
}

/// Finds the value that `steps` lead to. It tries the keys that the document has, rather than every
/// way to join steps into keys, of which there are exponentially many. So no value is visited
/// twice.
fn search<'a>(value: &'a RawValue, steps: &[String]) -> Result<Option<&'a RawValue>, Invalid> {
    if steps.is_empty() {
        return Ok(Some(value));
    }
    for (inner, rest) in branches(value, steps)? {
        if let Some(found) = search(inner, rest)? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Returns the members of `value` that `steps` can lead into, each with the steps that remain.
/// Shorter keys come first. No two keys leave the same number of steps, so the hash map's order
/// cannot show.
fn branches<'a, 's>(
    value: &'a RawValue,
    steps: &'s [String],
) -> Result<Vec<(&'a RawValue, &'s [String])>, Invalid> {
    Ok(match (value.get().as_bytes(), steps) {
        (json @ [b'{', ..], _) => parse::<HashMap<String, &RawValue>>(json)?
            .into_iter()
            .filter_map(|(key, inner)| Some((inner, steps_after(&key, steps)?)))
            .sorted_by_key(|(_, rest)| Reverse(rest.len()))
            .collect(),
        (json @ [b'[', ..], [step, rest @ ..]) => {
            let items: Vec<&RawValue> = parse(json)?;
            let item = step.parse().ok().and_then(|index: usize| items.get(index));
            item.map(|item| (*item, rest)).into_iter().collect()
        }
        _ => Vec::new(),
    })
}

/// If `key` is the first few steps joined by dots, returns the steps after those.
fn steps_after<'s>(mut key: &str, steps: &'s [String]) -> Option<&'s [String]> {
    for (index, step) in steps.iter().enumerate() {
        match key.strip_prefix(step.as_str())? {
            "" => return Some(&steps[index + 1..]),
            longer => key = longer.strip_prefix('.')?,
        }
    }
    None
}

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Invalid> {
    serde_json::from_slice(json)
        .map_err(|cause| invalid!("the document is not valid JSON: {cause}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn found<'a>(path: &str, document: &'a str) -> Option<&'a str> {
        JsonPath::new(path).find(document.as_bytes()).unwrap().map(RawValue::get)
    }

    #[test]
    fn a_key_with_dots_is_found_at_any_level() {
        for (path, document) in [
            ("pm2.5", r#"{"pm2.5": 1}"#),
            ("pm2.5", r#"{"pm2": {"0": 0}, "pm2.5": 1, "pm2.55": 0}"#),
            ("air.pm2.5", r#"{"air": {"pm2.5": 1}}"#),
            ("v1.0.1.pm2.5", r#"{"v1.0": [0, {"pm2.5": 1}]}"#),
            ("a..b", r#"{"a..b": 1}"#),
            ("no.", r#"{"no.": 1}"#),
        ] {
            assert_eq!(found(path, document), Some("1"), "{path} in {document}");
        }
        assert_eq!(found("pm2", r#"{"pm2.5": 1}"#), None);
        assert_eq!(found("pm2.5", r#"{"pm25": 1, "pm2.": 1}"#), None);
    }

    #[test]
    fn the_shorter_key_wins_unless_its_dot_is_escaped() {
        let document = r#"{"a.b.c": 4, "a.b": {"c": 3}, "a": {"b.c": 2, "b": {"c": null}}}"#;
        for (path, expected) in
            [("a.b.c", "null"), (r"a.b\.c", "2"), (r"a\.b.c", "3"), (r"a\.b\.c", "4")]
        {
            assert_eq!(found(path, document), Some(expected), "{path}");
        }
        assert_eq!(found(r"a\.b", r#"{"a": {"b": 1}}"#), None);
    }

    #[test]
    fn a_path_with_very_many_groupings_is_searched_at_once() {
        // Every level has two keys that fit, and the 100 steps can be grouped in 2^99 ways.
        let document = (0..99).fold(json!(0), |inner, _| json!({"a": inner, "a.a": {"a": {}}}));
        assert_eq!(found(&("a.".repeat(99) + "b"), &document.to_string()), None);
    }

    fn documents() -> impl Strategy<Value = Value> {
        any::<u32>().prop_map(Value::from).prop_recursive(3, 64, 6, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::btree_map(r"[a0.\\]{0,2}", inner, 0..12)
                    .prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #[test]
        fn what_splitting_at_every_dot_finds_comes_first(
            document in documents(),
            path in r"([a0\\]?\.){0,2}[a0\\]?",
        ) {
            let nested = path.split_terminator('.').try_fold(&document, |value, step| match value {
                Value::Array(items) => items.get(step.parse::<usize>().ok()?),
                _ => value.get(step),
            });
            if let Some(nested) = nested.map(Value::to_string) {
                let document = document.to_string();
                prop_assert_eq!(found(&path, &document), Some(nested.as_str()));
            }
        }
    }
}
