//! Assigns rows to partitions.

use arrow::{
    array::{RecordBatch, UInt32Array, new_null_array},
    compute::take_record_batch,
    row::{RowConverter, SortField},
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{convert::unsigned_zero, invalid, invalid::Invalid, name::Name, schema::Schema};

/// How a stream's rows are spread over its partitions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partitioning {
    pub count: u16,
    /// The partition key: rows that are equal in these columns go to the same partition. If it is
    /// empty, any row may be in any partition.
    pub key: Vec<Name>,
}

impl Partitioning {
    /// Whether rows that are equal in `columns` always share a partition.
    pub fn keeps_together(&self, columns: &[Name]) -> bool {
        self.count == 1
            || (!self.key.is_empty() && self.key.iter().all(|key| columns.contains(key)))
    }

    /// Splits `batch` by partition, keeping the order of the rows. Partitions that get no rows are
    /// left out.
    ///
    /// Without a key, all rows go to the one partition that `source` hashes to. `source` identifies
    /// the writer, whose rows therefore stay in order.
    pub fn split(
        &self,
        schema: &Schema,
        batch: &RecordBatch,
        source: &[u8],
    ) -> Result<Vec<(u16, RecordBatch)>, Invalid> {
        if batch.num_rows() == 0 {
            return Ok(Vec::new());
        }
        if !self.depends_on_rows() {
            return Ok(vec![(self.pick(source), batch.clone())]);
        }
        let mut members = vec![Vec::new(); self.count.into()];
        for (row, index) in (0..).zip(self.assign(schema, batch)?) {
            members[usize::from(index)].push(row);
        }
        (0..)
            .zip(members)
            .filter(|(_, rows)| !rows.is_empty())
            .map(|(index, rows)| match rows.len() == batch.num_rows() {
                true => Ok((index, batch.clone())),
                false => Ok((index, take_record_batch(batch, &UInt32Array::from(rows))?)),
            })
            .collect()
    }

    /// Whether a row's values decide its partition.
    pub fn depends_on_rows(&self) -> bool {
        self.count > 1 && !self.key.is_empty()
    }

    /// The partition in which [`Self::split`] puts each row.
    pub fn targets(
        &self,
        schema: &Schema,
        batch: &RecordBatch,
        source: &[u8],
    ) -> Result<Vec<u16>, Invalid> {
        match self.depends_on_rows() {
            true => self.assign(schema, batch),
            false => Ok(vec![self.pick(source); batch.num_rows()]),
        }
    }

    /// Returns the partition of each row. Call it only if there is a key.
    pub fn assign(&self, schema: &Schema, batch: &RecordBatch) -> Result<Vec<u16>, Invalid> {
        let key =
            self.key.iter().map(|name| match (batch.column_by_name(name), schema.column(name)) {
                (Some(values), _) => Ok(unsigned_zero(values)),
                (None, Some(column)) => Ok(new_null_array(&column.kind.arrow(), batch.num_rows())),
                (None, None) => Err(invalid!("the partition key {name:?} is not a column")),
            });
        let key = key.collect::<Result<Vec<_>, _>>()?;
        let fields = key.iter().map(|values| SortField::new(values.data_type().clone()));
        let encoded = RowConverter::new(fields.collect())?.convert_columns(&key)?;
        Ok(encoded.iter().map(|key| self.pick(key.data())).collect())
    }

    fn pick(&self, bytes: &[u8]) -> u16 {
        (xxh3_64(bytes) % u64::from(self.count)) as u16
    }
}

#[cfg(test)]
mod tests {
    use arrow::{
        array::{AsArray, record_batch},
        datatypes::Int64Type,
    };

    use super::*;

    /// A device's partition is part of the stored format, so neither the hash nor Arrow's row
    /// encoding may change.
    #[test]
    fn devices_keep_their_partitions_and_their_order() {
        let batch = record_batch!(
            ("origin", Utf8, [Some("EWR"), Some("JFK"), Some("LGA"), None, Some("EWR")]),
            ("n", Int64, [0, 1, 2, 3, 4])
        );
        let partitioning = Partitioning { count: 1_000, key: vec!["origin".parse().unwrap()] };
        let split = partitioning.split(&Schema::default(), &batch.unwrap(), &[]).unwrap();
        let rows: Vec<_> = split
            .iter()
            .map(|(index, rows)| (*index, rows["n"].as_primitive::<Int64Type>().values().to_vec()))
            .collect();
        assert_eq!(rows, [(84, vec![2]), (758, vec![0, 4]), (763, vec![1]), (883, vec![3])]);
    }
}
