//! What a topic shows of one stream: which columns, and which of the stored rows.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{AsArray, BooleanArray, RecordBatch},
    compute::and,
    datatypes::TimestampNanosecondType,
};

use runnel_catalog::{Catalog, Stream, Topic};
use runnel_error::Result;
use runnel_language::{RowFilter, Rows, Selection};
use runnel_model::{Invalid, Schema, TopicSettings};
use runnel_region::{Batch, StoredRows};

/// One stream, as seen through one topic.
pub(crate) struct StreamView<'a> {
    settings: &'a TopicSettings,
    filter: Option<Arc<RowFilter>>,
    /// All the columns, any of which the filter may read.
    pub(crate) schema: Schema,
    /// The columns that the topic delivers.
    pub(crate) shown: Schema,
}

/// The rows that pass the topic's times and filter.
pub(crate) struct FilteredRows {
    pub(crate) rows: Rows,
    /// Their positions.
    pub(crate) runs: Vec<Range<u64>>,
    pub(crate) failed: Vec<FailedRow>,
}

/// A row for which the topic's filter could not be computed.
pub(crate) struct FailedRow {
    pub(crate) position: u64,
    pub(crate) cause: Invalid,
    /// The row alone, with the columns that the topic delivers.
    pub(crate) row: RecordBatch,
}

impl FailedRow {
    pub(crate) fn run(&self) -> Range<u64> {
        self.position..self.position + 1
    }
}

impl<'a> StreamView<'a> {
    /// Fails if the topic's filter does not fit the stream.
    pub(crate) fn new(catalog: &Catalog, topic: &'a Topic, stream: &Stream) -> Result<Self> {
        Ok(Self { filter: catalog.filter_for(topic, stream)?, ..Self::unfiltered(topic, stream) })
    }

    /// The view without the topic's filter, for a caller that needs only the columns.
    pub(crate) fn unfiltered(topic: &'a Topic, stream: &Stream) -> Self {
        let schema = stream.subscribed_schema();
        let shown = topic.settings.columns_of(&schema);
        Self { settings: &topic.settings, filter: None, schema, shown }
    }

    /// Whether the topic shows all of a stored batch as it is, so that it need not be decoded.
    pub(crate) fn shows_as_stored(&self, batch: &Batch) -> bool {
        self.filter.is_none()
            && !batch.is_repacked()
            && self.settings.shows_whole(&batch.summary.times)
            && batch.summary.has_columns_of(&self.schema)
            && self.shown.columns().len() == self.schema.columns().len()
    }

    /// Decodes those of the batch's rows at `runs` that the topic shows, with these `columns`.
    pub(crate) fn read(
        &self,
        batch: &Batch,
        runs: &[Range<u64>],
        payload: &StoredRows,
        columns: &Schema,
    ) -> Result<FilteredRows> {
        let stored = batch.decode(payload)?;
        let is_whole = self.settings.shows_whole(&batch.summary.times);
        let mut parts = Vec::new();
        let mut shown_runs = Vec::new();
        let mut failed = Vec::new();
        for run in runs {
            let rows = batch.part(&stored, run, columns)?;
            let times = rows.batch.column(0).as_primitive::<TimestampNanosecondType>();
            let is_in_time = |time| is_whole || self.settings.times().contains(&time);
            let mut is_shown = BooleanArray::from_unary(times, is_in_time);
            if let Some(filter) = &self.filter {
                let Selection { passes, failures } =
                    filter.select(&batch.part(&stored, run, &self.schema)?)?;
                for (index, cause) in failures {
                    if is_shown.value(index) {
                        let row = self.shown.align(&rows.batch.slice(index, 1))?;
                        failed.push(FailedRow { position: run.start + index as u64, cause, row });
                    }
                }
                is_shown = and(&is_shown, &passes)?;
            }
            let slices = is_shown.values().set_slices();
            shown_runs.extend(
                slices.map(|(start, end)| run.start + start as u64..run.start + end as u64),
            );
            parts.push(rows.filter(&is_shown)?);
        }
        Ok(FilteredRows { rows: Rows::concat(columns, &parts)?, runs: shown_runs, failed })
    }
}
