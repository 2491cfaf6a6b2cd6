//! Gives times in microseconds, without losing their last digits.

use std::sync::Arc;

use anyhow::Result;
use arrow::{
    array::{ArrayRef, AsArray, RecordBatch},
    datatypes::{
        Field, Int32Type, Schema, TimestampMicrosecondType, TimestampNanosecondType as Nanos,
    },
};
use itertools::Itertools;

const NANOS_PER_MICRO: i64 = 1_000;

/// Rounds times down, so that none moves to the next day. If a column has finer times in any of the
/// `batches`, which are alike, the nanoseconds that remain go in a further column.
pub(super) fn split(batches: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
    let has_remainders = |column: &usize| {
        let times =
            batches.iter().filter_map(|rows| rows.column(*column).as_primitive_opt::<Nanos>());
        times.flatten().flatten().any(|nanos| nanos % NANOS_PER_MICRO != 0)
    };
    let fine_columns = (0..batches[0].num_columns()).filter(has_remainders).collect_vec();
    batches.iter().map(|rows| split_batch(rows, &fine_columns)).collect()
}

fn split_batch(rows: &RecordBatch, fine_columns: &[usize]) -> Result<RecordBatch> {
    let schema = rows.schema_ref();
    let mut columns = rows.columns().iter().map(round_down).collect_vec();
    let mut fields = (schema.fields().iter().zip(&columns))
        .map(|(field, values)| Field::clone(field).with_data_type(values.data_type().clone()))
        .collect_vec();
    for &column in fine_columns {
        let mut name = format!("_nanos_{}", schema.field(column).name());
        while fields.iter().any(|field| *field.name() == name) {
            name.push('_');
        }
        let times = rows.column(column).as_primitive::<Nanos>();
        let remainders: ArrayRef =
            Arc::new(times.unary::<_, Int32Type>(|nanos| nanos.rem_euclid(NANOS_PER_MICRO) as i32));
        fields.push(Field::new(name, remainders.data_type().clone(), true));
        columns.push(remainders);
    }
    Ok(RecordBatch::try_new(Schema::new(fields).into(), columns)?)
}

fn round_down(values: &ArrayRef) -> ArrayRef {
    let Some(times) = values.as_primitive_opt::<Nanos>() else { return values.clone() };
    let micros =
        times.unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(NANOS_PER_MICRO));
    Arc::new(micros.with_timezone_opt(times.timezone()))
}

#[cfg(test)]
mod tests {
    use arrow::array::TimestampNanosecondArray;
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn batch(times: Vec<Option<i64>>) -> RecordBatch {
        let times: ArrayRef = Arc::new(TimestampNanosecondArray::from(times));
        RecordBatch::try_from_iter_with_nullable([("seen", times, true)]).unwrap()
    }

    #[test]
    fn whole_microseconds_need_no_further_column() {
        let split = split(&[batch(vec![Some(-2_000), None, Some(5_000)])]).unwrap();
        assert_eq!(split[0].num_columns(), 1);
    }

    proptest! {
        #[test]
        fn the_two_columns_add_up_to_the_time(times in vec(any::<Option<i64>>(), 0..9)) {
            let split = split(&[batch(times.clone()), batch(vec![Some(-1)])]).unwrap();
            let micros = split[0]["seen"].as_primitive::<TimestampMicrosecondType>();
            let remainders = split[0]["_nanos_seen"].as_primitive::<Int32Type>();
            let joined = micros.iter().zip(remainders).map(|(micros, nanos)| {
                i64::try_from(i128::from(micros?) * 1_000 + i128::from(nanos?)).ok()
            });
            prop_assert_eq!(joined.collect_vec(), times);
        }
    }
}
