//! Rows that have types already.

use arrow::{
    array::*,
    buffer::NullBuffer,
    datatypes::{Field, Float32Type, Int32Type},
};

use super::*;

const TEN_O_CLOCK: i64 = 1_714_557_600;

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn load(setup: &Setup, batch: &RecordBatch) -> Result<String, String> {
    let rules = setup.rules();
    let mut converter = Converter::new(rules.clone());
    let stored = Chunk::typed(batch, 0, 0, &rules).and_then(|chunk| {
        converter.observe(&chunk)?;
        let converted = converter.convert(&chunk, &drop)?;
        converter.as_stored(&converted)
    });
    stored.map(|stored| render(&stored)).map_err(|cause| cause.0)
}

#[test]
fn a_time_of_any_type_is_found_by_the_same_names() {
    let columns: [ArrayRef; 4] = [
        Arc::new(Int64Array::from(vec![TEN_O_CLOCK])),
        Arc::new(Float64Array::from(vec![TEN_O_CLOCK as f64])),
        Arc::new(TimestampSecondArray::from(vec![TEN_O_CLOCK])),
        Arc::new(DictionaryArray::<Int32Type>::from_iter(["1 May 2024 10:00"])),
    ];
    for (name, column) in ["ts", "time", "__index_level_0__", "Date"].into_iter().zip(columns) {
        let batch = batch(vec![(name, column)]);
        assert_eq!(load(&with(""), &batch).unwrap(), "10:00");
        assert_eq!(render(&Retimer::new(with("").rules()).retime(&batch).unwrap()), "10:00");
    }
    let joined = batch(vec![
        ("date", Arc::new(Date32Array::from(vec![19_844]))),
        ("time", Arc::new(Time32SecondArray::from(vec![36_000]))),
    ]);
    assert_eq!(load(&with(""), &joined).unwrap(), "10:00");
    assert_eq!(render(&Retimer::new(with("").rules()).retime(&joined).unwrap()), "10:00");
}

#[test]
fn only_a_time_without_a_zone_is_local() {
    let local = TimestampSecondArray::from(vec![TEN_O_CLOCK]);
    let zoned = local.clone().with_timezone("UTC");
    assert_eq!(
        load(&with("time-zone=+02:00"), &batch(vec![("time", Arc::new(local))])).unwrap(),
        "08:00"
    );
    assert_eq!(
        load(&with("time-zone=+02:00"), &batch(vec![("time", Arc::new(zoned))])).unwrap(),
        "10:00"
    );
}

#[test]
fn an_ambiguous_or_missing_time_is_refused_with_its_row() {
    let times: ArrayRef = Arc::new(TimestampSecondArray::from(vec![Some(TEN_O_CLOCK), None]));
    assert!(
        load(&with(""), &batch(vec![("time", times.clone())])).unwrap_err().starts_with("row 2")
    );
    assert!(
        load(&with(""), &batch(vec![("valid", times)]))
            .unwrap_err()
            .contains("\"valid\" holds times")
    );
    let late: StringArray = (0..100).map(|row| (row == 99).then_some("2024-05-01")).collect();
    assert!(
        load(&with(""), &batch(vec![("valid", Arc::new(late))]))
            .unwrap_err()
            .contains("holds times")
    );
    let far: ArrayRef = Arc::new(TimestampSecondArray::from(vec![253_402_214_400]));
    assert!(
        load(&with(""), &batch(vec![("time", far)])).unwrap_err().contains("outside the years")
    );
}

#[test]
fn structs_are_flattened_and_other_values_become_text() {
    let x: ArrayRef = Arc::new(Int32Array::from(vec![1, 2]));
    let fields = vec![Field::new("x", x.data_type().clone(), false)];
    let place: ArrayRef = Arc::new(StructArray::new(
        fields.into(),
        vec![x.clone()],
        Some(NullBuffer::from(vec![true, false])),
    ));
    let list = ListArray::from_iter_primitive::<Float32Type, _, _>([
        Some([Some(0.1), None, Some(f32::NAN)]),
        None,
    ]);
    let wait = DurationMillisecondArray::from(vec![1_500, 0]);
    let rows =
        batch(vec![("place", place.clone()), ("bins", Arc::new(list)), ("wait", Arc::new(wait))]);
    let setup = with("time-column=none");
    let values = |batch| load(&setup, &batch).unwrap().replace("2027-01-01T00:00 ", "");
    assert_eq!(values(rows), "place_x=1 bins='[0.1,null,\"NaN\"]' wait=1.5 | wait=0");
    assert_eq!(
        values(batch(vec![("place", place), ("place_x", x)])),
        "place='{\"x\":1}' place_x=1 | place_x=2"
    );
}
