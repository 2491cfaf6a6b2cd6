//! The types of PostgreSQL that values are shown as.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, IntervalUnit, TimeUnit};
use runnel_model::ColumnType;

/// The number of each is its OID.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PostgresType {
    Bool = 16,
    Bytea = 17,
    Int8 = 20,
    Int2 = 21,
    Int4 = 23,
    Text = 25,
    Float4 = 700,
    Float8 = 701,
    Varchar = 1043,
    Date = 1082,
    Time = 1083,
    Timestamp = 1114,
    Timestamptz = 1184,
    Interval = 1186,
    Numeric = 1700,
}

use PostgresType::*;

impl PostgresType {
    pub(crate) const ALL: [Self; 15] = [
        Bool,
        Bytea,
        Int8,
        Int2,
        Int4,
        Text,
        Float4,
        Float8,
        Varchar,
        Date,
        Time,
        Timestamp,
        Timestamptz,
        Interval,
        Numeric,
    ];

    /// A value of a type that PostgreSQL has no match for is shown as text.
    pub fn of(kind: &DataType) -> Self {
        match (kind, ColumnType::from_arrow(kind)) {
            (DataType::Int16, _) => Int2,
            (DataType::Timestamp(_, None), _) => Timestamp,
            (DataType::Time32(_) | DataType::Time64(_), _) => Time,
            (DataType::Interval(_) | DataType::Duration(_), _) => Interval,
            (_, Some(ColumnType::Boolean)) => Bool,
            (_, Some(ColumnType::Int32)) => Int4,
            (_, Some(ColumnType::Int64)) => Int8,
            (_, Some(ColumnType::Float)) => Float4,
            (_, Some(ColumnType::Double)) => Float8,
            (_, Some(ColumnType::Blob)) => Bytea,
            (_, Some(ColumnType::Timestamp)) => Timestamptz,
            (_, Some(ColumnType::Date)) => Date,
            (_, Some(ColumnType::Decimal { .. })) => Numeric,
            (_, Some(ColumnType::String) | None) => Text,
        }
    }

    pub fn with_oid(oid: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| *kind as u32 == oid)
    }

    /// The type that a parameter of this type has, until its value is known.
    pub fn arrow(self, zone: &str) -> DataType {
        match self {
            Bool => DataType::Boolean,
            Bytea => DataType::Binary,
            // A client may give any small number as a `smallint`, and would not expect it to overflow.
            Int2 | Int4 | Int8 => DataType::Int64,
            Text | Varchar => DataType::Utf8,
            Float4 => DataType::Float32,
            Float8 => DataType::Float64,
            Date => DataType::Date32,
            Time => DataType::Time64(TimeUnit::Nanosecond),
            Timestamp => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Timestamptz => DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into())),
            Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Numeric => DataType::Decimal128(DECIMAL128_MAX_PRECISION, 10),
        }
    }

    /// The size of a value in the binary format, or -1 if that varies.
    pub fn size(self) -> i16 {
        match self {
            Bool => 1,
            Int2 => 2,
            Int4 | Float4 | Date => 4,
            Int8 | Float8 | Time | Timestamp | Timestamptz => 8,
            Interval => 16,
            Bytea | Text | Varchar | Numeric => -1,
        }
    }

    /// The precision and the scale of a decimal, as PostgreSQL packs them, or else -1.
    pub fn modifier(kind: &DataType) -> i32 {
        match *kind {
            DataType::Decimal128(precision, scale @ 0..) => {
                (i32::from(precision) << 16 | i32::from(scale)) + 4
            }
            _ => -1,
        }
    }

    /// Its name in `pg_type`.
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Its name in standard SQL.
    pub(crate) fn sql_name(self) -> String {
        match self {
            Bool => "boolean",
            Int2 => "smallint",
            Int4 => "integer",
            Int8 => "bigint",
            Float4 => "real",
            Float8 => "double precision",
            Varchar => "character varying",
            Time => "time without time zone",
            Timestamp => "timestamp without time zone",
            Timestamptz => "timestamp with time zone",
            Bytea | Text | Date | Interval | Numeric => return self.name(),
        }
        .into()
    }
}
