//! The stream `_rejected`, in which each database keeps the rows that could not be used.

use std::{borrow::Cow, sync::Arc};

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampNanosecondArray};

use crate::{
    column::{Category, Column, ColumnType},
    invalid,
    invalid::Invalid,
    json_row::JsonRow,
    limits,
    name::{Name, StreamName},
    retention::Retention,
    schema::Schema,
};

/// The stream's name within its database.
pub const TABLE: &str = "_rejected";

/// How much the stream keeps. No reader can hold rows back beyond this.
pub const RETENTION: Retention = Retention {
    bytes: Some(limits::REJECTED_BYTES as u64),
    ms: Some(limits::REJECTED_AGE.as_millis() as u64),
};

/// Why a row was set aside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// A pipeline could not compute the row's result.
    Failed,
    /// The row reached a pipeline after its window or its matches were gone.
    Late,
    /// A write could not convert the row.
    Invalid,
    /// A consumer rejected the row.
    Rejected,
    /// The row's message had been delivered as often as its group allows.
    MaxDeliveries,
}

impl Reason {
    /// The value of the column `reason`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Late => "late",
            Self::Invalid => "invalid",
            Self::Rejected => "rejected",
            Self::MaxDeliveries => "max_deliveries",
        }
    }
}

/// One row of `_rejected`, apart from its time and its source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RejectedRow {
    pub reason: Reason,
    pub error: String,
    /// The row as a JSON object.
    pub row: String,
}

impl StreamName {
    /// Whether this names a database's `_rejected`.
    pub fn is_rejected(&self) -> bool {
        **self.table() == *TABLE
    }

    /// Fails for `_rejected`, which no client may write, declare, define or delete.
    pub fn check_not_reserved(&self) -> Result<(), Invalid> {
        if self.is_rejected() {
            return Err(invalid!(
                "{self} can only be read: Runnel keeps the rows that could not be used in it"
            ));
        }
        Ok(())
    }

    /// The name of `_rejected` in the same database.
    pub fn rejected(&self) -> Self {
        self.with_table(Name::builtin(TABLE))
    }
}

/// The columns of `_rejected`. Its `event_time` is when a row was set aside.
pub fn schema() -> Schema {
    let text = |name| Column {
        name: Name::builtin(name),
        kind: ColumnType::String,
        category: Category::Field,
    };
    let time = Schema::default().columns().to_vec();
    [time, ["source", "reason", "error", "row"].map(text).into()].concat().into()
}

/// Makes a batch of `_rejected`. `source` is the stream that the rows were written to or consumed
/// from, or the definition that could not use them. An error or a row that is too long is cut.
pub fn batch(
    source: &StreamName,
    rows: &[RejectedRow],
    now_nanos: i64,
) -> Result<RecordBatch, Invalid> {
    let source = source.to_string();
    let times = TimestampNanosecondArray::from_value(now_nanos, rows.len());
    let columns: Vec<ArrayRef> = vec![
        Arc::new(times.with_data_type(ColumnType::Timestamp.arrow())),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|_| &source))),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.reason.name()))),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| cut_error(&row.error)))),
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| cut_row(&row.row)))),
    ];
    Ok(RecordBatch::try_new(schema().arrow().clone(), columns)?)
}

pub(crate) fn cut_error(error: &str) -> &str {
    &error[..error.floor_char_boundary(limits::REJECTED_ERROR_BYTES)]
}

/// Returns `row`, or an object with its start if it is too large for a row of `_rejected`.
pub(crate) fn cut_row(row: &str) -> Cow<'_, str> {
    if row.len() <= limits::REJECTED_ROW_BYTES {
        return row.into();
    }
    let mut object = JsonRow::default();
    let start = &row[..row.floor_char_boundary(limits::REJECTED_ROW_START_BYTES)];
    object.push_string("truncated", start);
    object.finish().into()
}
