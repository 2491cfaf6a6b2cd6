mod pattern;
mod processor;
mod source;

use std::{collections::BTreeMap, fmt, ops::RangeInclusive, str::FromStr};

use pattern::Pattern;
pub use processor::{Processor, Tolerance};
use serde::{Deserialize, Serialize};
use source::Source;

use crate::{
    Invalid, Retention, Schema, StreamName,
    invalid::choose,
    time::{self, Precision},
};

/// A topic's parameters as the user gave them, under their SQL names.
pub type Parameters = BTreeMap<String, String>;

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

/// What a topic's messages hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Records,
    TsFile,
}

impl FromStr for Format {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let choices = [
            ("SubscriptionRecordHandler", Self::Records),
            ("SubscriptionTsFileHandler", Self::TsFile),
            ("TsFileHandler", Self::TsFile),
        ];
        choose("format", text, &choices)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Records => "SubscriptionRecordHandler",
            Self::TsFile => "SubscriptionTsFileHandler",
        })
    }
}

/// What a poll does about a stream of the topic that its user may not read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum IfNoPrivileges {
    /// Passes its rows over, and counts them.
    #[default]
    Skip,
    /// Fails, and leaves the group's progress as it is.
    Report,
}

/// The filters that are not applied within a stored batch, which spares decoding it.
#[derive(Debug, Clone, Copy, Default)]
struct Looseness {
    time: bool,
    path: bool,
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
    looseness: Looseness,
    format: Format,
    processor: Processor,
    retention: Retention,
    if_no_privileges: IfNoPrivileges,
}

impl TopicSettings {
    pub fn new(parameters: Parameters, precision: Precision, now: i64) -> Result<Self, Invalid> {
        Source { parameters, precision, created_nanos: now }.try_into()
    }

    /// The same topic with other parameters. `now` keeps its meaning.
    pub fn edited(&self, parameters: Parameters) -> Result<Self, Invalid> {
        Source { parameters, ..self.source }.try_into()
    }

    /// With these parameters changed. Old ones go that would contradict or override them.
    pub fn altered(&self, given: &Parameters) -> Result<Self, Invalid> {
        let mut parameters = self.parameters().clone();
        if given.get("processor").is_some_and(|name| Some(name) != parameters.get("processor")) {
            parameters.retain(|key, _| !key.starts_with(processor::KEY_PREFIX));
        }
        if given.contains_key("loose-range") {
            parameters.remove("strict");
        }
        // It may have followed from the start.
        if given.contains_key("start-time") {
            parameters.entry("mode".into()).or_insert_with(|| self.mode.to_string());
        }
        parameters.extend(given.clone());
        self.edited(parameters)
    }

