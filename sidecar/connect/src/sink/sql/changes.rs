//! Applies a table's changes to the target.

use std::collections::HashMap;

use anyhow::{Context, Result};
use arrow::{
    array::{Array, BooleanArray, RecordBatch, UInt32Array},
    compute::take_record_batch,
    row::{RowConverter, SortField},
};
use itertools::Itertools;

use super::database::Database;
use crate::sink::target::WriteError;

/// Leaves each key as its last row says. `deletions` tells which rows delete their key.
pub(super) async fn apply<D: Database>(
    database: &mut D,
    table: &str,
    key: &[String],
    rows: &RecordBatch,
    deletions: Option<&BooleanArray>,
) -> Result<(), WriteError> {
    let missing =
        |name| format!("the topic must deliver the column {name:?}, which is in its table's key");
    let columns =
        key.iter().map(|name| rows.schema_ref().index_of(name).ok().with_context(|| missing(name)));
    let columns: Vec<usize> = columns.try_collect()?;
    let is_deletion = |row: &u32| deletions.is_some_and(|flags| flags.value(*row as usize));
    let take = |indexes: Vec<u32>| take_record_batch(rows, &UInt32Array::from(indexes));

    // To a unique index no null equals another, so a key with nulls is replaced in two steps.
    let nulls_of = |row: &u32| {
        columns.iter().map(|column| rows.column(*column).is_null(*row as usize)).collect_vec()
    };
    for (nulls, latest) in
        last_of_each_key(&rows.project(&columns)?)?.into_iter().into_group_map_by(nulls_of)
    {
        let is_whole = !key.is_empty() && !nulls.contains(&true);
        let removed =
            latest.iter().copied().filter(|row| !is_whole || is_deletion(row)).collect_vec();
        let kept = take(latest.into_iter().filter(|row| !is_deletion(row)).collect())?;
        if !removed.is_empty() {
            let given =
                nulls.iter().positions(|is_null| !is_null).map(|at| columns[at]).collect_vec();
            let are_null = nulls
                .iter()
                .positions(|is_null| *is_null)
                .map(|at| format!("{} IS NULL", D::quote(&key[at])));
            let condition = are_null.chain(["TRUE".into()]).join(" AND ");
            match given.is_empty() {
                true => {
                    drop(database.run(&format!("DELETE FROM {table} WHERE {condition}")).await?)
                }
                false => {
                    database.delete(table, &take(removed)?.project(&given)?, &condition).await?
                }
            }
        }
        match (kept.num_rows(), is_whole) {
            (0, _) => {}
            (_, true) => database.upsert(table, key, &kept).await?,
            (_, false) => database.insert(table, &kept).await?,
        }
    }
    Ok(())
}

/// The index of each key's last row, in order.
fn last_of_each_key(keys: &RecordBatch) -> Result<Vec<u32>> {
    if keys.num_columns() == 0 {
        return Ok((0..keys.num_rows() as u32).next_back().into_iter().collect());
    }
    let fields = keys.columns().iter().map(|values| SortField::new(values.data_type().clone()));
    let encoded = RowConverter::new(fields.collect())?.convert_columns(keys.columns())?;
    let last: HashMap<_, u32> = encoded.iter().zip(0..).collect();
    Ok(last.into_values().sorted().collect())
}
