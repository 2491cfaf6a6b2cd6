//! The lookup join, of a stream with a table. Each row is matched with the table's current row for
//! its key, so the join keeps no state of its own.

use std::collections::{HashMap, hash_map::Entry};

use arrow::{
    array::{Array, RecordBatch, UInt32Array},
    compute::{is_not_null, take},
};
use runnel_model::{Invalid, Schema};
use runnel_rows::{Changes, Layout, Rows, row_format, state::Records};
use runnel_stateless::RUN_BYTES;
use runnel_syntax::Side;

use super::key::join_keys;

#[derive(Debug, Clone)]
pub(crate) struct LookupJoin {
    pub(super) schema: Schema,
    pub(crate) table_side: Side,
    pub(super) table: Layout,
    /// The indices of the input columns that hold the table's key.
    pub(super) key: Vec<usize>,
    /// Pairs of an output column's index and the index of the table column that fills it.
    pub(super) fills: Vec<(usize, usize)>,
    pub(super) is_outer: bool,
}

impl LookupJoin {
    /// Joins as many of the first rows of `input` as fit in the run, and sets `taken` to their
    /// number.
    pub(crate) fn join(
        &self,
        changes: &Changes,
        table: &dyn Records,
        taken: &mut usize,
    ) -> Result<Changes, Invalid> {
        let input = &changes.rows.batch;
        let mut values = Vec::new();
        // Caches each key's index in `values`. It is never iterated, so its order does not show.
        let mut known = HashMap::new();
        let mut matches = Vec::new();
        let mut bytes = 0;
        for key in join_keys(input, &self.key)? {
            let found = match key
                .filter(|key| row_format::check_key(key).is_ok())
                .map(|key| known.entry(key))
            {
                None => None,
                Some(Entry::Occupied(entry)) => *entry.get(),
                Some(Entry::Vacant(entry)) => {
                    let value = table.get(entry.key())?;
                    let index = value.is_some().then_some(values.len() as u32);
                    values.extend(value);
                    *entry.insert(index)
                }
            };
            matches.push(found);
            bytes += found.map_or(0, |index| values[index as usize].len());
            if bytes >= RUN_BYTES {
                break;
            }
        }
        *taken = matches.len();
        let matches = UInt32Array::from(matches);
        let rows = self.table.decode_rows(&values)?;
        let mut columns = input.slice(0, *taken).columns().to_vec();
        for &(index, position) in &self.fills {
            columns[index] = take(rows.column(position), &matches, None)?;
        }
        let mut joined = Rows::from(RecordBatch::try_new(self.schema.arrow().clone(), columns)?);
        let mut origins: Vec<u32> = (0..*taken as u32).collect();
        if !self.is_outer {
            joined = joined.filter(&is_not_null(&matches)?)?;
            origins.retain(|row| matches.is_valid(*row as usize));
        }
        Ok(changes.slice(0, *taken).derive(joined, origins)?.0)
    }
}
