//! The settings for reading input. They come from flags, HTTP parameters or a Stream's
//! `spec.input`.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use jiff::{
    civil,
    fmt::strtime,
    tz::{Offset, TimeZone},
};
use serde::{Deserialize, Serialize};

use crate::{
    invalid,
    invalid::{Invalid, choose},
    limits,
    mqtt::MqttTopic,
    name::Name,
    time::Unit,
};

/// How to read an input. A setting that is left out is inferred from the input itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputSettings {
    pub time_column: Option<TimeColumn>,
    pub time_format: Option<TimeFormat>,
    pub time_zone: Option<Zone>,
    pub null_words: Vec<String>,
    pub decimal: Option<DecimalMark>,
    /// The dotted path of the array that holds the rows of a JSON document.
    pub records: Option<Name>,
    /// Columns to leave out, by name or by dotted path.
    pub drop: Vec<Name>,
    #[serde(default)]
    pub bad_rows: Option<BadRows>,
    /// The topics of the MQTT messages that the stream takes.
    #[serde(default)]
    pub mqtt_topic: Option<MqttTopic>,
}

impl InputSettings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These settings, with each one that is left out taken from `defaults`.
    pub fn or(self, defaults: Self) -> Self {
        fn list<T>(own: Vec<T>, default: Vec<T>) -> Vec<T> {
            if own.is_empty() { default } else { own }
        }
        Self {
            time_column: self.time_column.or(defaults.time_column),
            time_format: self.time_format.or(defaults.time_format),
            time_zone: self.time_zone.or(defaults.time_zone),
            null_words: list(self.null_words, defaults.null_words),
            decimal: self.decimal.or(defaults.decimal),
            records: self.records.or(defaults.records),
            drop: list(self.drop, defaults.drop),
            bad_rows: self.bad_rows.or(defaults.bad_rows),
            mqtt_topic: self.mqtt_topic.or(defaults.mqtt_topic),
        }
    }

    /// Checks the sizes of the lists. The other settings were checked when they were parsed.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.null_words.len() > limits::NULL_WORDS {
            return Err(invalid!("the null words are over the limit of {}", limits::NULL_WORDS));
        }
        if self.null_words.iter().any(|word| word.len() > limits::NAME_BYTES) {
            return Err(invalid!("a null word is over the limit of {} bytes", limits::NAME_BYTES));
        }
        if self.drop.len() > limits::COLUMNS {
            return Err(invalid!("the columns to drop are over the limit of {}", limits::COLUMNS));
        }
        Ok(())
    }
}

/// What a write does with a row that cannot be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum BadRows {
    /// The write fails.
    Refuse,
    /// The row goes to its database's `_rejected`, and the other rows are stored.
    SetAside,
}

impl FromStr for BadRows {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        choose("the choice", text, &[("refuse", Self::Refuse), ("set-aside", Self::SetAside)])
    }
}

impl fmt::Display for BadRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refuse => "refuse",
            Self::SetAside => "set-aside",
        })
    }
}

/// Where rows get their time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeColumn {
    /// Rows get their time of arrival. The user writes this as `none`.
    Arrival,
    /// The time is in one column, or in several that are joined, such as a date and a time of day.
    Named(Vec<Name>),
}

impl FromStr for TimeColumn {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Year, month, day, hour, minute and second.
        const MAX_PARTS: usize = 6;
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::Arrival);
        }
        if text.split(',').count() > MAX_PARTS {
            return Err(invalid!("a time is joined from at most {MAX_PARTS} columns"));
        }
        text.split(',').map(|name| name.trim().parse()).try_collect().map(Self::Named)
    }
}

impl fmt::Display for TimeColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arrival => f.write_str("none"),
            Self::Named(names) => names.iter().format(",").fmt(f),
        }
    }
}

/// How the values in the time column are written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeFormat {
    /// A number of these units since 1970.
    Epoch(Unit),
    Strftime(String),
}

impl FromStr for TimeFormat {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Some(unit) = Unit::ALL.into_iter().find(|unit| unit.symbol() == text) {
            return Ok(Self::Epoch(unit));
        }
        if !text.contains('%') || text.len() > limits::NAME_BYTES {
            return Err(invalid!(
                "a time format is s, ms, us, ns, or a pattern like \"%d/%m/%Y %H:%M\""
            ));
        }
        let sample = civil::date(2024, 5, 1).to_zoned(TimeZone::UTC);
        sample
            .and_then(|sample| strtime::format(text, &sample))
            .map(|_| Self::Strftime(text.into()))
            .map_err(|cause| invalid!("the time format {text:?} is not valid: {cause}"))
    }
}

impl fmt::Display for TimeFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Epoch(unit) => unit.symbol(),
            Self::Strftime(pattern) => pattern,
        })
    }
}

/// A time zone's name, such as `Europe/Berlin`, or an offset from UTC, such as `+02:00`.
///
/// Only the name is kept, so that stored settings follow later changes to the zone's rules.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Zone(String);

impl Zone {
    /// Looks the zone up in the time zone database.
    pub fn rules(&self) -> Result<TimeZone, Invalid> {
        let name = &self.0[..self.0.floor_char_boundary(limits::NAME_BYTES)];
        let fixed = crate::calendar::parse_offset(name).map(Offset::to_time_zone);
        fixed.or_else(|| TimeZone::get(name).ok()).ok_or_else(|| {
            invalid!("{name:?} is not a time zone; give one like Europe/Berlin or +02:00")
        })
    }
}

impl FromStr for Zone {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let zone = Self(text.trim().into());
        zone.rules().map(|_| zone)
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The character before a number's fraction. The other character may then separate thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl FromStr for DecimalMark {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text {
            "." => Ok(Self::Point),
            "," => Ok(Self::Comma),
            _ => Err(invalid!("the decimal mark is \".\" or \",\"")),
        }
    }
}

impl fmt::Display for DecimalMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Point => ".",
            Self::Comma => ",",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reformatted<T: FromStr<Err = Invalid> + fmt::Display>(
        text: &str,
    ) -> Result<String, Invalid> {
        text.parse::<T>().map(|setting| setting.to_string())
    }

    #[test]
    fn settings_survive_their_text_form() {
        assert_eq!(reformatted::<TimeColumn>("Date, msg.Time").unwrap(), "date,msg.time");
        assert_eq!(reformatted::<TimeColumn>("None").unwrap(), "none");
        for format in ["s", "us", "%d/%m/%Y %H:%M"] {
            assert_eq!(reformatted::<TimeFormat>(format).unwrap(), format);
        }
        for zone in ["Europe/Berlin", "+02:00", "UTC"] {
            assert_eq!(reformatted::<Zone>(zone).unwrap(), zone);
        }
    }

    #[test]
    fn a_bad_setting_is_refused_with_an_example() {
        assert!(reformatted::<TimeFormat>("dd/MM/yyyy").unwrap_err().0.contains("%d/%m/%Y"));
        assert!(reformatted::<TimeFormat>("%Y-%").is_err());
        assert!(reformatted::<Zone>("Berlin").unwrap_err().0.contains("Europe/Berlin"));
        assert!(reformatted::<DecimalMark>(";").is_err());
    }
}
