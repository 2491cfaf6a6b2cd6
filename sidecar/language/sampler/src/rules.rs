//! Decides which rows each processor keeps.

use arrow::{
    array::{Array, AsArray, DynComparator, Float64Array, RecordBatch, make_comparator},
    buffer::ScalarBuffer,
    compute::{SortOptions, cast},
    datatypes::{DataType, TimestampNanosecondType},
};
use runnel_model::{Invalid, Processor, Schema, Tolerance, comparable};
use serde::{Deserialize, Serialize};

/// The times and the compared columns of a batch.
pub(crate) struct Readings {
    times: ScalarBuffer<i64>,
    series: Vec<Series>,
}

/// One compared column.
struct Series {
    order: DynComparator,
    /// The values as doubles, if the column is numeric.
    numbers: Option<Float64Array>,
}

impl Readings {
    pub(crate) fn new(compared: &Schema, rows: &RecordBatch) -> Result<Self, Invalid> {
        let columns = compared.columns().iter().skip(1).filter(|column| !column.is_tag());
        let series = columns.map(|column| {
            let values = comparable(&rows[&column.name])?;
            let numbers =
                column.kind.is_number().then(|| cast(&values, &DataType::Float64)).transpose()?;
            let order = make_comparator(&values, &values, SortOptions::default())?;
            Ok(Series { order, numbers: numbers.map(|numbers| numbers.as_primitive().clone()) })
        });
        let times = rows.column(0).as_primitive::<TimestampNanosecondType>().values().clone();
        Ok(Self { times, series: series.collect::<Result<_, Invalid>>()? })
    }

    fn nanos_between(&self, one: usize, other: usize) -> u64 {
        self.times[one].abs_diff(self.times[other])
    }

    /// Whether no line can be drawn from the row `before` to `row`: time does not advance, or a
    /// value changes that is not a finite number in both.
    fn breaks(&self, before: usize, row: usize) -> bool {
        self.times[row] <= self.times[before]
            || self
                .series
                .iter()
                .any(|series| series.rise(before, row).is_none() && series.differs(before, row))
    }
}

impl Series {
    fn differs(&self, one: usize, other: usize) -> bool {
        (self.order)(one, other).is_ne()
    }

    /// Returns the difference between two rows' values, or `None` unless it is a finite number.
    fn rise(&self, from: usize, to: usize) -> Option<f64> {
        let numbers = self
            .numbers
            .as_ref()
            .filter(|numbers| numbers.is_valid(from) && numbers.is_valid(to))?;
        Some(numbers.value(to) - numbers.value(from)).filter(|rise| rise.is_finite())
    }

    /// Whether the value has changed by more than `deviation`. With a deviation of 0 the original
    /// values are compared, since large integers and decimals can differ and still be the same
    /// double.
    fn has_moved(&self, from: usize, to: usize, deviation: f64) -> bool {
        match self.rise(from, to) {
            Some(rise) if deviation > 0.0 => rise.abs() > deviation,
            _ => self.differs(from, to),
        }
    }
}

/// The swinging door of one column: the range of slopes for which a line from the last kept row
/// passes within the deviation of every row dropped since.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Door {
    lowest: f64,
    highest: f64,
}

impl Door {
    const WIDE_OPEN: Self = Self { lowest: f64::NEG_INFINITY, highest: f64::INFINITY };
}

/// The state of one device while a batch is sampled, with rows given by index.
#[derive(Default)]
pub(crate) struct DeviceState {
    pub(crate) kept: Option<usize>,
    pub(crate) held: Option<usize>,
    /// One door for each compared column.
    pub(crate) doors: Vec<Door>,
    pub(crate) is_deleted: bool,
}

impl DeviceState {
    /// Processes the device's next row, and adds to `output` the rows that are now known to be
    /// kept.
    pub(crate) fn add(
        &mut self,
        row: usize,
        processor: Processor,
        readings: &Readings,
        output: &mut Vec<usize>,
    ) {
        if let Some(held) = self.held {
            let is_needless = match processor {
                Processor::SwingingDoor(tolerance) => {
                    self.narrow_doors(held, row, tolerance, readings)
                }
                _ => false,
            };
            if !is_needless {
                self.keep(held, output);
            }
        }
        let Some(kept) = self.kept else { return self.keep(row, output) };
        let nanos = readings.nanos_between(kept, row);
        let by_interval = |tolerance: Tolerance| match tolerance.max_interval_nanos {
            Some(max) if nanos >= max => Some(true),
            _ => (nanos < tolerance.min_interval_nanos).then_some(false),
        };
        let is_kept = match processor {
            Processor::DoNothing => true,
            Processor::TumblingTime { interval_nanos } => nanos >= interval_nanos,
            Processor::ChangingValue(tolerance) => by_interval(tolerance).unwrap_or_else(|| {
                readings
                    .series
                    .iter()
                    .any(|series| series.has_moved(kept, row, tolerance.deviation))
            }),
            Processor::SwingingDoor(tolerance) => by_interval(tolerance).unwrap_or_else(|| {
                let before = self.held.unwrap_or(kept);
                self.held = Some(row);
                readings.breaks(before, row)
            }),
        };
        if is_kept {
            self.keep(row, output);
        }
    }

    /// Narrows the doors for the `held` row, and returns whether that row can be dropped, because
    /// the line from the last kept row to `next` passes through every door.
    ///
    /// The classic algorithm only requires that some line does, which lets the error reach twice
    /// the deviation.
    fn narrow_doors(
        &mut self,
        held: usize,
        next: usize,
        tolerance: Tolerance,
        readings: &Readings,
    ) -> bool {
        let Some(kept) = self.kept.filter(|_| !readings.breaks(held, next)) else { return false };
        let [held_nanos, next_nanos] =
            [held, next].map(|row| readings.nanos_between(kept, row) as f64);
        self.doors.resize(readings.series.len(), Door::WIDE_OPEN);
        readings.series.iter().zip(&mut self.doors).all(|(series, door)| {
            let Some((to_held, to_next)) = series.rise(kept, held).zip(series.rise(kept, next))
            else {
                return !series.differs(kept, next);
            };
            door.lowest = door.lowest.max((to_held - tolerance.deviation) / held_nanos);
            door.highest = door.highest.min((to_held + tolerance.deviation) / held_nanos);
            (door.lowest..=door.highest).contains(&(to_next / next_nanos))
        })
    }

    fn keep(&mut self, row: usize, output: &mut Vec<usize>) {
        *self = Self { kept: Some(row), ..Self::default() };
        output.push(row);
    }
}
