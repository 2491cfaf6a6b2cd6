//! Builds an Arrow column from stored values. It is the inverse of
//! [`Values`](crate::values::Values).

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Float32Builder,
    Float64Builder, Int32Builder, Int64Builder, StringBuilder,
};
use jiff::civil;
use runnel_model::{ColumnType, Invalid, invalid};

use super::{device::Source, get::Get, page::Page};
use crate::values::EPOCH;

/// The size that each cell adds to a batch, not counting the bytes of a string or a blob.
pub(super) const CELL_BYTES: usize = 8;

pub(super) enum Builder {
    Boolean(BooleanBuilder),
    Int32(Int32Builder),
    /// Also used for timestamps, in the file's precision.
    Int64(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Date(Date32Builder),
    Blob(BinaryBuilder),
    /// Also used for decimals, which are stored as text.
    String(StringBuilder),
}

impl Builder {
    pub(super) fn new(kind: ColumnType) -> Self {
        match kind {
            ColumnType::Boolean => Self::Boolean(BooleanBuilder::new()),
            ColumnType::Int32 => Self::Int32(Int32Builder::new()),
            ColumnType::Int64 | ColumnType::Timestamp => Self::Int64(Int64Builder::new()),
            ColumnType::Float => Self::Float(Float32Builder::new()),
            ColumnType::Double => Self::Double(Float64Builder::new()),
            ColumnType::Date => Self::Date(Date32Builder::new()),
            ColumnType::Blob => Self::Blob(BinaryBuilder::new()),
            ColumnType::String | ColumnType::Decimal { .. } => Self::String(StringBuilder::new()),
        }
    }

    /// Appends the next cell of `source`, and returns its approximate size.
    pub(super) fn append(&mut self, source: &mut Source) -> Result<usize, Invalid> {
        let text_bytes = match (self, source) {
            (Self::String(builder), Source::Tag(tag)) => {
                builder.append_value(&*tag);
                tag.len()
            }
            (builder, Source::Field(cells)) => builder.append_plain(cells.next()?)?,
            (builder, _) => builder.append_plain(None)?,
        };
        Ok(CELL_BYTES + text_bytes)
    }

    /// Appends the next value of `page`, or null if there is no page. Returns the value's length if
    /// it is a string or a blob, and otherwise 0.
    fn append_plain(&mut self, page: Option<&mut Page>) -> Result<usize, Invalid> {
        match self {
            Self::Boolean(builder) => builder.append_option(page.map(get_boolean).transpose()?),
            Self::Int32(builder) => builder.append_option(page.map(Get::get_varint).transpose()?),
            Self::Int64(builder) => builder.append_option(page.map(Get::get_i64).transpose()?),
            Self::Float(builder) => {
                builder.append_option(page.map(Get::get_u32).transpose()?.map(f32::from_bits));
            }
            Self::Double(builder) => {
                builder.append_option(page.map(Get::get_u64).transpose()?.map(f64::from_bits));
            }
            Self::Date(builder) => builder.append_option(page.map(get_days).transpose()?),
            Self::Blob(builder) => {
                let blob = page.map(Get::get_blob).transpose()?;
                builder.append_option(blob.as_ref());
                return Ok(blob.map_or(0, |blob| blob.len()));
            }
            Self::String(builder) => {
                let text = page.map(Get::get_text).transpose()?;
                builder.append_option(text.as_ref());
                return Ok(text.map_or(0, |text| text.len()));
            }
        }
        Ok(0)
    }

    pub(super) fn finish(&mut self) -> ArrayRef {
        let builder: &mut dyn ArrayBuilder = match self {
            Self::Boolean(builder) => builder,
            Self::Int32(builder) => builder,
            Self::Int64(builder) => builder,
            Self::Float(builder) => builder,
            Self::Double(builder) => builder,
            Self::Date(builder) => builder,
            Self::Blob(builder) => builder,
            Self::String(builder) => builder,
        };
        builder.finish()
    }
}

fn get_boolean(page: &mut Page) -> Result<bool, Invalid> {
    match page.get_u8()? {
        0 => Ok(false),
        1 => Ok(true),
        other => Err(invalid!("{other} is not a boolean")),
    }
}

fn get_days(page: &mut Page) -> Result<i32, Invalid> {
    let digits: i32 = page.get_varint()?;
    let date = i16::try_from(digits / 10_000).ok().and_then(|year| {
        civil::Date::new(year, (digits / 100 % 100) as i8, (digits % 100) as i8).ok()
    });
    let date = date.ok_or_else(|| invalid!("{digits} is not a date"))?;
    Ok((date - EPOCH).get_days())
}
