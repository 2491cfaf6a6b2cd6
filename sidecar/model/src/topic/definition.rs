//! A topic's parameters as the user gave them, and the parsing of each.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use super::options::{Format, IfNoPrivileges, LooseFilters, Mode};
use crate::{
    invalid,
    invalid::{Invalid, choose, did_you_mean, not_one_of},
    time::{self, Precision},
};

const KEYS: [&str; 15] = [
    "database",
    "table",
    "column",
    "filter",
    "mode",
    "start-time",
    "end-time",
    "format",
    "order-mode",
    "strict",
    "loose-range",
    "processor",
    "retention.bytes",
    "retention.ms",
    "if-no-privileges",
];
pub(super) const PROCESSOR_KEY_PREFIX: &str = "processor.";
const RESERVED_PREFIXES: [&str; 2] = ["__system", "__audit"];

/// A topic's parameters as the user gave them, under their SQL names.
pub type Parameters = BTreeMap<String, String>;

/// Everything from which a topic's settings are derived. Only this is stored, and the settings are
/// derived again when it is read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TopicDefinition {
    pub(super) parameters: Parameters,
    pub(super) precision: Precision,
    /// The time that the word `now` means in the parameters, for the life of the topic.
    pub(super) created_nanos: i64,
}

impl TopicDefinition {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.parameters.get(key).map(String::as_str)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.parameters.keys().map(String::as_str)
    }

    pub(super) fn choice<T: Copy>(
        &self,
        key: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Invalid> {
        self.get(key).map(|word| choose(key, word, choices)).transpose()
    }

    pub(super) fn check_keys(&self) -> Result<(), Invalid> {
        let is_known = |key: &&str| KEYS.contains(key) || key.starts_with(PROCESSOR_KEY_PREFIX);
        match self.keys().find(|key| !is_known(key)) {
            Some(key) if RESERVED_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) => {
                Err(invalid!(
                    "the parameter {key:?} is reserved, as all are that start with {}",
                    RESERVED_PREFIXES.join(" or ")
                ))
            }
            Some(key) => Err(not_one_of("the parameter", key, &KEYS)),
            None => Ok(()),
        }
    }

    pub(super) fn check_mode_allows(&self, mode: Mode, format: Format) -> Result<(), Invalid> {
        let given =
            |keys: &[&'static str]| keys.iter().copied().find(|key| self.get(key).is_some());
        let disallowed = match mode {
            Mode::Snapshot => given(&["retention.bytes", "retention.ms"]),
            Mode::Incremental => {
                given(&["start-time", "end-time", "strict", "loose-range", "processor"])
                    .or((format == Format::TsFile).then_some("TsFile format"))
            }
            Mode::Live => None,
        };
        disallowed.map_or(Ok(()), |what| {
            Err(invalid!("the mode {mode} takes no {what}; use the mode live"))
        })
    }

    pub(super) fn mode(&self) -> Result<Mode, Invalid> {
        let choices = [
            ("snapshot", Mode::Snapshot),
            ("incremental", Mode::Incremental),
            ("live", Mode::Live),
            ("consensus", Mode::Incremental),
            ("initial", Mode::Live),
        ];
        let starts_now =
            self.get("start-time").is_some_and(|start| start.trim().eq_ignore_ascii_case("now"));
        Ok(self.choice("mode", &choices)?.unwrap_or(if starts_now {
            Mode::Live
        } else {
            Mode::Snapshot
        }))
    }

    pub(super) fn format(&self) -> Result<Format, Invalid> {
        self.get("format").map_or(Ok(Format::Records), str::parse)
    }

    pub(super) fn if_no_privileges(&self) -> Result<IfNoPrivileges, Invalid> {
        let choices = [("skip", IfNoPrivileges::Skip), ("report", IfNoPrivileges::Report)];
        Ok(self.choice("if-no-privileges", &choices)?.unwrap_or_default())
    }

    pub(super) fn times(&self) -> Result<RangeInclusive<i64>, Invalid> {
        let start = self.time("start-time")?.unwrap_or(i64::MIN);
        let end = self.time("end-time")?.unwrap_or(i64::MAX);
        if start > end {
            return Err(invalid!(
                "start-time {} is after end-time {}",
                time::format(start),
                time::format(end)
            ));
        }
        Ok(start..=end)
    }

    fn time(&self, key: &str) -> Result<Option<i64>, Invalid> {
        let read = |text: &str| match text.trim().to_lowercase().as_str() {
            "now" => Ok(self.created_nanos),
            "min_value" | "-9223372036854775808" => Ok(i64::MIN),
            "max_value" | "9223372036854775807" => Ok(i64::MAX),
            _ => time::parse_bound(text, self.precision).map_err(|cause| {
                invalid!("{key}: {cause}{}", did_you_mean(text, ["now", "MIN_VALUE", "MAX_VALUE"]))
            }),
        };
        self.get(key).map(read).transpose()
    }

    pub(super) fn loose_filters(&self) -> Result<LooseFilters, Invalid> {
        let choices = [("time", (true, false)), ("path", (false, true)), ("all", (true, true))];
        let mut loose_filters = LooseFilters::default();
        for word in self
            .get("loose-range")
            .filter(|words| !words.trim().is_empty())
            .iter()
            .flat_map(|words| words.split(','))
        {
            let (time, path) = choose("loose-range", word, &choices)?;
            loose_filters.time |= time;
            loose_filters.path |= path;
        }
        let strict = self.choice("strict", &[("true", true), ("false", false)])?;
        Ok(strict
            .map_or(loose_filters, |is_strict| LooseFilters { time: !is_strict, path: !is_strict }))
    }
}
