use std::collections::HashMap;

use arrow::{
    array::{BooleanArray, RecordBatch, UInt32Array},
    compute::take_record_batch,
};
use bytes::Bytes;
use runnel_model::{Invalid, Name, Schema};

use crate::{
    Failures, Layout, Rows, StreamKind, aggregate::Aggregation, table, transform::Transform,
};

/// The operators between one log and the next. They run on one partition at a time.
#[derive(Debug, Clone)]
pub struct Stage {
    pub output: Layout,
    pub(crate) transforms: Vec<Transform>,
    pub(crate) aggregation: Option<Aggregation>,
}

/// All that a stage makes of some input. It must commit as a whole.
#[derive(Debug)]
pub struct Produced {
    /// What the output's readers see.
    pub rows: Rows,
    /// The table's records that change, by key.
    pub records: Vec<(Bytes, Bytes)>,
    pub failures: Failures,
}

impl Stage {
    /// `stored` finds the table's record for a key, as earlier runs have left it.
    pub fn run<E: From<Invalid>>(
        &self,
        input: Rows,
        stored: impl FnMut(&[u8]) -> Result<Option<Bytes>, E>,
    ) -> Result<Produced, E> {
        let mut failures = Failures::default();
        let mut parts = vec![input];
        for transform in &self.transforms {
            for rows in std::mem::take(&mut parts) {
                transform.run_isolating(&rows, &mut parts, &mut failures);
            }
        }
        let mut rows = Rows::concat(self.transformed_schema(), &parts)?;
        let mut records = Vec::new();
        if let Some(aggregation) = &self.aggregation {
            (rows.batch, records) = aggregation.update(&rows.batch, stored, &mut failures)?;
        } else if let StreamKind::Table { key } = &self.output.kind {
            (rows.batch, records) = keep_last(key, rows.batch, &mut failures)?;
        }
        rows.offsets = rows.offsets.filter(|_| self.output.has_offsets);
        Ok(Produced { rows, records, failures })
    }

    /// How wide the stage makes a row, by which to judge how many to give it at once.
    pub fn cells_per_row(&self) -> usize {
        self.transforms.iter().map(Transform::cells_per_row).sum()
    }

    fn transformed_schema(&self) -> &Schema {
        match &self.aggregation {
            Some(aggregation) => &aggregation.input,
            None => &self.output.schema,
        }
    }
}

/// Every row whose key fits, and a record for the last row of each key.
fn keep_last(
    key: &[Name],
    batch: RecordBatch,
    failures: &mut Failures,
) -> Result<(RecordBatch, Vec<(Bytes, Bytes)>), Invalid> {
    let keys = table::keys(&batch, key)?;
    let mut last_rows = HashMap::new();
    let fits = (0_u32..).zip(&keys).map(|(row, key)| {
        let outcome = table::check_key(key).map(|()| last_rows.insert(key, row));
        outcome.map_err(|cause| failures.count(cause)).is_ok()
    });
    let fits: BooleanArray = fits.collect();

    let (keys, rows): (Vec<&Bytes>, Vec<u32>) = last_rows.into_iter().unzip();
    let values = table::values(&take_record_batch(&batch, &UInt32Array::from(rows))?, &[])?;
    Ok((Rows::from(batch).filter(&fits)?.batch, keys.into_iter().cloned().zip(values).collect()))
}
