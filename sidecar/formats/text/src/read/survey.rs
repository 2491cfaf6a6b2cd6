//! The evidence on each column that has no reading yet.

use std::collections::HashSet;

use arrow::{
    array::{Array, ArrayRef, AsArray},
    datatypes::{DataType, Field, TimestampNanosecondType},
};
use indexmap::IndexMap;
use runnel_model::{
    ColumnType, EVENT_TIME, Invalid, Name, OFFSET, convert, invalid, limits, time::Precision,
};

use super::{
    Chunk, Rules,
    chunk::{Example, Heading, Places, Texts, Values},
    time::{self, TimeEvidence},
    typed,
    value::ValueEvidence,
};

/// What a consumer's output has beside the stream's columns.
const DELIVERY_COLUMNS: [&str; 3] = ["_stream", "_partition", "_offset"];
const NANOS_PER_DAY: i64 = 86_400_000_000_000;

#[derive(Default)]
pub(super) struct Survey {
    pub(super) columns: IndexMap<Name, Surveyed>,
    /// The entries of `drop` that have named a column.
    pub(super) dropped: HashSet<Name>,
    /// If the input is Runnel's own output, the columns that only say where a row was stored.
    pub(super) bookkeeping: Vec<Name>,
}

pub(super) struct Surveyed {
    pub(super) heading: Heading,
    pub(super) times: TimeEvidence,
    /// None if the column has a type already.
    pub(super) values: Option<ValueEvidence>,
    has_typed_values: bool,
    /// Whether more than its values suggests that it holds times.
    pub(super) is_watched: bool,
    /// Whether it has a reading, so that there is nothing more to learn.
    pub(super) is_settled: bool,
    /// Whether it is settled as data, but later values could show that it is the time, or its zone.
    pub(super) bears_on_time: bool,
}

impl Survey {
    pub(super) fn is_own_output(&self) -> bool {
        !self.bookkeeping.is_empty()
    }

    pub(super) fn observe(&mut self, chunk: &Chunk, rules: &Rules) -> Result<(), Invalid> {
        if self.columns.is_empty() {
            self.bookkeeping = bookkeeping(chunk, rules);
        }
        self.dropped.extend(chunk.dropped.iter().cloned());
        let is_exact = self.is_own_output();
        for (name, (heading, values)) in &chunk.columns {
            let column = self
                .columns
                .entry(name.clone())
                .or_insert_with(|| Surveyed::new(heading, values, rules));
            match values {
                _ if column.is_settled && !column.bears_on_time => {}
                Values::Text(texts) if column.is_settled => {
                    column.observe_times(texts, &chunk.places, rules)
                }
                Values::Text(texts) => column.observe_texts(texts, &chunk.places, is_exact, rules),
                Values::Typed(field, array) => {
                    column.observe_typed(field, array, &chunk.places, rules)?
                }
            }
        }
        match self.columns.len() > limits::COLUMNS {
            true => Err(invalid!(
                "{}: over the limit of {} columns",
                chunk.places.of(0),
                limits::COLUMNS
            )),
            false => Ok(()),
        }
    }
}

impl Surveyed {
    fn new(heading: &Heading, values: &Values, rules: &Rules) -> Self {
        let holds_times =
            rules.held(&heading.name).is_some_and(|column| column.kind == ColumnType::Timestamp);
        Self {
            heading: heading.clone(),
            times: TimeEvidence::default(),
            values: matches!(values, Values::Text(_)).then(ValueEvidence::default),
            is_watched: holds_times || time::is_worth_watching(heading, rules),
            has_typed_values: false,
            is_settled: false,
            bears_on_time: false,
        }
    }

    pub(super) fn has_values(&self) -> bool {
        self.values.as_ref().map_or(self.has_typed_values, |values| !values.is_empty())
    }

    fn observe_texts(&mut self, texts: &Texts, places: &Places, is_exact: bool, rules: &Rules) {
        if let Some(values) = &mut self.values {
            for (row, cell) in texts.cells().enumerate() {
                values.observe(cell, places.of(row), is_exact, rules);
            }
        }
        self.observe_times(texts, places, rules);
    }

    fn observe_times(&mut self, texts: &Texts, places: &Places, rules: &Rules) {
        for (row, cell) in texts.cells().enumerate() {
            if !self.is_watched && self.times.is_hopeless() {
                return;
            }
            if let Some(text) = time::value(cell.text, rules) {
                self.times.observe(text, places.of(row), rules);
            }
        }
    }

    fn observe_typed(
        &mut self,
        field: &Field,
        array: &ArrayRef,
        places: &Places,
        rules: &Rules,
    ) -> Result<(), Invalid> {
        self.has_typed_values |= array.logical_null_count() < array.len();
        match ColumnType::holding(array.data_type()) {
            Some(ColumnType::Timestamp) => {
                let count = array.len() - array.logical_null_count();
                // One that is out of range is refused when it is read.
                let nanos = convert(array, ColumnType::Timestamp, Precision::default()).ok();
                let nanos = nanos
                    .iter()
                    .flat_map(|nanos| nanos.as_primitive::<TimestampNanosecondType>())
                    .flatten();
                let midnights = nanos.take_while(|nanos| nanos % NANOS_PER_DAY == 0).count();
                let first = Example { place: places.of(0), text: String::new() };
                let is_local = matches!(array.data_type(), DataType::Timestamp(_, None));
                self.times.observe_timestamps(count, midnights, is_local, first);
            }
            Some(ColumnType::Boolean | ColumnType::Blob) | None => {}
            Some(_) => {
                // Spelling values out is slow, and the first few show whether a column is worth it.
                let leading_nulls = array
                    .logical_nulls()
                    .and_then(|nulls| nulls.valid_indices().next())
                    .unwrap_or(0);
                let start =
                    array.slice(leading_nulls, (array.len() - leading_nulls).min(time::PATIENCE));
                self.observe_times(
                    &typed::spelt_out(field, if self.is_watched { array } else { &start })?,
                    places,
                    rules,
                );
            }
        }
        Ok(())
    }
}

/// A scan starts with `offset` and `event_time`, and a consumer's output has its own three columns.
fn bookkeeping(chunk: &Chunk, rules: &Rules) -> Vec<Name> {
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
        && rules.held("offset_").is_none_or(|_| names.contains(&"offset_"));
    let is_delivery =
        names.contains(&EVENT_TIME) && DELIVERY_COLUMNS.iter().all(|name| names.contains(name));
    let is_bookkeeping = |name: &&Name| {
        is_scan && ***name == *OFFSET
            || is_delivery && DELIVERY_COLUMNS.contains(&&***name) && rules.held(name).is_none()
    };
    chunk.columns.keys().filter(is_bookkeeping).cloned().collect()
}
