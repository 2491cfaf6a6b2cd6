//! Reading and checking a topic's parameters.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{
    Format, IfNoPrivileges, Looseness, Mode, Parameters, TopicSettings, pattern::Pattern, processor,
};
use crate::{
    Invalid, Retention, did_you_mean, invalid,
    invalid::{choose, not_one_of},
    time::{self, Precision},
};

const KEYS: [&str; 14] = [
    "database",
    "table",
    "column",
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
const RESERVED_PREFIXES: [&str; 2] = ["__system", "__audit"];
const DEFAULT_RETENTION: Retention = Retention { bytes: Some(512 << 20), ms: None };

/// All that settings are derived from, and the form in which they are stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Source {
    pub(super) parameters: Parameters,
    pub(super) precision: Precision,
    /// What `now` means, for as long as the topic lives.
    pub(super) created_nanos: i64,
}

impl TryFrom<Source> for TopicSettings {
    type Error = Invalid;

    fn try_from(source: Source) -> Result<Self, Invalid> {
        source.check_keys()?;
        let (mode, format) = (source.mode()?, source.format()?);
        source.check_suits(mode, format)?;
        // A region has one leader and one log, whose order satisfies all three.
        source.choice(
            "order-mode",
            &[("leader-only", ()), ("multi-writer", ()), ("per-writer", ())],
        )?;
        let pattern = |key| Pattern::new(key, source.get(key));
        Ok(Self {
            mode,
            format,
            database: pattern("database")?,
            table: pattern("table")?,
            column: pattern("column")?,
            times: source.times()?,
            looseness: source.looseness()?,
            processor: source.processor()?,
            if_no_privileges: source.if_no_privileges()?,
            retention: DEFAULT_RETENTION
                .with(source.get("retention.bytes"), source.get("retention.ms"))?,
            source,
        })
    }
}

impl Source {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.parameters.get(key).map(String::as_str)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.parameters.keys().map(String::as_str)
    }

    fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Invalid> {
        self.get(key).map(|word| choose(key, word, choices)).transpose()
    }

    fn check_keys(&self) -> Result<(), Invalid> {
        let is_known = |key: &&str| KEYS.contains(key) || key.starts_with(processor::KEY_PREFIX);
        match self.keys().find(|key| !is_known(key)) {
            Some(key) if RESERVED_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) => {
                Err(invalid!(
                    "the parameter {key:?} is reserved, as all are that start with __system or __audit"
                ))
            }
            Some(key) => Err(not_one_of("the parameter", key, &KEYS)),
            None => Ok(()),
        }
    }

    fn check_suits(&self, mode: Mode, format: Format) -> Result<(), Invalid> {
        let given =
            |keys: &[&'static str]| keys.iter().copied().find(|key| self.get(key).is_some());
        let unsuited = match mode {
            Mode::Snapshot => given(&["retention.bytes", "retention.ms"]),
            Mode::Incremental => {
                given(&["start-time", "end-time", "strict", "loose-range", "processor"])
                    .or((format == Format::TsFile).then_some("TsFile format"))
            }
            Mode::Live => None,
        };
        unsuited.map_or(Ok(()), |what| {
            Err(invalid!("the mode {mode} takes no {what}; use the mode live"))
        })
    }

    fn mode(&self) -> Result<Mode, Invalid> {
        let choices = [
            ("snapshot", Mode::Snapshot),
            ("incremental", Mode::Incremental),
            ("live", Mode::Live),
            ("consensus", Mode::Incremental),
            ("initial", Mode::Live),
        ];
        let starts_now =
            self.get("start-time").is_some_and(|it| it.trim().eq_ignore_ascii_case("now"));
        Ok(self.choice("mode", &choices)?.unwrap_or(if starts_now {
            Mode::Live
        } else {
            Mode::Snapshot
        }))
    }

    fn format(&self) -> Result<Format, Invalid> {
        self.get("format").map_or(Ok(Format::Records), str::parse)
    }

    fn if_no_privileges(&self) -> Result<IfNoPrivileges, Invalid> {
        let choices = [("skip", IfNoPrivileges::Skip), ("report", IfNoPrivileges::Report)];
        Ok(self.choice("if-no-privileges", &choices)?.unwrap_or_default())
    }

    fn times(&self) -> Result<RangeInclusive<i64>, Invalid> {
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

    fn looseness(&self) -> Result<Looseness, Invalid> {
        let choices = [("time", (true, false)), ("path", (false, true)), ("all", (true, true))];
        let mut looseness = Looseness::default();
        for word in self
            .get("loose-range")
            .filter(|it| !it.trim().is_empty())
            .iter()
            .flat_map(|it| it.split(','))
        {
            let (time, path) = choose("loose-range", word, &choices)?;
            looseness.time |= time;
            looseness.path |= path;
        }
        let strict = self.choice("strict", &[("true", true), ("false", false)])?;
        Ok(strict.map_or(looseness, |is_strict| Looseness { time: !is_strict, path: !is_strict }))
    }
}
