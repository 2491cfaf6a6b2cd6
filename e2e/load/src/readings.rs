//! The rows that are written: sensor readings, with one row for each sensor in every batch.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use bytes::{BufMut, Bytes};
use rand::{
    Rng, SeedableRng,
    distr::{Alphanumeric, SampleString},
    rngs::SmallRng,
};
use runnel_client::Value;
use runnel_model::{Column, ColumnType, Schema};

pub(crate) const BATCH_ROWS: usize = 1_000;
/// This many batches are generated beforehand and reused with new times, so that generating rows is
/// not measured.
const DISTINCT_BATCHES: usize = 64;
/// A row has a time, 36 bytes of text, and seven numbers.
const ROW_BYTES: usize = 100;
const TEXTS: [(&str, &str); 3] = [("device", "tag"), ("site", "attribute"), ("state", "field")];
/// The name of each measure, its mean, and its greatest distance from the mean.
const MEASURES: [(&str, f64, f64); 6] = [
    ("temperature", 21.0, 10.0),
    ("humidity", 45.0, 20.0),
    ("pressure", 1013.0, 15.0),
    ("voltage", 3.3, 0.2),
    ("vibration", 0.5, 0.5),
    ("signal", -70.0, 20.0),
];

pub(crate) struct Reading {
    texts: [String; 3],
    measures: [f64; 6],
    counter: i64,
}

impl Reading {
    fn of_sensor(row: usize, random: &mut SmallRng) -> Self {
        let device = row % BATCH_ROWS;
        let round = row / BATCH_ROWS;
        let state = if random.random_ratio(1, 50) { "degraded" } else { "in-range" };
        let site = format!("plant-{:02}/line-{:02}", device / 100, device / 10 % 10);
        Self {
            texts: [format!("sensor-{device:05}"), site, state.into()],
            measures: MEASURES.map(|(_, mean, spread)| {
                ((mean + random.random_range(-spread..spread)) * 100.0).round() / 100.0
            }),
            counter: round as i64,
        }
    }

    fn of_noise(random: &mut SmallRng) -> Self {
        Self {
            texts: [12, 16, 8].map(|length| Alphanumeric.sample_string(random, length)),
            measures: [(); 6].map(|()| f64::from_bits(random.random())),
            counter: random.random(),
        }
    }

    pub(crate) fn values(&self) -> [Value<'_>; 10] {
        std::array::from_fn(|column| match column {
            ..3 => self.texts[column].as_str().into(),
            3..9 => self.measures[column - 3].into(),
            _ => self.counter.into(),
        })
    }

    /// Encodes the row for a byte broker: the time, then the values, with no names or framing.
    pub(crate) fn packed(&self, nanos: i64) -> Bytes {
        let mut row = Vec::with_capacity(ROW_BYTES);
        row.put_i64_le(nanos);
        self.texts.iter().for_each(|text| row.put_slice(text.as_bytes()));
        self.measures.iter().for_each(|measure| row.put_f64_le(*measure));
        row.put_i64_le(self.counter);
        row.into()
    }
}

pub(crate) fn readings(is_noise: bool) -> Vec<Reading> {
    let mut random = SmallRng::seed_from_u64(0);
    let reading = |row| match is_noise {
        true => Reading::of_noise(&mut random),
        false => Reading::of_sensor(row, &mut random),
    };
    (0..DISTINCT_BATCHES * BATCH_ROWS).map(reading).collect()
}

/// The stream's columns, apart from the event time.
pub(crate) fn columns() -> Result<Vec<Column>> {
    let texts = TEXTS.map(|(name, category)| Column::parse(name, "string", category));
    let measures = MEASURES.map(|(name, ..)| Column::parse(name, "double", ""));
    let counter = Column::parse("counter", "int64", "");
    Ok(texts.into_iter().chain(measures).chain([counter]).collect::<Result<_, _>>()?)
}

pub(crate) struct Batches {
    schema: Schema,
    /// The columns of each distinct batch, apart from the event time.
    distinct: Vec<Vec<ArrayRef>>,
}

impl Batches {
    pub(crate) fn of(readings: &[Reading]) -> Result<Self> {
        let batch = |rows: &[Reading]| {
            let text =
                |at: usize| StringArray::from_iter_values(rows.iter().map(|row| &row.texts[at]));
            let measure =
                |at: usize| Float64Array::from_iter_values(rows.iter().map(|row| row.measures[at]));
            let counter = Int64Array::from_iter_values(rows.iter().map(|row| row.counter));
            let texts = (0..TEXTS.len()).map(|at| Arc::new(text(at)) as ArrayRef);
            let measures = (0..MEASURES.len()).map(|at| Arc::new(measure(at)) as ArrayRef);
            texts.chain(measures).chain([Arc::new(counter) as ArrayRef]).collect()
        };
        let distinct = readings.chunks(BATCH_ROWS).map(batch).collect();
        Ok(Self { schema: Schema::new(columns()?)?, distinct })
    }

    pub(crate) fn nth(
        &self,
        number: usize,
        time_of_row: impl Fn(usize) -> i64,
    ) -> Result<RecordBatch> {
        let rows = number * BATCH_ROWS..(number + 1) * BATCH_ROWS;
        let times = TimestampNanosecondArray::from_iter_values(rows.map(time_of_row));
        let times: ArrayRef = Arc::new(times.with_data_type(ColumnType::Timestamp.arrow()));
        let columns = [&[times][..], &self.distinct[number % self.distinct.len()]].concat();
        Ok(RecordBatch::try_new(self.schema.arrow().clone(), columns)?)
    }
}
