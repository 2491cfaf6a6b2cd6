//! Gathers evidence about each column until it is decided how to read it.

use std::collections::HashSet;

use arrow::{
    array::{Array, ArrayRef, AsArray},
    datatypes::{DataType, Field, TimestampNanosecondType},
};
use indexmap::IndexMap;
use runnel_model::{
    ColumnType, EVENT_TIME, Invalid, Name, OFFSET, convert, invalid, limits, time::Precision,
};
use runnel_records::{Chunk, Example, Heading, Locations, Rules, TextColumn, Values, cast_to_text};

use crate::{
    time::{self, NameMatch, TimeEvidence},
    value::ValueEvidence,
};

/// The columns that `runnel consume` adds to the stream's own.
const DELIVERY_COLUMNS: [&str; 3] = ["_stream", "_partition", "_offset"];
const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// The evidence about all the columns of one input.
#[derive(Default)]
pub(crate) struct Profile {
    pub(crate) columns: IndexMap<Name, ColumnProfile>,
    /// The entries of the `drop` setting that have matched a column.
    pub(crate) dropped: HashSet<Name>,
    /// If the input is Runnel's own output, the columns that only say where a row was stored.
    pub(crate) metadata_columns: Vec<Name>,
    /// Whether any row has been observed. Broken lines do not count.
    pub(crate) has_rows: bool,
}

/// The evidence about one column.
pub(crate) struct ColumnProfile {
    pub(crate) heading: Heading,
    pub(crate) times: TimeEvidence,
    /// `None` if the column is not text, and so has a type already.
    pub(crate) values: Option<ValueEvidence>,
    has_typed_values: bool,
    /// Whether its name, the settings or the stream suggest that it holds times. All its values are
    /// then examined, even if the first are not times.
    pub(crate) is_likely_time: bool,
    /// Whether it has been decided how to read the column.
    pub(crate) is_decided: bool,
    /// Whether it was decided to be data, but later values could show that it is the time or its
    /// zone.
    pub(crate) may_affect_time: bool,
}

impl Profile {
    pub(crate) fn is_own_output(&self) -> bool {
        !self.metadata_columns.is_empty()
    }

    pub(crate) fn observe(&mut self, chunk: &Chunk, rules: &Rules) -> Result<(), Invalid> {
        self.has_rows |= chunk.row_count() > 0;
        if self.columns.is_empty() {
            self.metadata_columns = metadata_columns(chunk, rules);
        }
        self.dropped.extend(chunk.dropped.iter().cloned());
        let is_exact = self.is_own_output();
        for (name, (heading, values)) in &chunk.columns {
            let column = self
                .columns
                .entry(name.clone())
                .or_insert_with(|| ColumnProfile::new(heading, values, rules));
            match values {
                _ if column.is_decided && !column.may_affect_time => {}
                Values::Text(texts) if column.is_decided => {
                    column.observe_times(texts, &chunk.locations, rules)
                }
                Values::Text(texts) => {
                    column.observe_texts(texts, &chunk.locations, is_exact, rules)
                }
                Values::Typed(field, array) => {
                    column.observe_typed(field, array, &chunk.locations, rules)?
                }
            }
        }
        match self.columns.len() > limits::COLUMNS {
            true => Err(invalid!(
                "{}: over the limit of {} columns",
                chunk.locations.of(0),
                limits::COLUMNS
            )),
            false => Ok(()),
        }
    }
}

impl ColumnProfile {
    fn new(heading: &Heading, values: &Values, rules: &Rules) -> Self {
        let holds_times = rules
            .stream_column(&heading.name)
            .is_some_and(|column| column.kind == ColumnType::Timestamp);
        Self {
            heading: heading.clone(),
            times: TimeEvidence::default(),
            values: matches!(values, Values::Text(_)).then(ValueEvidence::default),
            is_likely_time: holds_times || is_likely_time(heading, rules),
            has_typed_values: false,
            is_decided: false,
            may_affect_time: false,
        }
    }

    pub(crate) fn has_values(&self) -> bool {
        self.values.as_ref().map_or(self.has_typed_values, |values| !values.is_empty())
    }

