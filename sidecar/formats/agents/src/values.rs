//! The values of one column, in the type that they came in.

use std::{borrow::Cow, sync::Arc};

use arrow::array::{
    ArrayBuilder, ArrayRef, AsArray, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder,
    TimestampNanosecondBuilder,
};
use runnel_model::{ColumnType, Invalid, strict_cast};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value<'a> {
    Double(f64),
    Integer(i64),
    /// An integer that is too great for an `int64`.
    Huge(u64),
    Boolean(bool),
    Text(Cow<'a, str>),
    Time(i64),
    Null(ColumnType),
}

impl<'a> Value<'a> {
    /// Empty text is null, since protobuf cannot tell the two apart.
    pub(crate) fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Some(text.into())
            .filter(|text| !text.is_empty())
            .map_or(Self::Null(ColumnType::String), Self::Text)
    }

    pub(crate) fn double(number: Option<f64>) -> Self {
        number.map_or(Self::Null(ColumnType::Double), Self::Double)
    }

    pub(crate) fn unsigned(number: u64) -> Self {
        number.try_into().map_or(Self::Huge(number), Self::Integer)
    }

    pub(crate) fn kind(&self) -> ColumnType {
        match self {
            Self::Double(_) => ColumnType::Double,
            Self::Integer(_) | Self::Huge(_) => ColumnType::Int64,
            Self::Boolean(_) => ColumnType::Boolean,
            Self::Text(_) => ColumnType::String,
            Self::Time(_) => ColumnType::Timestamp,
            Self::Null(kind) => *kind,
        }
    }

    pub(crate) fn to_text(&self) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Double(number) => format!("{number:?}").into(),
            Self::Integer(number) | Self::Time(number) => number.to_string().into(),
            Self::Huge(number) => number.to_string().into(),
            Self::Boolean(flag) => flag.to_string().into(),
            Self::Text(text) => Cow::Borrowed(text),
            Self::Null(_) => return None,
        })
    }
}

pub(crate) enum Values {
    Doubles(Float64Builder),
    Integers(Int64Builder),
    Booleans(BooleanBuilder),
    Texts(StringBuilder),
    Times(TimestampNanosecondBuilder),
    /// Values of several types as text, for the node to parse, and the type that a new column gets.
    Mixed(StringBuilder, ColumnType),
}

impl Values {
    pub(crate) fn new(kind: ColumnType) -> Self {
        match kind {
            ColumnType::Double => Self::Doubles(Float64Builder::with_capacity(0)),
            ColumnType::Int64 => Self::Integers(Int64Builder::with_capacity(0)),
            ColumnType::Boolean => Self::Booleans(BooleanBuilder::with_capacity(0)),
            ColumnType::Timestamp => Self::Times(
                TimestampNanosecondBuilder::with_capacity(0).with_data_type(kind.arrow()),
            ),
            _ => Self::Texts(StringBuilder::with_capacity(0, 0)),
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, value: &Value<'_>) -> Result<(), Invalid> {
        match (&mut *self, value) {
            (Self::Doubles(all), Value::Double(number)) => all.append_value(*number),
            (Self::Integers(all), Value::Integer(number)) => all.append_value(*number),
            (Self::Booleans(all), Value::Boolean(flag)) => all.append_value(*flag),
            (Self::Texts(all), Value::Text(text)) => all.append_value(text),
            (Self::Times(all), Value::Time(nanos)) => all.append_value(*nanos),
            (_, Value::Null(_)) => self.push_nulls(1),
            (Self::Mixed(all, guess), _) => {
                if (*guess, value.kind()) == (ColumnType::Int64, ColumnType::Double) {
                    *guess = ColumnType::Double;
                }
                all.append_option(value.to_text());
            }
            _ => return self.mix().and_then(|()| self.push(value)),
        }
        Ok(())
    }

    pub(crate) fn push_nulls(&mut self, count: usize) {
        match self {
            Self::Doubles(all) => all.append_nulls(count),
            Self::Integers(all) => all.append_nulls(count),
            Self::Booleans(all) => all.append_nulls(count),
            Self::Texts(all) | Self::Mixed(all, _) => all.append_nulls(count),
            Self::Times(all) => all.append_nulls(count),
        }
    }

    pub(crate) fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Doubles(all) => Arc::new(all.finish()),
            Self::Integers(all) => Arc::new(all.finish()),
            Self::Booleans(all) => Arc::new(all.finish()),
            Self::Texts(all) | Self::Mixed(all, _) => ArrayBuilder::finish(all),
            Self::Times(all) => Arc::new(all.finish()),
        }
    }

    #[cold]
    fn mix(&mut self) -> Result<(), Invalid> {
        let so_far = self.finish();
        let mut texts = StringBuilder::new();
        texts.extend(strict_cast(&so_far, &ColumnType::String.arrow())?.as_string::<i32>());
        *self = Self::Mixed(
            texts,
            ColumnType::from_arrow(so_far.data_type()).unwrap_or(ColumnType::String),
        );
        Ok(())
    }
}
