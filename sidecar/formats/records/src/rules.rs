//! What is known before the input is read: the user's options, and the target stream.

use std::{collections::HashMap, sync::Arc};

use jiff::tz::TimeZone;
use runnel_model::{
    BadRows, Column, ColumnType, InputSettings, Invalid, Name, Target, TimeColumn, Zone, invalid,
};

use crate::heading::Heading;

/// The options that the user has given for this input, as flags or HTTP parameters.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub settings: InputSettings,
    /// The columns to store as tags.
    pub tags: Vec<Name>,
    /// The line of a CSV file's header, counted from 1.
    pub header_line: Option<u64>,
}

/// The user's options and the target stream together. Every step of reading consults them.
pub struct Rules {
    /// Only what the user has given. This is kept apart from `settings` because an option that does
    /// not apply to the input is refused, while a stream's default is ignored.
    pub options: Options,
    /// The user's settings, with the stream's defaults for those left out.
    pub settings: InputSettings,
    /// The time zone that `settings` names.
    pub zone: Option<TimeZone>,
    pub target: Target,
    /// The current time, by which a number is judged to be a plausible time.
    pub now_nanos: i64,
    stream_columns: HashMap<Name, Column>,
}

impl Rules {
    /// Fails if a setting is over a limit, or names an unknown time zone.
    pub fn new(options: Options, target: Target, now_nanos: i64) -> Result<Arc<Self>, Invalid> {
        options.settings.check()?;
        let settings = options.settings.clone().or(target.defaults.clone());
        let zone = settings.time_zone.as_ref().map(Zone::rules).transpose()?;
        let stream_columns =
            target.columns.iter().map(|column| (column.name.clone(), column.clone()));
        let stream_columns = stream_columns.collect();
        Ok(Arc::new(Self { options, settings, zone, target, now_nanos, stream_columns }))
    }

    /// Whether a bad row is set aside. If not, it fails the write.
    #[inline]
    pub fn sets_aside(&self) -> bool {
        self.settings.bad_rows == Some(BadRows::SetAside)
    }

    /// Whether the `drop` setting removes the column at this path of keys.
    pub fn drops(&self, keys: &[&str]) -> bool {
        let is_dropped =
            |heading: Heading| self.settings.drop.iter().any(|name| heading.is_within(name));
        (1..=keys.len()).any(|length| Heading::nested(&keys[..length]).is_ok_and(is_dropped))
    }

    /// Whether the `drop` setting removes this column. The entries that match it are added to
    /// `dropped`.
    pub(crate) fn note_if_dropped(&self, heading: &Heading, dropped: &mut Vec<Name>) -> bool {
        let mut is_named = false;
        for name in self.settings.drop.iter().filter(|name| heading.is_within(name)) {
            is_named = true;
            if !dropped.contains(name) {
                dropped.push(name.clone());
            }
        }
        is_named
    }

    /// The stream's column with this name, other than `event_time`.
    pub fn stream_column(&self, name: &str) -> Option<&Column> {
        self.stream_columns.get(name).filter(|column| *column.name != *runnel_model::EVENT_TIME)
    }

    /// Whether the stream has a string column with this name.
    pub fn has_string_column(&self, name: &str) -> bool {
        self.stream_column(name).is_some_and(|column| column.kind == ColumnType::String)
    }

    /// The time columns that the settings name, if any.
    pub fn named_time_columns(&self) -> &[Name] {
        match &self.settings.time_column {
            Some(TimeColumn::Named(names)) => names,
            _ => &[],
        }
    }

    /// Whether the settings declare that `text` means null, in columns of any type.
    #[inline]
    pub fn is_null_word(&self, text: &str) -> bool {
        self.settings.null_words.iter().any(|word| word == text)
    }

    /// Trims a cell for a column that is not a string. Returns `None` if the cell means null there.
    #[inline]
    pub fn value<'a>(&self, text: &'a str) -> Option<&'a str> {
        runnel_model::text::value(Some(text.trim_ascii())).filter(|text| !self.is_null_word(text))
    }

    /// Fails if the user has given an option that does not apply to this kind of input.
    pub fn check_options_for(&self, kind: InputKind) -> Result<(), Invalid> {
        let Options { settings, header_line, .. } = &self.options;
        let is_typed = kind == InputKind::Typed;
        let misplaced = [
            (header_line.is_some() && kind != InputKind::Csv, "--header-line is for CSV"),
            (settings.records.is_some() && kind != InputKind::Json, "--records is for JSON"),
            (settings.decimal.is_some() && is_typed, "--decimal is for CSV and JSON"),
            (!settings.null_words.is_empty() && is_typed, "--null is for CSV and JSON"),
        ];
        match misplaced.iter().find(|(is_misplaced, _)| *is_misplaced) {
            Some((_, message)) => Err(invalid!("{message} only")),
            None => Ok(()),
        }
    }
}

/// The kinds of input. `Typed` is Arrow, Parquet and the like.
#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    Csv,
    Json,
    Typed,
}
