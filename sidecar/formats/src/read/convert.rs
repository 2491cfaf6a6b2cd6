//! Gives columns their types: the stream's, or for a new column what its first values suggest.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray},
    datatypes::{DataType, Field, Schema as ArrowSchema},
};
use itertools::Itertools;
use runnel_model::{
    Category, Column, ColumnType, EVENT_TIME, Incoming, Invalid, Name, did_you_mean, invalid, ipc,
    limits, strict_cast,
    text::{self, Fault},
    time::Precision,
};

use super::{Chunk, Remark, guess};

const USUAL_TIME_COLUMNS: [&str; 3] = [EVENT_TIME, "time", "timestamp"];

/// The stream that the rows are for.
#[derive(Clone, Default)]
pub struct Target {
    /// Empty if it does not exist yet.
    pub columns: Vec<Column>,
    pub precision: Precision,
    /// Whether it may have other columns than these, which must then be sent as text.
    pub may_be_outdated: bool,
}

/// What the user has said of the input's columns.
#[derive(Debug, Clone, Default)]
pub struct Roles {
    pub time_column: Option<Name>,
    pub tags: Vec<Name>,
}

pub struct Typist {
    known: HashMap<Name, Column>,
    /// Those that this input has made columns of numbers.
    guessed_numbers: HashSet<Name>,
    /// Set if the stream may have other columns than these.
    certain: Option<HashSet<Name>>,
    precision: Precision,
    roles: Roles,
    is_first: bool,
}

impl Typist {
    pub fn new(Target { columns, precision, may_be_outdated }: Target, roles: Roles) -> Self {
        let certain = may_be_outdated.then(|| columns.iter().map(|it| it.name.clone()).collect());
        let known = columns.into_iter().map(|column| (column.name.clone(), column)).collect();
        Self { known, guessed_numbers: HashSet::new(), certain, precision, roles, is_first: true }
    }

    pub fn batch(&mut self, chunk: &Chunk, remark: Remark<'_>) -> Result<RecordBatch, Invalid> {
        let is_first = self.is_first;
        let time_column = self.time_column(&chunk.columns.keys().collect_vec(), remark)?;
        let (mut written, mut added) = (Vec::new(), Vec::new());
        for (name, texts) in &chunk.columns {
            let locate = |(row, cause): Fault| {
                invalid!("line {}, column {name:?}: {cause}", chunk.lines[row])
            };
            let (is_time, cells) = (Some(name) == time_column.as_ref(), &texts.cells);
            let is_in_doubt =
                !is_time && self.certain.as_ref().is_some_and(|it| !it.contains(name));
            let column = if is_time {
                is_first.then(|| self.doubt_unit(cells, remark));
                event_time()?
            } else if let Some(column) = self.known.get(name) {
                if self.guessed_numbers.contains(name)
                    && let Some(fault) = guess::late_code(cells)
                {
                    return Err(locate(fault));
                }
                column.clone()
            } else {
                let (kind, category) = match self.roles.tags.contains(name) {
                    true => (Some(ColumnType::String), Category::Tag),
                    false => (guess::infer(texts).map_err(locate)?, Category::Field),
                };
                // A column with no value yet has no type yet, and reads null wherever it is missing.
                let Some(kind) = kind else {
                    written
                        .extend(is_in_doubt.then(|| {
                            as_text(Field::new(&**name, DataType::Null, true), "", cells)
                        }));
                    continue;
                };
                added.push_mut(Column::new(name.clone(), kind, category)?).clone()
            };
            let values = text::parse(cells.iter(), column.kind, self.precision).map_err(locate)?;
            written.push(match is_in_doubt {
                true => as_text(column.arrow(), &column.kind.to_string(), cells),
                false => (column.arrow(), values),
            });
        }
        if !added.is_empty() {
            let described = added.iter().map(|column| format!("{} {}", column.name, column.kind));
            let doubt = if self.certain.is_some() { ", unless the stream has them" } else { "" };
            remark(format!("new columns{doubt}: {}", described.format(", ")));
        }
        let numbers = added.iter().filter(|it| it.kind.is_number() && self.certain.is_none());
        self.guessed_numbers.extend(numbers.map(|it| it.name.clone()));
        self.known.extend(added.into_iter().map(|column| (column.name.clone(), column)));
        let batch = assemble(written, chunk.row_count())?;
        check_last_row(&batch, chunk).map(|()| batch)
    }

