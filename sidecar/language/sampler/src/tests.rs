use std::{collections::HashMap, sync::Arc};

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use proptest::prelude::*;
use runnel_model::{Column, ColumnType, Invalid, Processor, Schema, Tolerance, strict_cast};
use runnel_rows::Rows;

use crate::sampler::{Sampler, take};

/// A device, a time and a value.
type Reading = (u8, i64, Option<f64>);

/// Converts readings to rows, whose offsets are their indices.
fn rows_of(readings: &[Reading]) -> (Schema, Rows) {
    let columns = [("device", "string", "tag"), ("value", "double", "")];
    let schema = Schema::new(
        columns.map(|(name, kind, category)| Column::parse(name, kind, category).unwrap()),
    )
    .unwrap();
    let times =
        TimestampNanosecondArray::from_iter_values(readings.iter().map(|reading| reading.1));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(times.with_data_type(ColumnType::Timestamp.arrow())),
        Arc::new(StringArray::from_iter_values(
            readings.iter().map(|reading| reading.0.to_string()),
        )),
        Arc::new(Float64Array::from_iter(readings.iter().map(|reading| reading.2))),
    ];
    let batch = RecordBatch::try_new(schema.arrow().clone(), columns).unwrap();
    (schema, Rows { batch, offsets: Some((0..readings.len() as i64).collect()) })
}

/// Samples the readings in batches of `batch_rows`, ends the input, and returns the indices of
/// those that are kept.
fn sample(processor: Processor, readings: &[Reading], batch_rows: usize) -> Vec<usize> {
    let (schema, rows) = rows_of(readings);
    let sampler = Sampler { processor, schema: &schema, compared: schema.clone() };
    let mut devices = HashMap::new();
    let mut held = 0;
    let mut outputs = Vec::new();
    for start in (0..rows.count()).step_by(batch_rows) {
        let part = rows.slice(start, batch_rows.min(rows.count() - start));
        let sampled = sampler.run(&part, |id| Ok::<_, Invalid>(devices.get(id).cloned())).unwrap();
        devices.extend(sampled.devices);
        held += sampled.newly_held;
        outputs.push(sampled.rows);
    }
    let released = sampler.release(devices.into_values()).unwrap();
    assert_eq!(released.count() as i64, held);

    let output = Rows::concat(&schema, outputs.iter().chain([&released])).unwrap();
    let mut indices: Vec<usize> =
        output.offsets.unwrap().values().iter().map(|offset| *offset as usize).collect();
    assert_eq!(output.batch, take(&rows.batch, indices.clone()).unwrap());
    indices.sort_unstable();
    indices
}

fn within(deviation: f64) -> Tolerance {
    Tolerance { deviation, min_interval_nanos: 0, max_interval_nanos: None }
}

/// One device, with a reading at each time from 0.
fn series<const N: usize>(values: [impl Into<Option<f64>>; N]) -> Vec<Reading> {
    (0..).zip(values).map(|(time, value)| (0, time, value.into())).collect()
}

#[test]
fn a_deletion_and_the_row_after_it_are_always_kept_even_if_a_column_is_added_between_them() {
    let (narrow, rows) = rows_of(&series([1.0; 5]));
    let wide = narrow.extended([Column::parse("note", "string", "").unwrap()]).unwrap();
    let mut devices = HashMap::new();
    let mut kept = Vec::new();
    for row in 0..rows.count() {
        let plain = if row < 3 { &narrow } else { &wide };
        let schema = &plain.with_deleted();
        let Rows { batch, offsets } = rows.slice(row, 1);
        let mut columns = plain.align(&batch).unwrap().columns().to_vec();
        columns.push(Arc::new(BooleanArray::from(vec![row == 2])));
        let part =
            Rows { batch: RecordBatch::try_new(schema.arrow().clone(), columns).unwrap(), offsets };
        let processor = Processor::TumblingTime { interval_nanos: 100 };
        let sampler = Sampler { processor, schema, compared: schema.clone() };
        let sampled = sampler.run(&part, |id| Ok::<_, Invalid>(devices.get(id).cloned())).unwrap();
        devices.extend(sampled.devices);
        kept.push(sampled.rows.count());
    }
    assert_eq!(kept, [1, 0, 1, 1, 0]);
}

#[test]
fn devices_are_returned_in_the_same_order_on_every_run() {
    let readings: Vec<Reading> = (0..50).map(|device| (device, 0, None)).collect();
    let (schema, rows) = rows_of(&readings);
    let sampler =
        Sampler { processor: Processor::DoNothing, schema: &schema, compared: schema.clone() };
    let devices = sampler.run(&rows, |_| Ok::<_, Invalid>(None)).unwrap().devices;
    assert_eq!(devices.len(), 50);
    assert!(devices.is_sorted_by_key(|(id, _)| id));
}

#[test]
fn tumbling_time_keeps_a_row_an_interval_from_its_devices_last() {
    let readings = [(0, 5), (1, 6), (0, 14), (0, 15), (1, 15), (0, 24), (0, 4)];
    let readings = readings.map(|(device, time)| (device, time, None));
    assert_eq!(sample(Processor::TumblingTime { interval_nanos: 10 }, &readings, 2), [0, 1, 3, 6]);
}

