//! Makes chunks from rows that already have types, as from Parquet or Arrow.

use std::{borrow::Cow, collections::HashSet, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, StringArray, make_array},
    buffer::NullBuffer,
    compute::{cast, kernels::length::length},
    datatypes::{DataType, Field, FieldRef, Int64Type, TimeUnit},
    error::ArrowError,
    json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder},
};
use indexmap::IndexMap;
use runnel_model::{
    ColumnType, Invalid, invalid, invalid::request_too_large, ipc, limits, strict_cast,
};

use crate::{
    cell::{Quoting, Span, TextColumn},
    chunk::{Chunk, Values},
    heading::Heading,
    location::Locations,
    rules::{InputKind, Rules},
};

type TypedColumn = (Heading, FieldRef, ArrayRef);

impl Chunk {
    /// Makes a chunk from a batch. Structs are flattened into a column for each field. Durations
    /// become seconds, and other values that no column type can hold become text.
    pub fn typed(
        batch: &RecordBatch,
        rows_before: u64,
        digest: u64,
        rules: &Rules,
    ) -> Result<Self, Invalid> {
        rules.check_options_for(InputKind::Typed)?;
        let top = top_columns(batch)?;
        let mut taken = top.iter().map(|(heading, ..)| heading.name.clone()).collect();
        let mut flat = Vec::new();
        for column in top {
            let is_free =
                |columns: &Vec<TypedColumn>| reserve_names(&mut taken, columns, &column.0);
            let fields = flattened(&[column.1.name()], &column.1, &column.2, rules);
            flat.extend(fields.filter(is_free).unwrap_or_else(|| vec![column]));
        }
        let mut chunk = Self::of_columns(flat, batch, rows_before, rules)?;
        chunk.make_storable(|_| true)?;
        Ok(Self { digest, ..chunk })
    }

    /// Makes a chunk from a batch, keeping its columns as they are, apart from times of day.
    pub fn unflattened(
        batch: &RecordBatch,
        rows_before: u64,
        rules: &Rules,
    ) -> Result<Self, Invalid> {
        let mut chunk = Self::of_columns(top_columns(batch)?, batch, rows_before, rules)?;
        // A time of day becomes text, so that it can be joined with a date column.
        chunk.make_storable(|kind| matches!(kind, DataType::Time32(_) | DataType::Time64(_)))?;
        Ok(chunk)
    }

    fn make_storable(&mut self, is_wanted: impl Fn(&DataType) -> bool) -> Result<(), Invalid> {
        for (name, (_, values)) in &mut self.columns {
            if let Values::Typed(field, array) = values
                && is_wanted(array.data_type())
            {
                *array = storable(field, array).map_err(|cause| {
                    invalid!("column {name:?}: {cause}; --drop leaves a column out")
                })?;
                *field = Arc::new((**field).clone().with_data_type(array.data_type().clone()));
            }
        }
        Ok(())
    }

    fn of_columns(
        all: Vec<TypedColumn>,
        batch: &RecordBatch,
        before: u64,
        rules: &Rules,
    ) -> Result<Self, Invalid> {
        let mut columns = IndexMap::new();
        let mut dropped = Vec::new();
        for (heading, field, array) in all {
            let name = heading.name.clone();
            if !rules.note_if_dropped(&heading, &mut dropped)
                && columns.insert(name.clone(), (heading, Values::Typed(field, array))).is_some()
            {
                return Err(invalid!("column {name:?} appears twice"));
            }
        }
        let locations = Locations::Rows { before, count: batch.num_rows() };
        let bytes = ipc::data_bytes(batch);
        Ok(Self { locations, columns, broken: Vec::new(), dropped, bytes, digest: 0 })
    }
}

fn top_columns(batch: &RecordBatch) -> Result<Vec<TypedColumn>, Invalid> {
    let column = |(index, (field, array)): (usize, (&FieldRef, &ArrayRef))| {
        let heading = match field.name().as_str() {
            "" => Heading::unnamed(index)?,
            name => Heading::new(name.parse()?),
        };
        Ok((heading, field.clone(), array.clone()))
    };
    batch.schema_ref().fields().iter().zip(batch.columns()).enumerate().map(column).collect()
}

/// Adds the names of `columns`, which replace the struct `whole`, to `taken`. Returns false and
/// adds nothing if a name collides.
fn reserve_names(
    taken: &mut HashSet<runnel_model::Name>,
    columns: &[TypedColumn],
    whole: &Heading,
) -> bool {
    let names: HashSet<_> = columns.iter().map(|(heading, ..)| heading.name.clone()).collect();
    let is_free = names.len() == columns.len()
        && names.iter().all(|name| *name == whole.name || !taken.contains(name));
    if is_free {
        taken.extend(names);
    }
    is_free
}

