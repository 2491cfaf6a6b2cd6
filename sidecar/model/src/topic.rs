use std::{collections::BTreeMap, fmt, ops::RangeInclusive};

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::{
    Invalid, Schema, StreamName, did_you_mean, invalid,
    invalid::choose,
    time::{self, Precision},
};

/// A topic's parameters as the user gave them, under their SQL names.
pub type Parameters = BTreeMap<String, String>;

const KEYS: [&str; 6] = ["database", "table", "column", "mode", "start-time", "end-time"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The rows stored when a group first subscribes.
    Snapshot,
    /// The rows that arrive after a group first subscribes.
    Incremental,
    /// Both, with no gap or repeat between them.
    Live,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Snapshot => "snapshot",
            Self::Incremental => "incremental",
            Self::Live => "live",
        })
    }
}

/// Which rows a topic shows: the validated form of its [`Parameters`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Source", into = "Source")]
pub struct TopicSettings {
    source: Source,
    mode: Mode,
    database: Pattern,
    table: Pattern,
    column: Pattern,
    times: RangeInclusive<i64>,
}

/// All that settings are derived from, and the form in which they are stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Source {
    parameters: Parameters,
    precision: Precision,
    /// What `now` means, for as long as the topic lives.
    created_nanos: i64,
}

impl TopicSettings {
    pub fn new(parameters: Parameters, precision: Precision, now: i64) -> Result<Self, Invalid> {
        Source { parameters, precision, created_nanos: now }.try_into()
    }

    /// The same topic with other parameters. `now` keeps its meaning.
    pub fn edited(&self, parameters: Parameters) -> Result<Self, Invalid> {
        Source { parameters, ..self.source }.try_into()
    }

    pub fn parameters(&self) -> &Parameters {
        &self.source.parameters
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The event times that the topic shows, in nanoseconds.
    pub fn times(&self) -> &RangeInclusive<i64> {
        &self.times
    }

    pub fn covers(&self, stream: &StreamName) -> bool {
        self.database.matches(stream.database()) && self.table.matches(stream.table())
    }

    /// The columns that the topic shows, which always include `event_time` and the tags.
    pub fn columns_of(&self, schema: &Schema) -> Schema {
        schema.select(|column| column.is_tag() || self.column.matches(&column.name))
    }
}

impl PartialEq for TopicSettings {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl From<TopicSettings> for Source {
    fn from(settings: TopicSettings) -> Self {
        settings.source
    }
}

impl TryFrom<Source> for TopicSettings {
    type Error = Invalid;

    fn try_from(source: Source) -> Result<Self, Invalid> {
        if let Some(key) = source.parameters.keys().find(|key| !KEYS.contains(&key.as_str())) {
            let (known, hint) = (KEYS.join(", "), did_you_mean(key, KEYS));
            return Err(invalid!("the parameter {key:?} is not one of {known}{hint}"));
        }
        let (start, end) = (source.time("start-time")?, source.time("end-time")?);
        let times = start.unwrap_or(i64::MIN)..=end.unwrap_or(i64::MAX);
        if times.is_empty() {
            let (start, end) = (time::format(*times.start()), time::format(*times.end()));
            return Err(invalid!("start-time {start} is after end-time {end}"));
        }
        let mode = source.mode()?;
        if mode == Mode::Incremental && (start.is_some() || end.is_some()) {
            return Err(invalid!("an incremental topic takes no time bounds; use the mode live"));
        }
        let pattern = |key| Pattern::new(key, source.get(key));
        let (database, table, column) =
            (pattern("database")?, pattern("table")?, pattern("column")?);
        Ok(Self { source, mode, database, table, column, times })
    }
}

impl Source {
    fn get(&self, key: &str) -> Option<&str> {
        self.parameters.get(key).map(String::as_str)
    }