#[test]
fn changing_value_measures_from_the_last_kept_row() {
    let readings = series([Some(0.0), Some(0.6), Some(1.0), Some(1.2), None, None, Some(1.2)]);
    assert_eq!(sample(Processor::ChangingValue(within(1.0)), &readings, 3), [0, 3, 4, 6]);
}

#[test]
fn no_row_is_kept_within_the_least_interval_and_every_one_at_the_greatest() {
    let tolerance = Tolerance { min_interval_nanos: 2, max_interval_nanos: Some(4), ..within(0.0) };
    for processor in [Processor::ChangingValue(tolerance), Processor::SwingingDoor(tolerance)] {
        assert_eq!(sample(processor, &series([1.0; 9]), 4), [0, 4, 8]);
        assert_eq!(
            sample(processor, &series([0.0, 9.0, 1.0, 8.0, 7.0, 0.0, 3.0]), 4),
            [0, 2, 4, 6]
        );
    }
}

#[test]
fn the_swinging_door_keeps_corners_and_both_sides_of_a_break() {
    let door = Processor::SwingingDoor(within(0.1));
    assert_eq!(sample(door, &series([0.0, 1.0, 2.0, 3.0, 3.05, 3.0, 3.0]), 1), [0, 3, 6]);
    let gap = series([Some(1.0), Some(1.0), Some(1.0), None, None, None, Some(1.0)]);
    assert_eq!(sample(door, &gap, 1), [0, 2, 3, 5, 6]);
}

#[test]
fn nan_is_sampled_like_null() {
    let readings = series([Some(1.0), Some(f64::NAN), None, Some(-f64::NAN), Some(1.0)]);
    assert_eq!(sample(Processor::ChangingValue(within(0.0)), &readings, 2), [0, 1, 4]);
}

#[test]
fn a_devices_state_survives_each_change_of_type() {
    let (doubles, rows) = rows_of(&series([1.0, 2.0, 3.0, 4.0]));
    let with_kind = |kind| {
        let mut columns = doubles.columns().to_vec();
        columns[2].kind = kind;
        columns
    };
    let mut schema = Schema::from(with_kind(ColumnType::Int32));
    let mut devices = HashMap::new();
    let processor = Processor::SwingingDoor(within(0.1));
    for (start, count, kind) in
        [(0, 2, ColumnType::Int32), (2, 1, ColumnType::Int64), (3, 1, ColumnType::Double)]
    {
        schema = schema.evolved(&with_kind(kind)).unwrap();
        let part = rows.slice(start, count);
        let mut columns = part.batch.columns().to_vec();
        columns[2] = strict_cast(&columns[2], &kind.arrow()).unwrap();
        let part =
            Rows { batch: RecordBatch::try_new(schema.arrow().clone(), columns).unwrap(), ..part };
        let sampler = Sampler { processor, schema: &schema, compared: schema.clone() };
        let sampled = sampler.run(&part, |id| Ok::<_, Invalid>(devices.get(id).cloned())).unwrap();
        // The readings lie on a line, so only the first is kept.
        assert_eq!(sampled.rows.count(), usize::from(start == 0), "{kind}");
        devices.extend(sampled.devices);
    }
    let sampler = Sampler { processor, schema: &schema, compared: schema.clone() };
    assert_eq!(sampler.release(devices.into_values()).unwrap(), rows.slice(3, 1));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn batching_changes_nothing(
        readings in prop::collection::vec((0..3_u8, 0..40_i64, prop::option::of(-3.0..3.0)), 1..40),
        batch_rows in 1..5_usize,
    ) {
        for processor in [
            Processor::TumblingTime { interval_nanos: 10 },
            Processor::ChangingValue(within(2.0)),
            Processor::SwingingDoor(within(2.0)),
        ] {
            prop_assert_eq!(sample(processor, &readings, batch_rows), sample(processor, &readings, 40));
        }
    }

    #[test]
    fn lines_between_the_rows_that_the_door_keeps_pass_within_the_deviation(
        steps in prop::collection::vec((1..5_i64, -1.0..1.0), 1..60),
        batch_rows in 1..9_usize,
    ) {
        let walk = steps.iter().scan((0, 0.0), |(time, value), (wait, rise)| {
            *time += wait;
            *value += rise;
            Some((0, *time, Some(*value)))
        });
        let readings: Vec<Reading> = walk.collect();
        let kept = sample(Processor::SwingingDoor(within(0.7)), &readings, batch_rows);

        prop_assert_eq!((kept[0], kept[kept.len() - 1]), (0, readings.len() - 1));
        let point = |index: usize| (readings[index].1 as f64, readings[index].2.unwrap());
        for ends in kept.windows(2) {
            let from = point(ends[0]);
            let to = point(ends[1]);
            for (time, value) in (ends[0]..ends[1]).map(point) {
                let on_line = from.1 + (to.1 - from.1) * (time - from.0) / (to.0 - from.0);
                prop_assert!((value - on_line).abs() < 0.700_001);
            }
        }
    }
}
