//! A stream with a table.

use std::collections::{HashMap, hash_map::Entry};

use arrow::{
    array::{RecordBatch, UInt32Array},
    compute::{filter_record_batch, is_not_null, take},
};
use runnel_model::{Invalid, Schema};

use super::keys;
use crate::{Records, decode_table_rows, run::RUN_BYTES, syntax::Side, table};

#[derive(Debug, Clone)]
pub(crate) struct Lookup {
    pub(super) schema: Schema,
    pub(crate) table_side: Side,
    pub(super) table: Schema,
    /// Where the rows have the table's key.
    pub(super) key: Vec<usize>,
    /// A position in the result, and the one in the table that it is filled from.
    pub(super) fills: Vec<(usize, usize)>,
    pub(super) is_outer: bool,
}

impl Lookup {
    /// Joins the first rows of `input`, and sets `taken` to their number.
    pub(crate) fn meet(
        &self,
        input: &RecordBatch,
        table: &dyn Records,
        taken: &mut usize,
    ) -> Result<RecordBatch, Invalid> {
        let (mut values, mut known, mut matches, mut bytes) =
            (Vec::new(), HashMap::new(), Vec::new(), 0);
        for key in keys(input, &self.key)? {
            let found =
                match key.filter(|key| table::check_key(key).is_ok()).map(|key| known.entry(key)) {
                    None => None,
                    Some(Entry::Occupied(entry)) => *entry.get(),
                    Some(Entry::Vacant(entry)) => {
                        let value = table.get(entry.key())?;
                        let place = value.is_some().then_some(values.len() as u32);
                        values.extend(value);
                        *entry.insert(place)
                    }
                };
            matches.push(found);
            bytes += found.map_or(0, |place| values[place as usize].len());
            if bytes >= RUN_BYTES {
                break;
            }
        }
        *taken = matches.len();
        let (matches, rows) =
            (UInt32Array::from(matches), decode_table_rows(&self.table, &values)?);
        let mut columns = input.slice(0, *taken).columns().to_vec();
        for &(place, position) in &self.fills {
            columns[place] = take(rows.column(position), &matches, None)?;
        }
        let joined = RecordBatch::try_new(self.schema.arrow().clone(), columns)?;
        if self.is_outer {
            Ok(joined)
        } else {
            Ok(filter_record_batch(&joined, &is_not_null(&matches)?)?)
        }
    }
}
