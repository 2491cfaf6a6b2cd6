//! What is written reads back, and what is damaged is refused.

#![expect(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{io::Cursor, sync::Arc};

use arrow::{
    array::{
        ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array,
        Float64Array, Int32Array, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray,
        UInt64Array,
    },
    compute::{SortColumn, concat_batches, lexsort_to_indices, take_record_batch},
    util::display::array_value_to_string,
};
use proptest::{prop_assert_eq, proptest};
use rand::{
    Rng, SeedableRng,
    rngs::SmallRng,
    seq::{IndexedRandom, SliceRandom},
};
use runnel_model::{Category, Column, ColumnType, Invalid, Schema, limits, time::Precision};
use runnel_tsfile::{MAGIC, Reader, Table};

/// Saved by `runnel consume --save-dir` of 0.1.0, from a cluster in milliseconds.
const OLD_FILE: &[u8] = include_bytes!("files/0.1.0.tsfile");
/// Written by `tsfile` 2.5.0 from PyPI.
const FOREIGN_FILE: &[u8] = include_bytes!("files/apache.tsfile");

const COLUMNS: [(&str, &str); 15] = [
    ("string", "tag"),
    ("string", "tag"),
    ("string", "tag"),
    ("string", "attribute"),
    ("string", "field"),
    ("boolean", "field"),
    ("int32", "field"),
    ("int64", "field"),
    ("float", "field"),
    ("double", "field"),
    ("blob", "field"),
    ("timestamp", "field"),
    ("date", "field"),
    ("decimal(38,10)", "field"),
    ("decimal(3,0)", "field"),
];

fn read(file: &[u8]) -> Result<RecordBatch, Invalid> {
    let reader = Reader::new(Cursor::new(file))?;
    let schema = reader.schema().clone();
    Ok(concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>()?).unwrap())
}

/// The files that the rows need, each with the rows that it holds.
fn write(schema: &Schema, rows: &RecordBatch, precision: Precision) -> Vec<(Vec<u8>, RecordBatch)> {
    let table = Table::new(&"readings".parse().unwrap(), schema, rows, precision).unwrap();
    let mut layers = Vec::<Vec<usize>>::new();
    for (row, placement) in table.placements().enumerate() {
        layers.resize(layers.len().max(placement.layer + 1), Vec::new());
        layers[placement.layer].push(row);
    }
    let file = |layer: Vec<usize>| {
        let indices = UInt64Array::from_iter_values(layer.iter().map(|row| *row as u64));
        (table.write(layer), take_record_batch(rows, &indices).unwrap())
    };
    layers.into_iter().map(file).collect()
}

fn in_file_order(schema: &Schema, rows: &RecordBatch) -> RecordBatch {
    let tags = schema.tags();
    let keys = tags.iter().map(|tag| &rows[tag]).chain([rows.column(0)]);
    let keys: Vec<_> = keys.map(|key| SortColumn { values: key.clone(), options: None }).collect();
    take_record_batch(rows, &lexsort_to_indices(&keys, None).unwrap()).unwrap()
}

fn random_rows(rng: &mut SmallRng, column_count: usize, row_count: usize) -> (Schema, RecordBatch) {
    let mut kinds = COLUMNS;
    kinds.shuffle(rng);
    let column =
        |(index, (kind, category))| Column::parse(&format!("é {index}"), kind, category).unwrap();
    let schema = Schema::new(kinds.into_iter().take(column_count).enumerate().map(column)).unwrap();
    let values = |(index, column)| {
        let null_share = if index == 0 { 0.0 } else { *[0.0, 0.3, 0.99].choose(rng).unwrap() };
        random_values(rng, column, row_count, null_share)
    };
    let columns = schema.columns().iter().enumerate().map(values).collect();
    let rows = RecordBatch::try_new(schema.arrow().clone(), columns).unwrap();
    (schema, rows)
}

