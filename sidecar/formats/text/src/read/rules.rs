//! What is known before the input is read: the user's options, and the stream.

use std::{collections::HashMap, sync::Arc};

use jiff::tz::TimeZone;
use runnel_model::{
    Column, ColumnType, InputSettings, Invalid, Name, TimeColumn, Zone, invalid, time::Precision,
};

use super::chunk::Heading;

/// What the user has said of this input, by flags or HTTP parameters.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub settings: InputSettings,
    pub tags: Vec<Name>,
    /// Counted from 1.
    pub header_line: Option<u64>,
}

/// The stream that the rows are for.
#[derive(Debug, Clone, Default)]
pub struct Target {
    /// Empty if it does not exist yet.
    pub columns: Vec<Column>,
    pub precision: Precision,
    /// Whether it may have other columns than these, which must then be sent as text.
    pub may_be_outdated: bool,
    pub refuses_new_columns: bool,
    /// Its `spec.input`.
    pub defaults: InputSettings,
}

pub struct Rules {
    /// An option that does not apply to the input is refused. A stream's default is not.
    pub(super) options: Options,
    /// The options, with the stream's defaults for those left out.
    pub(super) settings: InputSettings,
    pub(super) zone: Option<TimeZone>,
    pub(super) target: Target,
    pub(super) now_nanos: i64,
    held: HashMap<Name, Column>,
}

impl Rules {
    pub fn new(options: Options, target: Target, now_nanos: i64) -> Result<Arc<Self>, Invalid> {
        options.settings.check()?;
        let settings = options.settings.clone().or(target.defaults.clone());
        let zone = settings.time_zone.as_ref().map(Zone::rules).transpose()?;
        let held = target.columns.iter().map(|column| (column.name.clone(), column.clone()));
        let held = held.collect();
        Ok(Arc::new(Self { options, settings, zone, target, now_nanos, held }))
    }

    /// Whether the column at this path of keys is to be left out.
    pub fn drops(&self, keys: &[&str]) -> bool {
        let is_dropped =
            |heading: Heading| self.settings.drop.iter().any(|name| heading.is_within(name));
        (1..=keys.len()).any(|length| Heading::nested(&keys[..length]).is_ok_and(is_dropped))
    }

    /// The stream's column of this name, unless that is its time.
    pub(super) fn held(&self, name: &str) -> Option<&Column> {
        self.held.get(name).filter(|column| *column.name != *runnel_model::EVENT_TIME)
    }

    pub(super) fn holds_as_text(&self, name: &str) -> bool {
        self.held(name).is_some_and(|column| column.kind == ColumnType::String)
    }

    pub(super) fn named_time_columns(&self) -> &[Name] {
        match &self.settings.time_column {
            Some(TimeColumn::Named(names)) => names,
            _ => &[],
        }
    }

    /// Whether the user has said that `text` is null, in any column.
    pub(super) fn is_null_word(&self, text: &str) -> bool {
        self.settings.null_words.iter().any(|word| word == text)
    }

    /// The text to read as a number or a time. None if it stands for null in such a column.
    pub(super) fn value<'a>(&self, text: &'a str) -> Option<&'a str> {
        runnel_model::text::value(Some(text.trim_ascii())).filter(|text| !self.is_null_word(text))
    }

    /// Refuses the options that are for other kinds of input.
    pub(super) fn check_options_for(&self, kind: InputKind) -> Result<(), Invalid> {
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum InputKind {
    Csv,
    Json,
    Typed,
}