/// Flattens a struct into columns. Any other value, and a struct that cannot be flattened, gives
/// one column. Returns `None` if the value's own path is not a valid name.
fn flattened(
    keys: &[&str],
    field: &FieldRef,
    array: &ArrayRef,
    rules: &Rules,
) -> Option<Vec<TypedColumn>> {
    let heading = Heading::nested(keys).ok()?;
    let may_flatten =
        keys.len() <= limits::FLATTENED_DEPTH && !rules.has_string_column(&heading.name);
    let members = array.as_struct_opt().filter(|_| may_flatten).and_then(|members| {
        let mut columns = Vec::new();
        for (field, member) in members.fields().iter().zip(members.columns()) {
            let keys = [keys, &[field.name()]].concat();
            columns.extend(flattened(&keys, field, &with_nulls(member, array.nulls())?, rules)?);
        }
        let added =
            columns.iter().filter(|(heading, ..)| rules.stream_column(&heading.name).is_none());
        (added.count() <= limits::FLATTENED_COLUMNS).then_some(columns)
    });
    members.or_else(|| Some(vec![(heading, field.clone(), array.clone())]))
}

/// Makes a struct's member null wherever the struct is. Arrow allows any value there.
fn with_nulls(member: &ArrayRef, nulls: Option<&NullBuffer>) -> Option<ArrayRef> {
    if nulls.is_none() || member.data_type().is_null() {
        return Some(member.clone());
    }
    let nulls = NullBuffer::union(member.nulls(), nulls);
    member.to_data().into_builder().nulls(nulls).build().ok().map(make_array)
}

fn storable(field: &FieldRef, array: &ArrayRef) -> Result<ArrayRef, Invalid> {
    match array.data_type() {
        DataType::Duration(unit) => {
            let per_second = match unit {
                TimeUnit::Second => 1.0,
                TimeUnit::Millisecond => 1e3,
                TimeUnit::Microsecond => 1e6,
                TimeUnit::Nanosecond => 1e9,
            };
            let ticks = strict_cast(array, &DataType::Int64)?;
            let seconds: Float64Array =
                ticks.as_primitive::<Int64Type>().unary(|ticks| ticks as f64 / per_second);
            Ok(Arc::new(seconds))
        }
        DataType::Time32(_) | DataType::Time64(_) => strict_cast(array, &DataType::Utf8),
        nested if nested.is_nested() => as_json(field, array),
        _ => Ok(array.clone()),
    }
}

fn as_json(field: &FieldRef, array: &ArrayRef) -> Result<ArrayRef, Invalid> {
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(NonFiniteAsText));
    let mut encoder = make_encoder(field, array, &options)?;
    let text = |row| {
        let mut bytes = Vec::new();
        array.is_valid(row).then(|| encoder.encode(row, &mut bytes))?;
        String::from_utf8(bytes).ok()
    };
    Ok(Arc::new((0..array.len()).map(text).collect::<StringArray>()))
}

/// Encodes NaN and the infinities as JSON strings. Arrow's own encoder would write them as null.
#[derive(Debug)]
struct NonFiniteAsText;

impl EncoderFactory for NonFiniteAsText {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let texts = cast(array, &DataType::Utf8)?.as_string().clone();
        Ok(Some(NullableEncoder::new(Box::new(Floats(texts)), array.nulls().cloned())))
    }
}

struct Floats(StringArray);

impl Encoder for Floats {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = self.0.value(row);
        let quote = if text.ends_with(|last: char| last.is_ascii_digit()) { "" } else { "\"" };
        out.extend([quote, text, quote].concat().bytes());
    }
}

/// Returns a column's values as text, so that one parser serves for times in text, strings and
/// numbers.
pub fn as_text_column(values: &Values) -> Result<Cow<'_, TextColumn>, Invalid> {
    match values {
        Values::Text(texts) => Ok(Cow::Borrowed(texts)),
        Values::Typed(field, array) => cast_to_text(field, array).map(Cow::Owned),
    }
}

/// Casts a typed column to text.
pub fn cast_to_text(field: &Field, array: &ArrayRef) -> Result<TextColumn, Invalid> {
    check_text_size(field, array)?;
    let strings = strict_cast(array, &DataType::Utf8)
        .map_err(|cause| invalid!("column {:?}: {cause}", field.name()))?;
    let mut text = String::new();
    let span = |cell: Option<&str>| {
        cell.map_or_else(Span::default, |cell| Span::appended(&mut text, cell, Quoting::Text))
    };
    let spans = strings.as_string::<i32>().iter().map(span).collect();
    Ok(TextColumn { text: Arc::new(text), spans })
}

/// Fails if the text would be larger than a request. A dictionary or a view can be far smaller than
/// its expanded values.
fn check_text_size(field: &Field, array: &ArrayRef) -> Result<(), Invalid> {
    let bytes = match ColumnType::from_arrow(array.data_type()) {
        Some(ColumnType::String | ColumnType::Blob) => cast(&length(array)?, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .iter()
            .flatten()
            .sum(),
        Some(_) => 0,
        None if array.data_type().is_null() => 0,
        None => {
            return Err(invalid!(
                "column {:?} has Arrow type {}, which holds no time",
                field.name(),
                array.data_type()
            ));
        }
    };
    match bytes > limits::REQUEST_BYTES as i64 {
        true => Err(request_too_large()),
        false => Ok(()),
    }
}