fn random_values(rng: &mut SmallRng, column: &Column, count: usize, null_share: f64) -> ArrayRef {
    let mut draw = || {
        let choices = [i64::MIN, i64::MAX, rng.random(), rng.random_range(-9_000_000..9_000_000)];
        let bits =
            if rng.random_bool(0.05) { choices.choose(rng) } else { choices[2..].choose(rng) };
        bits.copied().filter(|_| !rng.random_bool(null_share))
    };
    let drawn: Vec<Option<i64>> = (0..count).map(|_| draw()).collect();
    fn each<T, A: FromIterator<Option<T>>>(drawn: &[Option<i64>], value: impl Fn(i64) -> T) -> A {
        drawn.iter().map(|bits| bits.map(&value)).collect()
    }
    let word = |bits: i64| ["", "NA", "größe ☃"][bits.rem_euclid(3) as usize];
    match column.kind {
        ColumnType::String if column.category != Category::Field => {
            Arc::new(each::<_, StringArray>(&drawn, word))
        }
        ColumnType::String => {
            Arc::new(each::<_, StringArray>(&drawn, |bits| word(bits).repeat(bits as usize % 20)))
        }
        ColumnType::Boolean => Arc::new(each::<_, BooleanArray>(&drawn, |bits| bits < 0)),
        ColumnType::Int32 => Arc::new(each::<_, Int32Array>(&drawn, |bits| (bits >> 32) as i32)),
        ColumnType::Int64 => Arc::new(Int64Array::from(drawn)),
        ColumnType::Float => {
            Arc::new(each::<_, Float32Array>(&drawn, |bits| f32::from_bits(bits as u32)))
        }
        ColumnType::Double => {
            Arc::new(each::<_, Float64Array>(&drawn, |bits| f64::from_bits(bits as u64)))
        }
        ColumnType::Blob => Arc::new(each::<_, BinaryArray>(&drawn, |bits| {
            bits.to_be_bytes()[..bits as usize % 9].to_vec()
        })),
        ColumnType::Timestamp => {
            Arc::new(TimestampNanosecondArray::from(drawn).with_timezone("UTC"))
        }
        ColumnType::Date => {
            let days = |bits| {
                (bits as i32 / 512).clamp(*limits::DATE_DAYS.start(), *limits::DATE_DAYS.end())
            };
            Arc::new(each::<_, Date32Array>(&drawn, days))
        }
        ColumnType::Decimal { precision, .. } => {
            let digits =
                |bits| i128::from(bits) * i128::from(i64::MAX) % 10_i128.pow(precision.into());
            Arc::new(each::<_, Decimal128Array>(&drawn, digits).with_data_type(column.kind.arrow()))
        }
    }
}

/// The file with one byte changed, in each place and in several ways.
fn with_one_fault(file: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..file.len()).flat_map(move |index| {
        [0x01, 0x08, 0x7f, 0x80, 0xff].map(|flipped| {
            let mut damaged = file.to_vec();
            damaged[index] ^= flipped;
            damaged
        })
    })
}

fn small_file() -> Vec<u8> {
    let (schema, rows) = random_rows(&mut SmallRng::seed_from_u64(1), COLUMNS.len(), 3);
    write(&schema, &rows, Precision::Milliseconds).remove(0).0
}

proptest! {
    #[test]
    fn rows_read_back_with_their_types_and_categories(
        seed: u64,
        column_count in 0..=COLUMNS.len(),
        row_count in 1..400_usize,
    ) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let precisions = [Precision::Milliseconds, Precision::Microseconds, Precision::Nanoseconds];
        let precision = *precisions.choose(rng).unwrap();
        let (schema, rows) = random_rows(rng, column_count, row_count);
        for (file, rows) in write(&schema, &rows, precision) {
            prop_assert_eq!(read(&file).unwrap(), in_file_order(&schema, &rows));
            prop_assert_eq!(&write(&schema, &rows, precision)[0].0, &file);
        }
    }
}

