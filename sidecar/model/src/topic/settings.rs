//! A topic's validated settings, and what they select.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{
    definition::{PROCESSOR_KEY_PREFIX, Parameters, TopicDefinition},
    options::{Format, IfNoPrivileges, LooseFilters, Mode},
    pattern::Pattern,
    processor::Processor,
};
use crate::{
    invalid::Invalid,
    name::StreamName,
    retention::Retention,
    schema::Schema,
    time::{self, Precision},
};

const DEFAULT_RETENTION: Retention = Retention { bytes: Some(512 << 20), ms: None };

/// The validated form of a topic's [`Parameters`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "TopicDefinition", into = "TopicDefinition")]
pub struct TopicSettings {
    definition: TopicDefinition,
    mode: Mode,
    database: Pattern,
    table: Pattern,
    column: Pattern,
    times: RangeInclusive<i64>,
    loose_filters: LooseFilters,
    format: Format,
    processor: Processor,
    retention: Retention,
    if_no_privileges: IfNoPrivileges,
}

impl TopicSettings {
    /// Validates `parameters`. `now_nanos` is the time that the word `now` will mean in them.
    pub fn new(
        parameters: Parameters,
        precision: Precision,
        now_nanos: i64,
    ) -> Result<Self, Invalid> {
        TopicDefinition { parameters, precision, created_nanos: now_nanos }.try_into()
    }

    /// The same topic with all its parameters replaced. The word `now` still means its time of
    /// creation.
    pub fn edited(&self, parameters: Parameters) -> Result<Self, Invalid> {
        TopicDefinition { parameters, ..self.definition }.try_into()
    }

    /// The same topic with the `given` parameters changed. Old parameters that would contradict or
    /// override the given ones are removed.
    pub fn altered(&self, given: &Parameters) -> Result<Self, Invalid> {
        let mut parameters = self.parameters().clone();
        if given.get("processor").is_some_and(|name| Some(name) != parameters.get("processor")) {
            parameters.retain(|key, _| !key.starts_with(PROCESSOR_KEY_PREFIX));
        }
        if given.contains_key("loose-range") {
            parameters.remove("strict");
        }
        // The mode may have been implied by the old `start-time`, so state it before that changes.
        if given.contains_key("start-time") {
            parameters.entry("mode".into()).or_insert_with(|| self.mode.to_string());
        }
        parameters.extend(given.clone());
        self.edited(parameters)
    }

    pub fn parameters(&self) -> &Parameters {
        &self.definition.parameters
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

    /// How much the topic keeps for a slow group, beyond the streams' own retention. It does not
    /// apply in snapshot mode.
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

    /// The text of the expression that selects rows. A blank one counts as none, so that
    /// `ALTER TOPIC` can remove it.
    pub fn filter(&self) -> Option<&str> {
        self.definition.get("filter").filter(|text| !text.trim().is_empty())
    }

    /// Whether the topic's times let through every row of a batch whose event times span `stored`.
    pub fn shows_whole(&self, stored: &RangeInclusive<i64>) -> bool {
        match self.loose_filters.time {
            true => time::overlap(stored, &self.times),
            false => self.times.contains(stored.start()) && self.times.contains(stored.end()),
        }
    }

    /// Whether the topic's patterns match this stream. No wildcard matches `_rejected`.
    pub fn covers(&self, stream: &StreamName) -> bool {
        let matches = if stream.is_rejected() { Pattern::spells_out } else { Pattern::matches };
        self.database.matches(stream.database()) && matches(&self.table, stream.table())
    }

    /// The columns that the topic shows, which always include `event_time` and the tags.
    pub fn columns_of(&self, schema: &Schema) -> Schema {
        schema.select(|column| {
            self.loose_filters.path || column.is_tag() || self.column.matches(&column.name)
        })
    }
}

impl TryFrom<TopicDefinition> for TopicSettings {
    type Error = Invalid;

    fn try_from(definition: TopicDefinition) -> Result<Self, Invalid> {
        definition.check_keys()?;
        let mode = definition.mode()?;
        let format = definition.format()?;
        definition.check_mode_allows(mode, format)?;
        // The value is only validated. A region has one leader and one log, whose order satisfies
        // all three modes.
        definition.choice(
            "order-mode",
            &[("leader-only", ()), ("multi-writer", ()), ("per-writer", ())],
        )?;
        let pattern = |key| Pattern::new(key, definition.get(key));
        Ok(Self {
            mode,
            format,
            database: pattern("database")?,
            table: pattern("table")?,
            column: pattern("column")?,
            times: definition.times()?,
            loose_filters: definition.loose_filters()?,
            processor: definition.processor()?,
            if_no_privileges: definition.if_no_privileges()?,
            retention: DEFAULT_RETENTION
                .with(definition.get("retention.bytes"), definition.get("retention.ms"))?,
            definition,
        })
    }
}

impl PartialEq for TopicSettings {
    fn eq(&self, other: &Self) -> bool {
        self.definition == other.definition
    }
}

impl From<TopicSettings> for TopicDefinition {
    fn from(settings: TopicSettings) -> Self {
        settings.definition
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::column::Column;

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
    fn only_a_pattern_that_names_rejected_covers_it() {
        let covers =
            |table| topic(&[("table", table)]).unwrap().covers(&"db._rejected".parse().unwrap());
        for named in ["_rejected", "_REJECTED", "rows|_rejected", "^(rows|_rejected)$"] {
            assert!(covers(named), "{named}");
        }
        for unnamed in [".*", ".+", "_.*", ".*_rejected", ".*(_rejected)", "_rejecte.", "rows"] {
            assert!(!covers(unnamed), "{unnamed}");
        }
        assert!(!topic(&[]).unwrap().covers(&"db._rejected".parse().unwrap()));
    }

    #[test]
    fn the_column_filter_keeps_the_time_and_the_tags() {
        let columns = [("origin", "tag"), ("note", "attribute"), ("sky", "field")];
        let schema = Schema::new(
            columns.map(|(name, category)| Column::parse(name, "text", category).unwrap()),
        );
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
            let LooseFilters { time, path } = topic(pairs).unwrap().loose_filters;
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
