use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, anyhow, bail, ensure};
use arrow::{
    array::{RecordBatch, RecordBatchOptions},
    datatypes::Schema as ArrowSchema,
};
use itertools::Itertools;
use runnel_client::Description;
use runnel_model::{Category, Column, ColumnType, EVENT_TIME, Name, did_you_mean, time::Precision};

use super::{
    Chunk,
    values::{self, Fault},
};

const USUAL_TIME_COLUMNS: [&str; 3] = [EVENT_TIME, "time", "timestamp"];

/// Gives columns of text their types: the stream's, or for a new column what its first values suggest.
pub(crate) struct Typist {
    known: HashMap<Name, Column>,
    precision: Precision,
    time_column: Option<Name>,
    tags: Vec<Name>,
    is_first_chunk: bool,
}

impl Typist {
    pub(crate) fn new(stream: Description, time_column: Option<Name>, tags: Vec<Name>) -> Self {
        let known =
            stream.columns.into_iter().map(|column| (column.name.clone(), column)).collect();
        Self { known, precision: stream.precision, time_column, tags, is_first_chunk: true }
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
        let (mut fields, mut arrays, mut added) = (Vec::new(), Vec::new(), Vec::new());
        for (name, cells) in &chunk.columns {
            let locate = |(row, cause): Fault| {
                anyhow!("line {}, column {name:?}: {cause}", chunk.lines[row])
            };
            let column = if Some(name) == time_column.as_ref() {
                Column::new(EVENT_TIME.parse()?, ColumnType::Timestamp, Category::Field)?
            } else if let Some(column) = self.known.get(name) {
                column.clone()
            } else {
                let (kind, category) = match self.tags.contains(name) {
                    true => (Some(ColumnType::String), Category::Tag),
                    false => (values::infer(cells).map_err(locate)?, Category::Field),
                };
                // A column with no value yet has no type yet, and reads null wherever it is missing.
                let Some(kind) = kind else { continue };
                added.push(Column::new(name.clone(), kind, category)?);
                added[added.len() - 1].clone()
            };
            arrays.push(values::parse(cells, column.kind, self.precision).map_err(locate)?);
            fields.push(column.arrow());
        }
        if !added.is_empty() {
            let described = added.iter().map(|column| format!("{} {}", column.name, column.kind));
            remark(&format!("new columns: {}", described.format(", ")));
        }
        self.known.extend(added.into_iter().map(|column| (column.name.clone(), column)));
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