#[test]
fn fine_times_read_back_from_the_widest_stream_whatever_its_names() {
    let column = |n| Column::parse(&format!("_nanos_{n}"), "timestamp", "").unwrap();
    let schema = Schema::new((0..limits::COLUMNS - 1).map(column)).unwrap();
    let times: ArrayRef = Arc::new(TimestampNanosecondArray::from(vec![-7]).with_timezone("UTC"));
    let rows = RecordBatch::try_new(schema.arrow().clone(), vec![times; limits::COLUMNS]).unwrap();
    let (file, _) = write(&schema, &rows, Precision::Milliseconds).remove(0);
    assert_eq!(read(&file).unwrap(), rows);
}

#[test]
fn a_long_tag_that_a_file_holds_once_does_not_make_a_huge_batch() {
    let schema = Schema::new([Column::parse("device", "string", "tag").unwrap()]).unwrap();
    let times = TimestampNanosecondArray::from_iter_values(0..200).with_timezone("UTC");
    let tags = StringArray::from(vec!["x".repeat(100_000); 200]);
    let rows = RecordBatch::try_new(schema.arrow().clone(), vec![Arc::new(times), Arc::new(tags)])
        .unwrap();
    let (file, _) = write(&schema, &rows, Precision::Nanoseconds).remove(0);

    let reader = Reader::new(Cursor::new(&file)).unwrap();
    assert_eq!(&**reader.table(), "readings");
    assert!(reader.map(Result::unwrap).all(|batch| batch.get_array_memory_size() < 4 << 20));
    assert_eq!(read(&file).unwrap(), rows);
}

#[test]
fn a_file_without_properties_gives_its_times_as_integers() {
    let rows = read(OLD_FILE).unwrap();
    let columns = [
        ("event_time", "int64", "", "1714557600000|1714557601000|1714557600500"),
        ("device", "string", "tag", "a|a|b"),
        ("model", "string", "", "m1|m1|"),
        ("temp", "double", "", "20.5||-3.0"),
        ("ok", "boolean", "", "true|false|"),
        ("count", "int32", "", "1|-2|"),
        ("price", "string", "", "1.50||0.05"),
        ("seen", "int64", "", "1000||"),
        ("day", "date", "", "2024-05-01||1969-12-31"),
    ];
    assert_eq!(rows.num_columns(), columns.len());
    for (index, (name, kind, category, values)) in columns.into_iter().enumerate() {
        assert_eq!(
            rows.schema().field(index),
            &Column::parse(name, kind, category).unwrap().arrow()
        );
        let cell = |row| array_value_to_string(rows.column(index), row).unwrap();
        assert_eq!((0..rows.num_rows()).map(cell).collect::<Vec<_>>().join("|"), values);
    }
}

#[test]
fn any_changed_byte_is_refused_before_the_first_row() {
    for damaged in with_one_fault(&small_file()) {
        assert!(Reader::new(Cursor::new(damaged)).is_err());
    }
}

#[test]
fn a_file_without_a_checksum_is_refused_at_once_or_keeps_all_its_rows() {
    for damaged in with_one_fault(OLD_FILE) {
        if let Ok(reader) = Reader::new(Cursor::new(damaged)) {
            assert_eq!(reader.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 3);
        }
    }
}

#[test]
fn a_file_that_is_cut_short_or_run_together_is_refused() {
    for file in [&small_file(), OLD_FILE] {
        assert!((0..file.len()).all(|length| read(&file[..length]).is_err()));
        assert!(read(&file[..file.len() - 1]).unwrap_err().0.ends_with("its end is missing"));
        assert!(read(&file.repeat(2)).unwrap_err().0.ends_with("files are joined"));
    }
}

#[test]
fn the_files_of_other_programs_are_refused_as_such() {
    assert!(read(FOREIGN_FILE).unwrap_err().0.contains("Runnel did not write it"));
    let older = [MAGIC, &[3], &OLD_FILE[MAGIC.len() + 1..]].concat();
    assert!(read(&older).unwrap_err().0.ends_with("its version is 3, not 4"));
}
