//! Rows that have types already, as from Parquet or Arrow.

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
use runnel_model::{ColumnType, Invalid, invalid, ipc, limits, strict_cast};

use super::{
    Chunk, Converter, Rules,
    chunk::{Heading, Places, Quoting, Span, Texts, Values, is_dropped},
    rules::InputKind,
};

type TypedColumn = (Heading, FieldRef, ArrayRef);

impl Chunk {
    /// Structs become a column for each field, and other values that no column can hold become text.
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
            let is_free = |columns: &Vec<TypedColumn>| claim(&mut taken, columns, &column.0);
            let fields = flattened(&[column.1.name()], &column.1, &column.2, rules);
            flat.extend(fields.filter(is_free).unwrap_or_else(|| vec![column]));
        }
        let mut chunk = Self::of_columns(flat, batch, rows_before, rules)?;
        chunk.make_storable(|_| true)?;
        Ok(Self { digest, ..chunk })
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
            if !is_dropped(&heading, rules, &mut dropped)
                && columns.insert(name.clone(), (heading, Values::Typed(field, array))).is_some()
            {
                return Err(invalid!("column {name:?} appears twice"));
            }
        }
        let places = Places::Rows { before, count: batch.num_rows() };
        Ok(Self { places, columns, dropped, bytes: ipc::data_bytes(batch), digest: 0 })
    }
}

/// Gives Flight's batches their time column by the rules for files, and leaves their types to the write.
pub struct Retimer {
    rules: Arc<Rules>,
    converter: Converter,
    rows: u64,
}

impl Retimer {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self { converter: Converter::new(rules.clone()).without_checks(), rules, rows: 0 }
    }

    /// Each batch is answered before the next may come, so none can wait for another to settle a doubt.
    pub fn retime(&mut self, batch: &RecordBatch) -> Result<RecordBatch, Invalid> {
        if batch.num_rows() == 0
            || batch.num_rows() > limits::BATCH_ROWS
            || batch.num_columns() > limits::COLUMNS
        {
            // The write has nothing to do, or says which limit is passed.
            return Ok(batch.clone());
        }
        let mut chunk = Chunk::of_columns(top_columns(batch)?, batch, self.rows, &self.rules)?;
        // A time of day may be the clock of a date.
        chunk.make_storable(|kind| matches!(kind, DataType::Time32(_) | DataType::Time64(_)))?;
        self.rows += batch.num_rows() as u64;
        self.converter.observe(&chunk)?;
        let retimed = self.converter.convert(&chunk, &drop)?;
        self.converter.finish().map(|()| retimed)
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

/// Takes the names of the columns that replace `whole`, unless one of them is taken already.
fn claim(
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

/// The columns that a value gives. None if it has a name that no column can have.
fn flattened(
    keys: &[&str],
    field: &FieldRef,
    array: &ArrayRef,
    rules: &Rules,
) -> Option<Vec<TypedColumn>> {
    let heading = Heading::nested(keys).ok()?;
    let may_flatten = keys.len() <= limits::FLATTENED_DEPTH && !rules.holds_as_text(&heading.name);
    let members = array.as_struct_opt().filter(|_| may_flatten).and_then(|members| {
        let mut columns = Vec::new();
        for (field, member) in members.fields().iter().zip(members.columns()) {
            let keys = [keys, &[field.name()]].concat();
            columns.extend(flattened(&keys, field, &with_nulls(member, array.nulls())?, rules)?);
        }
        let added = columns.iter().filter(|(heading, ..)| rules.held(&heading.name).is_none());
        (added.count() <= limits::FLATTENED_COLUMNS).then_some(columns)
    });
    members.or_else(|| Some(vec![(heading, field.clone(), array.clone())]))
}

/// A member of a null struct may hold any value.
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

/// Arrow would write NaN and the infinities as null.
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

/// A column's values as text, so that times in strings and numbers have one reader.
pub(super) fn as_texts(values: &Values) -> Result<Cow<'_, Texts>, Invalid> {
    match values {
        Values::Text(texts) => Ok(Cow::Borrowed(texts)),
        Values::Typed(field, array) => spelt_out(field, array).map(Cow::Owned),
    }
}

pub(super) fn spelt_out(field: &Field, array: &ArrayRef) -> Result<Texts, Invalid> {
    check_spelt_out_size(field, array)?;
    let strings = strict_cast(array, &DataType::Utf8)
        .map_err(|cause| invalid!("column {:?}: {cause}", field.name()))?;
    let mut text = String::new();
    let span = |cell: Option<&str>| {
        cell.map_or_else(Span::default, |cell| Span::appended(&mut text, cell, Quoting::Text))
    };
    let spans = strings.as_string::<i32>().iter().map(span).collect();
    Ok(Texts { text: Arc::new(text), spans })
}

/// A dictionary or a view can be far smaller than its values.
fn check_spelt_out_size(field: &Field, array: &ArrayRef) -> Result<(), Invalid> {
    let bytes = match ColumnType::holding(array.data_type()) {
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
        true => Err(invalid!(
            "the rows expand past the limit of 64 MiB a request; send smaller batches"
        )),
        false => Ok(()),
    }
}
