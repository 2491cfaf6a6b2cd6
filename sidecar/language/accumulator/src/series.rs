//! The state of `time_weighted_avg` and `increase`, which are sums over each pair of consecutive
//! readings.
//!
//! A late reading splits a pair in two, so every reading has an entry. That names the reading before
//! it, which makes the series a linked list, and shows when an old neighbour has been swept away.

use runnel_model::{Invalid, invalid};
use runnel_rows::row_format::{read_sortable, sortable};
use serde::{Deserialize, Serialize};

use crate::{entries::Entries, exact_sum::ExactSum};

/// Above this, a reading times a duration could overflow.
const MAX_MAGNITUDE: f64 = 1e280;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum SeriesKind {
    /// Each reading holds until the next.
    TimeWeighted,
    /// A reading that is below the one before it has counted up from 0.
    Counter,
}

/// Readings are ordered by time, and then by value.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) nanos: i64,
    pub(crate) value: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Series {
    kind: SeriesKind,
    last: Option<Reading>,
    total: ExactSum,
    /// The time from the first reading to the last.
    duration_nanos: i128,
}

/// The entry of one reading.
#[derive(Clone, Copy)]
struct Link {
    /// The number of rows that have this very reading.
    rows: i64,
    previous: Option<Reading>,
}

impl Series {
    pub(crate) fn new(kind: SeriesKind) -> Self {
        Self { kind, last: None, total: ExactSum::default(), duration_nanos: 0 }
    }

    /// The series of `readings`, which must be in order. It has no entries, so none can be added.
    pub(crate) fn of(kind: SeriesKind, readings: &[Reading]) -> Self {
        let mut series = Self::new(kind);
        for reading in readings {
            series.add_pair(series.last, *reading, 1);
            series.last = Some(*reading);
        }
        series
    }

    pub(crate) fn admits_value(value: f64) -> bool {
        value.abs() <= MAX_MAGNITUDE
    }

    /// Whether the readings on both sides of this one are still known.
    pub(crate) fn has_neighbours(
        &self,
        reading: Reading,
        entries: &Entries<'_, '_>,
    ) -> Result<bool, Invalid> {
        if Some(reading) >= self.last {
            return Ok(true);
        }
        Ok(self.next(reading, entries)?.is_some_and(|(_, link)| link.previous <= Some(reading)))
    }

    pub(crate) fn add(
        &mut self,
        reading: Reading,
        entries: &mut Entries<'_, '_>,
    ) -> Result<(), Invalid> {
        let next = self.next(reading, entries)?;
        let previous = next.map_or(self.last, |(_, link)| link.previous);
        if previous == Some(reading) {
            if let Some(own) = Link::get(reading, entries)? {
                Link { rows: own.rows + 1, ..own }.put(reading, entries);
            }
            return Ok(());
        }
        Link { rows: 1, previous }.put(reading, entries);
        self.relink(previous, reading, next, 1, entries);
        Ok(())
    }

    pub(crate) fn remove(
        &mut self,
        reading: Reading,
        entries: &mut Entries<'_, '_>,
    ) -> Result<(), Invalid> {
        match Link::get(reading, entries)? {
            Some(Link { rows: 1, previous }) => {
                entries.remove(&reading.to_bytes());
                let next = self.next(reading, entries)?;
                self.relink(previous, reading, next, -1, entries);
            }
            Some(own) => Link { rows: own.rows - 1, ..own }.put(reading, entries),
            None => {}
        }
        Ok(())
    }

    pub(crate) fn value(&self) -> Option<f64> {
        let last = self.last?;
        Some(match (self.kind, self.duration_nanos) {
            (SeriesKind::Counter, _) => self.total.value(),
            (SeriesKind::TimeWeighted, 0) => last.value,
            (SeriesKind::TimeWeighted, nanos) => self.total.value() / nanos as f64,
        })
    }

    /// The first entry after `reading`.
    fn next(
        &self,
        reading: Reading,
        entries: &Entries<'_, '_>,
    ) -> Result<Option<(Reading, Link)>, Invalid> {
        if Some(reading) >= self.last {
            return Ok(None);
        }
        let after = [&reading.to_bytes()[..], &[0]].concat();
        let entry = entries.from(&after).next().transpose()?;
        entry.map(|(key, value)| Ok((Reading::parse(&key)?, Link::parse(&value)?))).transpose()
    }

    /// Puts `reading` between its neighbours if `weight` is 1, and takes it out if that is -1.
    fn relink(
        &mut self,
        previous: Option<Reading>,
        reading: Reading,
        next: Option<(Reading, Link)>,
        weight: i64,
        entries: &mut Entries<'_, '_>,
    ) {
        let before_next = if weight > 0 { Some(reading) } else { previous };
        self.add_pair(previous, reading, weight);
        match next {
            Some((next, link)) => {
                self.add_pair(Some(reading), next, weight);
                self.add_pair(previous, next, -weight);
                Link { previous: before_next, ..link }.put(next, entries);
            }
            None => self.last = before_next,
        }
    }

    fn add_pair(&mut self, earlier: Option<Reading>, later: Reading, weight: i64) {
        let Some(earlier) = earlier else { return };
        let nanos = i128::from(later.nanos) - i128::from(earlier.nanos);
        self.duration_nanos += nanos * i128::from(weight);
        match self.kind {
            SeriesKind::TimeWeighted => self.total.add_product(earlier.value, nanos as f64, weight),
            SeriesKind::Counter => {
                self.total.add(later.value, weight);
                if later.value >= earlier.value {
                    self.total.add(earlier.value, -weight);
                }
            }
        }
    }
}

impl Reading {
    const BYTES: usize = 16;

    fn to_bytes(self) -> Vec<u8> {
        [sortable(self.nanos), sortable(order_bits(self.value.to_bits().cast_signed()))].concat()
    }

    fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        let (nanos, value) = bytes.split_at_checked(Self::BYTES / 2).ok_or_else(cut_short)?;
        let value = f64::from_bits(order_bits(read_sortable(value)?).cast_unsigned());
        Ok(Self { nanos: read_sortable(nanos)?, value })
    }
}

impl Link {
    fn get(reading: Reading, entries: &Entries<'_, '_>) -> Result<Option<Self>, Invalid> {
        entries.get(&reading.to_bytes())?.map(|value| Self::parse(&value)).transpose()
    }

    fn put(self, reading: Reading, entries: &mut Entries<'_, '_>) {
        let previous = self.previous.map(Reading::to_bytes).unwrap_or_default();
        entries.put(&reading.to_bytes(), &[&sortable(self.rows)[..], &previous].concat());
    }

    fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        let (rows, previous) = bytes.split_at_checked(size_of::<i64>()).ok_or_else(cut_short)?;
        let previous = (!previous.is_empty()).then(|| Reading::parse(previous)).transpose()?;
        Ok(Self { rows: read_sortable(rows)?, previous })
    }
}

/// Maps a double's bits to an integer that sorts as the double does, and back.
fn order_bits(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn cut_short() -> Invalid {
    invalid!("a stored reading is cut short")
}