    fn mode(&self) -> Result<Mode, Invalid> {
        let choices = [
            ("snapshot", Mode::Snapshot),
            ("incremental", Mode::Incremental),
            ("live", Mode::Live),
            ("consensus", Mode::Incremental),
            ("initial", Mode::Live),
        ];
        match (self.get("mode"), self.get("start-time")) {
            (Some(mode), _) => choose("the mode", mode, &choices),
            (None, Some(start)) if start.eq_ignore_ascii_case("now") => Ok(Mode::Live),
            (None, _) => Ok(Mode::Snapshot),
        }
    }

    fn time(&self, key: &str) -> Result<Option<i64>, Invalid> {
        let read = |text: &str| match text.to_lowercase().as_str() {
            "now" => Ok(self.created_nanos),
            "min_value" => Ok(i64::MIN),
            "max_value" => Ok(i64::MAX),
            _ => time::parse(text, self.precision).map_err(|cause| invalid!("{key}: {cause}")),
        };
        self.get(key).map(read).transpose()
    }
}

/// A regex that matches whole names and ignores case. Without one, every name matches.
#[derive(Debug, Clone)]
struct Pattern(Option<Regex>);

impl Pattern {
    const COMPILED_BYTES: usize = 1 << 20;

    fn new(key: &str, text: Option<&str>) -> Result<Self, Invalid> {
        let Some(text) = text else { return Ok(Self(None)) };
        let compile = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            let regex = builder.case_insensitive(true).size_limit(Self::COMPILED_BYTES).build();
            regex.map_err(|cause| invalid!("{key} is not a valid regex: {cause}"))
        };
        // Alone first, so that errors show the user's own text and `a)|(b` cannot shed the anchors.
        compile(text)?;
        compile(&format!("^(?:{text})$")).map(Some).map(Self)
    }

    fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|regex| regex.is_match(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Column;

    const NOW: i64 = 1_700_000_000_000_000_000;

    fn topic(pairs: &[(&str, &str)]) -> Result<TopicSettings, Invalid> {
        let parameters = pairs.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        TopicSettings::new(parameters.collect(), Precision::Milliseconds, NOW)
    }

    #[test]
    fn patterns_match_whole_names_in_any_case() {
        let topic = topic(&[("database", "NYC"), ("table", "weather|jfk")]).unwrap();
        let covers = |name: &str| topic.covers(&name.parse().unwrap());
        assert!(covers("nyc.weather") && covers("nyc.jfk"));
        assert!(!covers("nyc.weather2") && !covers("nyc.old_jfk") && !covers("nyc2.jfk"));
    }

    #[test]
    fn the_column_filter_keeps_the_time_and_the_tags() {
        let columns = [("origin", "tag"), ("note", "attribute"), ("sky", "field")];
        let schema = Schema::new(columns.map(|(name, c)| Column::parse(name, "text", c).unwrap()));
        let shown = topic(&[("column", "sky")]).unwrap().columns_of(&schema.unwrap());
        let names: Vec<&str> = shown.columns().iter().map(|column| &*column.name).collect();
        assert_eq!(names, ["event_time", "origin", "sky"]);
    }

    #[test]
    fn starting_now_makes_a_topic_live_and_now_survives_an_edit() {
        let topic = topic(&[("start-time", "now")]).unwrap();
        let edited = topic.edited(topic.parameters().clone()).unwrap();
        assert_eq!((edited.mode(), edited.times()), (Mode::Live, &(NOW..=i64::MAX)));
    }

    #[test]
    fn bad_parameters_are_refused_with_the_cause() {
        for (pairs, cause) in [
            (&[("tabel", "x")][..], r#"did you mean "table"?"#),
            (&[("mode", "snapshots")], r#"did you mean "snapshot"?"#),
            (&[("table", "a)|(b")], "table is not a valid regex"),
            (&[("end-time", "soon")], r#"end-time: "soon" is not a time"#),
            (&[("start-time", "2"), ("end-time", "1")], "is after end-time"),
            (&[("mode", "consensus"), ("start-time", "1")], "takes no time bounds"),
        ] {
            let message = topic(pairs).unwrap_err().0;
            assert!(message.contains(cause), "{message}");
        }
    }
}