    fn observe_texts(
        &mut self,
        texts: &TextColumn,
        locations: &Locations,
        is_exact: bool,
        rules: &Rules,
    ) {
        if let Some(values) = &mut self.values {
            for (row, cell) in texts.cells().enumerate() {
                values.observe(cell, locations.of(row), is_exact, rules);
            }
        }
        self.observe_times(texts, locations, rules);
    }

    fn observe_times(&mut self, texts: &TextColumn, locations: &Locations, rules: &Rules) {
        for (row, cell) in texts.cells().enumerate() {
            if !self.is_likely_time && self.times.is_ruled_out() {
                return;
            }
            if let Some(text) = time::time_text(cell.text, rules) {
                self.times.observe(text, locations.of(row), rules);
            }
        }
    }

    fn observe_typed(
        &mut self,
        field: &Field,
        array: &ArrayRef,
        locations: &Locations,
        rules: &Rules,
    ) -> Result<(), Invalid> {
        self.has_typed_values |= array.logical_null_count() < array.len();
        match ColumnType::from_arrow(array.data_type()) {
            Some(ColumnType::Timestamp) => {
                let count = array.len() - array.logical_null_count();
                // A time that is out of range is ignored here, and refused when the column is
                // converted.
                let nanos = convert(array, ColumnType::Timestamp, Precision::default()).ok();
                let nanos = nanos
                    .iter()
                    .flat_map(|nanos| nanos.as_primitive::<TimestampNanosecondType>())
                    .flatten();
                let midnights = nanos.take_while(|nanos| nanos % NANOS_PER_DAY == 0).count();
                let first = Example { location: locations.of(0), text: String::new() };
                let is_local = matches!(array.data_type(), DataType::Timestamp(_, None));
                self.times.observe_timestamps(count, midnights, is_local, first);
            }
            Some(ColumnType::Boolean | ColumnType::Blob) | None => {}
            Some(_) if !self.is_likely_time && self.times.is_ruled_out() => {}
            Some(_) => {
                // Casting to text is slow, so cast only the first few values unless the column is
                // likely to hold times.
                let leading_nulls = array
                    .logical_nulls()
                    .and_then(|nulls| nulls.valid_indices().next())
                    .unwrap_or(0);
                let start = array.slice(
                    leading_nulls,
                    (array.len() - leading_nulls).min(time::MAX_VALUES_WITHOUT_TIME),
                );
                self.observe_times(
                    &cast_to_text(field, if self.is_likely_time { array } else { &start })?,
                    locations,
                    rules,
                );
            }
        }
        Ok(())
    }
}

/// Recognises Runnel's own output, and returns its columns that are not data. The output of a scan
/// starts with `offset` and `event_time`, and that of a consumer has the [`DELIVERY_COLUMNS`].
fn metadata_columns(chunk: &Chunk, rules: &Rules) -> Vec<Name> {
    let names: Vec<&str> = chunk.columns.keys().map(|name| &**name).collect();
    let has_offsets = || match chunk.columns.get(OFFSET) {
        Some((_, Values::Text(texts))) => {
            texts.cells().all(|cell| cell.text.parse::<u64>().is_ok())
        }
        Some((_, Values::Typed(_, array))) => {
            matches!(array.data_type(), DataType::Int64 | DataType::UInt64)
        }
        None => false,
    };
    let is_scan = names.starts_with(&[OFFSET, EVENT_TIME])
        && has_offsets()
        && rules.stream_column("offset_").is_none_or(|_| names.contains(&"offset_"));
    let is_delivery =
        names.contains(&EVENT_TIME) && DELIVERY_COLUMNS.iter().all(|name| names.contains(name));
    let is_metadata = |name: &&Name| {
        is_scan && ***name == *OFFSET
            || is_delivery
                && DELIVERY_COLUMNS.contains(&&***name)
                && rules.stream_column(name).is_none()
    };
    chunk.columns.keys().filter(is_metadata).cloned().collect()
}

/// Whether a column's name or the settings suggest that it is the time, a part of it, or its zone.
fn is_likely_time(heading: &Heading, rules: &Rules) -> bool {
    NameMatch::of(heading) > NameMatch::None
        || time::is_zone_name(heading)
        || time::is_part_name(&heading.name)
        || rules.named_time_columns().iter().any(|name| heading.is_called(name))
}
