//! Prepares rows for writing: groups them by device, and converts their values.

use std::collections::{HashMap, HashSet};

use arrow::{
    array::{Array, AsArray, RecordBatch, StringArray},
    buffer::ScalarBuffer,
    row::{RowConverter, SortField},
};
use runnel_model::{ColumnType, Invalid, Name, Schema, invalid, time::Precision};

use crate::{
    properties::Properties,
    ticks::{remainder_field, remainders, ticks},
    values::Values,
};

/// The approximate size of a chunk's header, statistics and index entry, not counting the two
/// copies of its name.
const CHUNK_OVERHEAD_BYTES: usize = 100;

/// Which file a row must go in, and what it adds to that file's overhead.
pub struct Placement {
    /// The number of earlier rows with the same device and time. Within a file a device's times
    /// must strictly increase, so each layer needs a file of its own.
    pub layer: usize,
    /// The approximate overhead of the device's chunks if this is the device's first row in the
    /// layer, and otherwise 0.
    pub overhead_bytes: usize,
}

/// Rows that are ready to be written to one or more files.
pub struct Table {
    pub(crate) name: Name,
    pub(crate) times: ScalarBuffer<i64>,
    /// Each row's device, as the rank of its tags in sort order.
    pub(crate) devices: Vec<usize>,
    pub(crate) tags: Vec<(Name, StringArray)>,
    /// The fields, the attributes, and last the remainders of times.
    pub(crate) fields: Vec<(Name, Values)>,
    /// How many of the `fields` come before the remainders.
    own_fields: usize,
    pub(crate) fields_by_name: Vec<usize>,
    pub(crate) properties: Properties,
}

impl Table {
    /// Prepares `rows` of the table `name`.
    pub fn new(
        name: &Name,
        schema: &Schema,
        rows: &RecordBatch,
        precision: Precision,
    ) -> Result<Self, Invalid> {
        let rows = schema.align(rows)?;
        let mut tags = Vec::new();
        let mut fields = Vec::new();
        for (column, array) in schema.columns().iter().zip(rows.columns()).skip(1) {
            let name = column.name.clone();
            if column.is_tag() {
                tags.push((name, array.as_string().clone()));
            } else {
                let values = Values::new(column.kind, array, precision);
                let values = values.map_err(|cause| invalid!("column {name:?}: {cause}"))?;
                fields.push((name, values));
            }
        }
        let own_fields = fields.len();
        for (position, kind) in schema.kinds().enumerate() {
            if kind == ColumnType::Timestamp
                && let nanos = remainders(rows.column(position), precision)
                && nanos.null_count() < nanos.len()
            {
                fields.push((remainder_field(schema, position)?.name, Values::Int32(nanos)));
            }
        }
        let mut fields_by_name: Vec<usize> = (0..fields.len()).collect();
        fields_by_name.sort_by_key(|index| &fields[*index].0);
        let times = ticks(rows.column(0), precision).values().clone();
        let devices = rank_devices(schema, &rows)?;
        let properties = Properties { precision, schema: schema.clone() };
        Ok(Self {
            name: name.clone(),
            times,
            devices,
            tags,
            fields,
            own_fields,
            fields_by_name,
            properties,
        })
    }

    /// The placement of each row, in order.
    pub fn placements(&self) -> impl Iterator<Item = Placement> {
        let names = self.fields.iter().map(|(name, _)| name.len()).chain([0]);
        let device_bytes: usize = names.map(|name| CHUNK_OVERHEAD_BYTES + 2 * name).sum();
        let mut layers = HashMap::new();
        let mut devices = HashSet::new();
        (0..self.times.len()).map(move |row| {
            let layer =
                *layers.entry(self.sort_key(row)).and_modify(|layer| *layer += 1).or_insert(0);
            let is_first = devices.insert((layer, self.devices[row]));
            Placement { layer, overhead_bytes: if is_first { device_bytes } else { 0 } }
        })
    }

    /// The fields that a file of these rows lists. The same rows always give the same file.
    pub(crate) fn fields_of(&self, rows: &[usize]) -> Vec<&(Name, Values)> {
        let (own, remainders) = self.fields.split_at(self.own_fields);
        let is_used = |values: &Values| rows.iter().any(|row| values.array().is_valid(*row));
        own.iter().chain(remainders.iter().filter(|(_, values)| is_used(values))).collect()
    }

    pub(crate) fn sort_key(&self, row: usize) -> (usize, i64) {
        (self.devices[row], self.times[row])
    }

    pub(crate) fn tags_of(&self, row: usize) -> Vec<Option<&str>> {
        self.tags.iter().map(|(_, tags)| tags.is_valid(row).then(|| tags.value(row))).collect()
    }
}

fn rank_devices(schema: &Schema, rows: &RecordBatch) -> Result<Vec<usize>, Invalid> {
    let tags: Vec<_> = schema.tags().iter().map(|name| rows[name].clone()).collect();
    if tags.is_empty() {
        return Ok(vec![0; rows.num_rows()]);
    }
    // Arrow's row format sorts nulls first, as a TsFile does.
    let fields = tags.iter().map(|tag| SortField::new(tag.data_type().clone()));
    let keys = RowConverter::new(fields.collect())?.convert_columns(&tags)?;
    let mut distinct: Vec<_> = keys.iter().collect();
    distinct.sort_unstable();
    distinct.dedup();
    Ok(keys.iter().map(|key| distinct.partition_point(|other| *other < key)).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::TimestampNanosecondArray;
    use runnel_model::Column;

    use super::*;

    #[test]
    fn rows_that_repeat_a_device_and_a_whole_tick_go_to_further_layers() {
        let schema = Schema::new([Column::parse("device", "string", "tag").unwrap()]).unwrap();
        let times = TimestampNanosecondArray::from(vec![0, 0, 999, -1, 1_000, 5, 0]);
        let devices =
            StringArray::from(vec![Some(""), None, Some(""), Some(""), Some(""), Some(""), None]);
        let columns = vec![
            Arc::new(times.with_data_type(ColumnType::Timestamp.arrow())) as _,
            Arc::new(devices) as _,
        ];
        let rows = RecordBatch::try_new(schema.arrow().clone(), columns).unwrap();

        let table =
            Table::new(&"t".parse().unwrap(), &schema, &rows, Precision::Microseconds).unwrap();
        assert_eq!(
            table.placements().map(|placement| placement.layer).collect::<Vec<_>>(),
            [0, 0, 1, 0, 0, 2, 1]
        );
    }
}