    /// For rows that have types already, and lack only their roles.
    pub fn cast(&mut self, rows: &RecordBatch, remark: Remark<'_>) -> Result<RecordBatch, Invalid> {
        let fields = rows.schema_ref().fields();
        let names: Vec<Name> = fields.iter().map(|field| field.name().parse()).try_collect()?;
        let time_column = self.time_column(&names.iter().collect_vec(), remark)?;
        let column = |((name, field), values): ((&Name, &Arc<Field>), &ArrayRef)| {
            let cast = if Some(name) == time_column.as_ref() {
                event_time().and_then(|it| Ok((it.arrow(), self.times(values)?)))
            } else if self.roles.tags.contains(name) {
                let tag = Column::new(name.clone(), ColumnType::String, Category::Tag)?;
                strict_cast(values, &DataType::Utf8).map(|values| (tag.arrow(), values))
            } else {
                Ok(((**field).clone(), values.clone()))
            };
            cast.map_err(|cause| invalid!("column {name:?}: {cause}"))
        };
        assemble(
            names.iter().zip(fields).zip(rows.columns()).map(column).try_collect()?,
            rows.num_rows(),
        )
    }

    fn times(&self, values: &ArrayRef) -> Result<ArrayRef, Invalid> {
        if !matches!(
            ColumnType::holding(values.data_type()),
            Some(ColumnType::String | ColumnType::Date)
        ) {
            return runnel_model::convert(values, ColumnType::Timestamp, self.precision);
        }
        let texts = strict_cast(values, &DataType::Utf8)?;
        text::parse(texts.as_string::<i32>().iter(), ColumnType::Timestamp, self.precision)
            .map_err(|(_, cause)| cause)
    }

    /// The first call also checks the roles.
    fn time_column(
        &mut self,
        names: &[&Name],
        remark: Remark<'_>,
    ) -> Result<Option<Name>, Invalid> {
        let usual = || {
            USUAL_TIME_COLUMNS
                .iter()
                .find_map(|usual| names.iter().copied().find(|name| ***name == **usual))
        };
        let time_column = self.roles.time_column.as_ref().or_else(usual).cloned();
        if mem::take(&mut self.is_first) {
            self.check_roles(names)?;
            if time_column.is_none() {
                remark("there is no time column, so rows get their time of arrival; the option time-column names one".into());
            }
        }
        Ok(time_column)
    }

    fn check_roles(&self, names: &[&Name]) -> Result<(), Invalid> {
        let Roles { time_column, tags } = &self.roles;
        let named = time_column.iter().map(|name| ("time-column", name));
        let mut named = named.chain(tags.iter().map(|name| ("tags", name)));
        if let Some((option, name)) = named.find(|(_, name)| !names.contains(name)) {
            return Err(invalid!(
                "{option}: the input has no column {name:?}{}",
                did_you_mean(name, names)
            ));
        }
        match tags.iter().filter_map(|name| self.known.get(name)).find(|column| !column.is_tag()) {
            Some(Column { name, category, .. }) => {
                Err(invalid!("tags: the stream has {name:?} in the category {category}"))
            }
            None => Ok(()),
        }
    }

    /// Eight digits are a date, and ten a time in seconds. In any precision, both are in 1970.
    fn doubt_unit(&self, times: &StringArray, remark: Remark<'_>) {
        if let Some(time) = times
            .iter()
            .flatten()
            .next()
            .filter(|it| matches!(it.len(), 8 | 10) && it.parse::<u64>().is_ok())
        {
            remark(format!(
                "warning: the time {time} is read in {}, and so is in 1970; is it a date, or in seconds?",
                self.precision
            ));
        }
    }
}

fn event_time() -> Result<Column, Invalid> {
    Column::new(EVENT_TIME.parse()?, ColumnType::Timestamp, Category::Field)
}

fn as_text(mut field: Field, guess: &str, cells: &StringArray) -> (Field, ArrayRef) {
    field.metadata_mut().insert(text::GUESS_KEY, guess);
    (field.with_data_type(DataType::Utf8), Arc::new(cells.clone()))
}

pub(super) fn assemble(
    columns: Vec<(Field, ArrayRef)>,
    rows: usize,
) -> Result<RecordBatch, Invalid> {
    let (fields, arrays): (Vec<_>, _) = columns.into_iter().unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(ArrowSchema::new(fields)), arrays, &options)?)
}

/// A node would refuse it too, but could not name the line. A row that large always ends its chunk.
fn check_last_row(batch: &RecordBatch, chunk: &Chunk) -> Result<(), Invalid> {
    let last = chunk.row_count() - 1;
    let row = batch.slice(last, 1);
    match ipc::data_bytes(&row) > limits::ROW_BYTES && Incoming::new(&row).is_err() {
        true => Err(invalid!("line {} is over the limit of 4 MiB a row", chunk.lines[last])),
        false => Ok(()),
    }
}