    pub fn parameters(&self) -> &Parameters {
        &self.source.parameters
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn processor(&self) -> Processor {
        self.processor
    }

    /// How much the topic holds for a slow group, past what the streams keep. Not for snapshots.
    pub fn retention(&self) -> Retention {
        self.retention
    }

    pub fn if_no_privileges(&self) -> IfNoPrivileges {
        self.if_no_privileges
    }

    /// The event times that the topic shows, in nanoseconds.
    pub fn times(&self) -> &RangeInclusive<i64> {
        &self.times
    }

    /// Whether all the rows of a batch whose times span `stored` are shown.
    pub fn shows_whole(&self, stored: &RangeInclusive<i64>) -> bool {
        match self.looseness.time {
            true => time::overlap(stored, &self.times),
            false => self.times.contains(stored.start()) && self.times.contains(stored.end()),
        }
    }

    pub fn covers(&self, stream: &StreamName) -> bool {
        self.database.matches(stream.database()) && self.table.matches(stream.table())
    }

    /// The columns that the topic shows, which always include `event_time` and the tags.
    pub fn columns_of(&self, schema: &Schema) -> Schema {
        schema.select(|column| {
            self.looseness.path || column.is_tag() || self.column.matches(&column.name)
        })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Column;

    const NOW: i64 = 1_700_000_000_000_000_000;
    const LIVE: (&str, &str) = ("mode", "live");
    const SDT: (&str, &str) = ("processor", "sdt-sampling-processor");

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
    fn dates_past_the_range_are_no_bounds() {
        let topic = topic(&[("start-time", "0001-01-01"), ("end-time", "9999-12-31 23:59:59")]);
        assert_eq!(topic.unwrap().times(), &(i64::MIN..=i64::MAX));
    }

    #[test]
    fn altering_drops_what_would_stand_in_the_way_and_keeps_the_mode() {
        let old = [
            SDT,
            ("processor.sdt.min-time-interval", "1"),
            ("strict", "true"),
            ("start-time", "now"),
        ];
        let given =
            [("processor", "do-nothing-processor"), ("loose-range", "time"), ("start-time", "5")];
        let altered = topic(&old).unwrap().altered(topic(&given).unwrap().parameters());
        assert_eq!(altered, topic(&[&given[..], &[LIVE]].concat()));
    }

    #[test]
    fn strict_wins_over_loose_range() {
        for (pairs, expected) in [
            (&[("loose-range", "")][..], (false, false)),
            (&[("loose-range", "time")], (true, false)),
            (&[("loose-range", "path, time")], (true, true)),
            (&[("loose-range", "all"), ("strict", "true")], (false, false)),
            (&[("loose-range", "path"), ("strict", "FALSE")], (true, true)),
        ] {
            let Looseness { time, path } = topic(pairs).unwrap().looseness;
            assert_eq!((time, path), expected, "{pairs:?}");
        }
    }

    #[test]
    fn bad_parameters_are_refused_with_the_cause() {
        for (pairs, cause) in [
            (&[("tabel", "x")][..], r#"did you mean "table"?"#),
            (&[("mode", "snapshots")], r#"did you mean "snapshot"?"#),
            (&[("table", "a)|(b")], "table is not a valid regex"),
            (&[("end-time", "soon")], r#"end-time: "soon" is not a time"#),
            (&[("start-time", "2"), ("end-time", "1")], "is after end-time"),
            (&[("start-time", "nwo")], r#"did you mean "now"?"#),
            (&[("table", "*_raw")], "did you mean '.*_raw'?"),
            (&[("mode", "consensus"), ("start-time", "1")], "takes no start-time"),
            (&[("mode", "incremental"), ("strict", "true")], "takes no strict"),
            (&[("mode", "incremental"), ("loose-range", "all")], "takes no loose-range"),
            (&[("mode", "incremental"), SDT], "takes no processor"),
            (&[("mode", "incremental"), ("format", "TsFileHandler")], "takes no TsFile"),
            (&[("retention.ms", "5")], "snapshot takes no retention.ms"),
            (&[LIVE, ("retention.bytes", "0")], "or -1 for no limit"),
            (&[LIVE, ("retention.ms", "-2")], "or -1 for no limit"),
            (&[LIVE, ("retention.ms", "1.5")], "or -1 for no limit"),
            (&[LIVE, ("retention.bytes", "9223372036854775808")], "64-bit"),
            (&[("format", "tsfile")], r#"did you mean "TsFileHandler"?"#),
            (&[("order-mode", "leader")], r#"did you mean "leader-only"?"#),
            (&[("if-no-privileges", "reprot")], r#"did you mean "report"?"#),
            (&[("strict", "flase")], r#"did you mean "false"?"#),
            (&[("strict", "true"), ("loose-range", "time,pth")], r#"did you mean "path"?"#),
            (&[("processor", "sdt")], r#"did you mean "sdt-sampling-processor"?"#),
            (&[("processor.sdt.min-time-interval", "1")], "is for the processor sdt-"),
            (
                &[SDT, ("processor.sdt.max-interval", "1")],
                r#"mean "processor.sdt.max-time-interval"?"#,
            ),
            (&[SDT, ("processor.sdt.compression-deviation", "NaN")], "0 or more"),
            (
                &[
                    SDT,
                    ("processor.sdt.min-time-interval", "2"),
                    ("processor.sdt.max-time-interval", "1"),
                ],
                "is greater than",
            ),
            (&[("__system.sql-dialect", "table")], "is reserved"),
        ] {
            let message = topic(pairs).unwrap_err().0;
            assert!(message.contains(cause), "{message}");
        }
    }
}
