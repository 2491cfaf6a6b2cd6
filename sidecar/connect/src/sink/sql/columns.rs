//! Makes the target's table, and keeps its columns in step with those of the rows.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use arrow::{
    array::{ArrayRef, AsArray, RecordBatch},
    datatypes::{Field, Float64Type, Schema},
};
use itertools::Itertools;
use runnel_model::{ColumnType, text::MAX_EXACT_INTEGER};
use xxhash_rust::xxh3::xxh3_64;

use super::database::{Database, TableName};
use crate::status::Stalled;

/// PostgreSQL cuts a longer name without an error, and MySQL allows one more character.
const NAME_BYTES: usize = 63;
/// PostgreSQL's own columns, which every table has.
const SYSTEM_COLUMNS: [&str; 6] = ["cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"];

pub(super) struct Columns {
    table: TableName,
    /// Each column's name and type, by its name in lower case. Empty if the table does not exist.
    existing: HashMap<String, (String, String)>,
}

impl Columns {
    pub(super) async fn read(database: &mut impl Database, table: &TableName) -> Result<Self> {
        let existing = database.columns(table).await?.into_iter();
        let existing = existing.map(|(name, kind)| (name.to_lowercase(), (name, kind))).collect();
        Ok(Self { table: table.clone(), existing })
    }

    pub(super) fn has_table(&self) -> bool {
        !self.existing.is_empty()
    }

    /// The name in the target of one of Runnel's columns.
    pub(super) fn name_of(&self, column: &str) -> String {
        let name = portable(column);
        self.existing.get(&name).map_or(name, |(existing, _)| existing.clone())
    }

    pub(super) fn names_of(&self, columns: &[String]) -> Vec<String> {
        columns.iter().map(|column| self.name_of(column)).collect()
    }

    pub(super) fn rename(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let fields = rows.schema_ref().fields().iter();
        let fields = fields
            .map(|field| Field::new(self.name_of(field.name()), field.data_type().clone(), true));
        Ok(RecordBatch::try_new(Schema::new(fields.collect_vec()).into(), rows.columns().to_vec())?)
    }

    /// Gives the table all the columns of these `rows`, which are alike. It must run outside a transaction, since MySQL would commit that.
    pub(super) async fn extend<D: Database>(
        &mut self,
        database: &mut D,
        rows: &[RecordBatch],
        key: &[String],
    ) -> Result<()> {
        let mut added = Vec::new();
        let mut widened = Vec::new();
        let table = D::quote_table(&self.table);
        for field in rows[0].schema_ref().fields() {
            let kind = ColumnType::from_arrow(field.data_type())
                .context("a column has an unknown type")?;
            let name = D::quote(&self.name_of(field.name()));
            let type_name =
                database.type_name(kind, key.contains(field.name()).then_some(key.len()));
            match self.existing.get(&portable(field.name())) {
                None => added.push(format!("{name} {type_name}")),
                Some((_, existing))
                    if numeric_kind(existing).is_some_and(|narrow| narrow.widens_to(kind)) =>
                {
                    if kind == ColumnType::Double && existing.contains("int") {
                        // Whole numbers from JSON and CSV are doubles, and a column of integers takes those as it is.
                        if !rows.iter().any(|rows| has_fractions(&rows[field.name()])) {
                            continue;
                        }
                        let inexact = format!(
                            "SELECT 1 FROM {table} WHERE {name} NOT BETWEEN -{MAX_EXACT_INTEGER} AND {MAX_EXACT_INTEGER} LIMIT 1"
                        );
                        if !database.run(&inexact).await?.is_empty() {
                            bail!(Stalled(format!(
                                "{name} now has fractions, but {table} has integers that a double would round; make it a decimal"
                            )));
                        }
                    }
                    widened.push(database.retype(&table, &name, &type_name).await?);
                }
                Some(_) => {}
            }
        }
        if added.is_empty() && widened.is_empty() {
            return Ok(());
        }
        let statement = if self.has_table() {
            let changes = added.iter().map(|column| format!("ADD COLUMN {column}")).chain(widened);
            format!("ALTER TABLE {table} {}", changes.format(", "))
        } else {
            // A primary key would not allow nulls.
            added.extend(
                (!key.is_empty())
                    .then(|| format!("UNIQUE ({})", D::quote_all(&self.names_of(key)))),
            );
            format!("CREATE TABLE {table} ({})", added.join(", "))
        };
        database
            .run(&statement)
            .await
            .with_context(|| format!("cannot make or alter the table {table}"))?;
        *self = Self::read(database, &self.table).await?;
        Ok(())
    }
}

fn has_fractions(doubles: &ArrayRef) -> bool {
    doubles
        .as_primitive::<Float64Type>()
        .iter()
        .flatten()
        .any(|value| value.fract() != 0.0 || value.abs() > MAX_EXACT_INTEGER as f64)
}

/// A name that both databases take. Any other is cut, and ends in a digest of the whole.
fn portable(name: &str) -> String {
    let is_allowed = |letter: &char| letter.len_utf16() == 1;
    if SYSTEM_COLUMNS.contains(&name) {
        format!("{name}_")
    } else if name.len() <= NAME_BYTES
        && !name.ends_with(' ')
        && name.chars().all(|letter| is_allowed(&letter))
    {
        name.into()
    } else {
        let suffix = format!("_{:08x}", xxh3_64(name.as_bytes()) as u32);
        let start: String = name.chars().filter(is_allowed).collect();
        format!("{}{suffix}", &start[..start.floor_char_boundary(NAME_BYTES - suffix.len())])
    }
}

/// The type that a column of either database stands for, if it is one that can be widened.
fn numeric_kind(type_name: &str) -> Option<ColumnType> {
    match type_name.split('(').next()? {
        "int" | "integer" => Some(ColumnType::Int32),
        "bigint" => Some(ColumnType::Int64),
        "real" | "float" => Some(ColumnType::Float),
        "numeric" | "decimal" => type_name.replace("numeric", "decimal").parse().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn names_fit_and_stay_apart(start in "\\PC{0,80}") {
            let [one, other] = ["a", "b"].map(|end| portable(&format!("{start}{end}")));
            prop_assert!(one != other && one.len() <= NAME_BYTES);
            prop_assert_eq!(portable(&one), one);
        }
    }
}
