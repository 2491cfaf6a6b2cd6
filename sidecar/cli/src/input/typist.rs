use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Result, anyhow, bail, ensure};
use arrow::{
    array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray},
    datatypes::{DataType, Field, Schema as ArrowSchema},
};
use itertools::Itertools;
use runnel_client::Description;
use runnel_model::{
    Category, Column, ColumnType, EVENT_TIME, Name, did_you_mean,
    text::{self, Fault},
    time::Precision,
};

use super::{Cell, Chunk, guess};

const USUAL_TIME_COLUMNS: [&str; 3] = [EVENT_TIME, "time", "timestamp"];

/// Gives columns of text their types: the stream's, or for a new column what its first values suggest.
pub(crate) struct Typist {
    known: HashMap<Name, Column>,
    /// Set if the stream may have other columns than these, which must then be sent as text.
    certain: Option<HashSet<Name>>,
    precision: Precision,
    time_column: Option<Name>,
    tags: Vec<Name>,
    is_first_chunk: bool,
}

impl Typist {
    pub(crate) fn new(stream: Description, time_column: Option<Name>, tags: Vec<Name>) -> Self {
        let certain = stream
            .may_be_outdated
            .then(|| stream.columns.iter().map(|it| it.name.clone()).collect());
        let known =
            stream.columns.into_iter().map(|column| (column.name.clone(), column)).collect();
        Self {
            known,
            certain,
            precision: stream.precision,
            time_column,
            tags,
            is_first_chunk: true,
        }
    }

    /// `remark` is told of each choice that is made for the user.
    pub(crate) fn batch(&mut self, chunk: &Chunk, remark: impl Fn(&str)) -> Result<RecordBatch> {
        let time_column = self.time_column(chunk).cloned();
        if std::mem::take(&mut self.is_first_chunk) {
            self.check_flags(chunk)?;
            if time_column.is_none() {
                remark(
                    "there is no time column, so rows get their time of arrival; --time-column names one",
                );
            }
        }
        let (mut written, mut added) = (Vec::new(), Vec::new());
        for (name, cells) in &chunk.columns {
            let locate = |(row, cause): Fault| {
                anyhow!("line {}, column {name:?}: {cause}", chunk.lines[row])
            };
            let is_time = Some(name) == time_column.as_ref();
            let is_in_doubt =
                !is_time && self.certain.as_ref().is_some_and(|it| !it.contains(name));
            let column = if is_time {
                Column::new(EVENT_TIME.parse()?, ColumnType::Timestamp, Category::Field)?
            } else if let Some(column) = self.known.get(name) {
                column.clone()
            } else {
                let (kind, category) = match self.tags.contains(name) {
                    true => (Some(ColumnType::String), Category::Tag),
                    false => (guess::infer(cells).map_err(locate)?, Category::Field),
                };
                // A column with no value yet has no type yet, and reads null wherever it is missing.
                let Some(kind) = kind else {
                    written
                        .extend(is_in_doubt.then(|| {
                            as_text(Field::new(&**name, DataType::Null, true), "", cells)
                        }));
                    continue;
                };
                added.push(Column::new(name.clone(), kind, category)?);
                added[added.len() - 1].clone()
            };
            let values = text::parse(cells.iter().map(Cell::text), column.kind, self.precision)
                .map_err(locate)?;
            written.push(match is_in_doubt {
                true => as_text(column.arrow(), &column.kind.to_string(), cells),
                false => (column.arrow(), values),
            });
        }
        if !added.is_empty() {
            let described = added.iter().map(|column| format!("{} {}", column.name, column.kind));
            let doubt = if self.certain.is_some() { ", unless the stream has them" } else { "" };
            remark(&format!("new columns{doubt}: {}", described.format(", ")));
        }
        self.known.extend(added.into_iter().map(|column| (column.name.clone(), column)));
        let (fields, arrays): (Vec<_>, _) = written.into_iter().unzip();
        let options = RecordBatchOptions::new().with_row_count(Some(chunk.lines.len()));
        Ok(RecordBatch::try_new_with_options(Arc::new(ArrowSchema::new(fields)), arrays, &options)?)
    }

    fn time_column<'a>(&'a self, chunk: &'a Chunk) -> Option<&'a Name> {
        let usual = || {
            USUAL_TIME_COLUMNS.iter().find_map(|name| Some(chunk.columns.get_key_value(*name)?.0))
        };
        self.time_column.as_ref().or_else(usual)
    }

    fn check_flags(&self, chunk: &Chunk) -> Result<()> {
        let named = self.time_column.iter().map(|name| ("--time-column", name));
        for (flag, name) in named.chain(self.tags.iter().map(|name| ("--tags", name))) {
            let hint = || did_you_mean(name, chunk.columns.keys());
            ensure!(
                chunk.columns.contains_key(name),
                "{flag}: the input has no column {name:?}{}",
                hint()
            );
        }
        match self
            .tags
            .iter()
            .filter_map(|name| self.known.get(name))
            .find(|column| !column.is_tag())
        {
            Some(Column { name, category, .. }) => {
                bail!("--tags: the stream has {name:?} in the category {category}")
            }
            None => Ok(()),
        }
    }
}

fn as_text(mut field: Field, guess: &str, cells: &[Cell]) -> (Field, ArrayRef) {
    field.metadata_mut().insert(text::GUESS_KEY, guess);
    (
        field.with_data_type(DataType::Utf8),
        Arc::new(cells.iter().map(Cell::text).collect::<StringArray>()),
    )
}
