//! What differs between one SQL database and another.

use anyhow::Result;
use arrow::array::RecordBatch;
use itertools::Itertools;
use runnel_model::ColumnType;
use runnel_outside::Secret;

use crate::sink::target::WriteError;

/// A table's name, as a spec gives it.
#[derive(Clone)]
pub(crate) struct TableName {
    pub(crate) schema: Option<String>,
    pub(crate) name: String,
}

impl TableName {
    pub(super) fn parse(text: &str) -> Self {
        match text.split_once('.') {
            Some((schema, name)) => Self { schema: Some(schema.into()), name: name.into() },
            None => Self { schema: None, name: text.into() },
        }
    }
}

/// One connection. The batches that it is given have the names of the table's columns.
pub(crate) trait Database: Sized {
    const QUOTE: &str;
    /// Ends an `INSERT` into the table of progress, so that it passes over a row that exists.
    const KEEP_EXISTING: &str;

    async fn connect(url: &str, secret: &Secret) -> Result<Self>;

    /// Runs one statement, and returns its rows as text.
    async fn run(&mut self, statement: &str) -> Result<Vec<Vec<String>>>;

    /// The name and the type of each column. There are none if the table does not exist.
    async fn columns(&mut self, table: &TableName) -> Result<Vec<(String, String)>>;

    /// Fails if an upsert by these columns would add a second row for a key without any error.
    async fn check_key(&mut self, table: &TableName, key: &[String]) -> Result<()>;

    /// For a column of a key, `key_width` is the number of that key's columns.
    fn type_name(&self, kind: ColumnType, key_width: Option<usize>) -> String;

    /// The part of an `ALTER TABLE` that changes the type of a number's column, and nothing else about it.
    async fn retype(&mut self, table: &str, column: &str, type_name: &str) -> Result<String>;

    /// The statement that makes an empty temporary table `name` with some `columns` of `table`.
    fn create_temporary(name: &str, table: &str, columns: &str) -> String;

    /// A condition that two values are equal or both null, by which the database can join quickly.
    fn is_same(left: &str, right: &str) -> String;

    async fn insert(&mut self, table: &str, rows: &RecordBatch) -> Result<(), WriteError>;

    /// No two of the rows have the same key, and no key has a null.
    async fn upsert(
        &mut self,
        table: &str,
        key: &[String],
        rows: &RecordBatch,
    ) -> Result<(), WriteError>;

    /// Deletes the rows that equal one of `keys`, which have no nulls, and that meet `condition`.
    async fn delete(
        &mut self,
        table: &str,
        keys: &RecordBatch,
        condition: &str,
    ) -> Result<(), WriteError>;

    fn quote(name: &str) -> String {
        let quote = Self::QUOTE;
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    fn quote_all<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
        names.into_iter().map(|name| Self::quote(name)).join(", ")
    }

    fn quote_table(TableName { schema, name }: &TableName) -> String {
        schema.iter().chain([name]).map(|part| Self::quote(part)).join(".")
    }
}

pub(crate) fn names_of(rows: &RecordBatch) -> impl Iterator<Item = &String> {
    rows.schema_ref().fields().iter().map(|field| field.name())
}
