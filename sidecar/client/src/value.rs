//! The values of a single row, and how they are gathered into columns.

use arrow::{
    array::{
        ArrayBuilder, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder,
        Float32Builder, Float64Builder, Int32Builder, Int64Builder, StringBuilder,
        TimestampNanosecondBuilder,
    },
    datatypes::{Decimal128Type, DecimalType},
};
use runnel_model::{ColumnType, limits};

/// One cell of a row. Booleans, numbers, `&str`, `&[u8]` and options of those convert into it.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Int32(i32),
    Int64(i64),
    Float(f32),
    Double(f64),
    String(&'a str),
    Blob(&'a [u8]),
    /// In nanoseconds since 1970.
    Timestamp(i64),
    /// In days since 1970.
    Date(i32),
    /// The unscaled value: 1234 is 12.34 in a column with a scale of 2.
    Decimal(i128),
}

macro_rules! conversions {
    ($($type:ty => $variant:ident),*) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}

conversions!(
    bool => Boolean, i32 => Int32, i64 => Int64, f32 => Float, f64 => Double,
    &'a str => String, &'a [u8] => Blob
);

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Value<'_> {
    /// Returns the value's size in a column of this type, or `None` if it does not fit the type.
    pub(crate) fn bytes_as(self, kind: ColumnType) -> Option<usize> {
        use ColumnType as Kind;
        match (self, kind) {
            (Self::String(text), Kind::String) => Some(text.len()),
            (Self::Blob(bytes), Kind::Blob) => Some(bytes.len()),
            (Self::Boolean(_), Kind::Boolean) => Some(0),
            (Self::Int32(_), Kind::Int32) | (Self::Float(_), Kind::Float) => Some(4),
            (Self::Int64(_), Kind::Int64)
            | (Self::Double(_), Kind::Double)
            | (Self::Timestamp(_), Kind::Timestamp) => Some(8),
            (Self::Date(days), Kind::Date) => limits::DATE_DAYS.contains(&days).then_some(4),
            (Self::Decimal(digits), Kind::Decimal { precision, .. }) => {
                Decimal128Type::is_valid_decimal_precision(digits, precision).then_some(16)
            }
            (Self::Null, _) => Some(kind.arrow().primitive_width().unwrap_or(0)),
            _ => None,
        }
    }

    /// Appends the value to a builder that was made for `kind`. The value must fit that type.
    pub(crate) fn append_to(self, column: &mut dyn ArrayBuilder, kind: ColumnType) {
        macro_rules! append {
            ($($variant:ident => $builder:ty),*) => {
                match kind {$(
                    ColumnType::$variant { .. } => {
                        let value = if let Self::$variant(value) = self { Some(value) } else { None };
                        if let Some(column) = column.as_any_mut().downcast_mut::<$builder>() {
                            column.append_option(value);
                        }
                    }
                )*}
            };
        }
        append!(
            Boolean => BooleanBuilder, Int32 => Int32Builder, Int64 => Int64Builder,
            Float => Float32Builder, Double => Float64Builder, String => StringBuilder,
            Blob => BinaryBuilder, Timestamp => TimestampNanosecondBuilder, Date => Date32Builder,
            Decimal => Decimal128Builder
        );
    }
}
