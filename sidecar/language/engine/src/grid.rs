//! Where windows start and end.
//!
//! Windows end at the multiples of their hop in *local time*, which is nanoseconds since 1970 as a
//! zone's clocks show them. So a day is 23 or 25 hours long when the clocks change.

use std::ops::Range;

use jiff::{
    Timestamp,
    tz::{AmbiguousOffset, Offset, TimeZone},
};
use runnel_model::Invalid;
use runnel_syntax::Windows;

const SECOND_NANOS: i64 = 1_000_000_000;
const HOUR_NANOS: i64 = 3_600 * SECOND_NANOS;
/// More than any zone is from UTC, with room for one change of its clocks.
const MAX_OFFSET_NANOS: i64 = 52 * HOUR_NANOS;
/// The start of 2026. Windows of up to an hour keep the offset that their zone had then.
const REFERENCE_NANOS: i64 = 1_767_225_600 * SECOND_NANOS;

/// The windows of one aggregate. All times are in nanoseconds.
#[derive(Debug, Clone)]
pub struct Grid {
    size: i64,
    hop: i64,
    clocks: Clocks,
}

#[derive(Debug, Clone)]
enum Clocks {
    /// They are always this far ahead of UTC.
    Fixed(i64),
    Changing(TimeZone),
}

/// The windows that some times lie in. Rows come in runs, so the last answer usually holds again.
#[derive(Default)]
pub(crate) struct Covering {
    times: Range<i64>,
    pub(crate) ends: Vec<i64>,
}

impl Grid {
    pub(crate) fn new(&Windows { size, hop, ref zone, .. }: &Windows) -> Result<Self, Invalid> {
        let clocks = match zone.as_ref().map(|zone| zone.rules()).transpose()? {
            None => Clocks::Fixed(0),
            // An hour that the clocks repeat is two hours, each with windows of its own.
            Some(zone) if size <= HOUR_NANOS => Clocks::Fixed(offset_at(&zone, REFERENCE_NANOS)),
            Some(zone) => Clocks::Changing(zone),
        };
        Ok(Self { size, hop, clocks })
    }

    /// The greatest number of windows that one row can fall in.
    pub(crate) fn per_row(&self) -> usize {
        ((self.size - 1) / self.hop + 1) as usize
    }

    /// Makes `covering` that of `time`. Returns false if a window could leave the range of times.
    #[inline]
    pub(crate) fn cover(&self, time: i64, covering: &mut Covering) -> bool {
        if covering.times.contains(&time) {
            return true;
        }
        if !self.is_in_range(time) {
            return false;
        }
        let mut local_end = self.next_end(time);
        covering.times = self.instant(local_end - self.hop)..self.instant(local_end);
        covering.ends.clear();
        loop {
            let start = self.instant(local_end - self.size);
            if start > time {
                covering.times.end = covering.times.end.min(start);
                return true;
            }
            covering.times.start = covering.times.start.max(start);
            // Several local times are the same instant where the clocks skip them.
            let end = self.instant(local_end);
            if covering.ends.last() != Some(&end) {
                covering.ends.push(end);
            }
            local_end += self.hop;
        }
    }

    /// The start of the window that has this end.
    pub(crate) fn start(&self, end: i64) -> i64 {
        self.start_after(end - 1)
    }

    /// The start of the first window that ends after `time`.
    pub(crate) fn start_after(&self, time: i64) -> i64 {
        if self.is_in_range(time) {
            self.instant(self.next_end(time) - self.size)
        } else {
            i64::MIN
        }
    }

    /// The last end of a window at or before `time`.
    pub(crate) fn last_end(&self, time: i64) -> i64 {
        if self.is_in_range(time) { self.instant(self.next_end(time) - self.hop) } else { i64::MIN }
    }

    fn is_in_range(&self, time: i64) -> bool {
        let margin = self.size + self.hop + MAX_OFFSET_NANOS;
        (i64::MIN + margin..i64::MAX - margin).contains(&time)
    }

    /// The local time of the first end after `time`.
    fn next_end(&self, time: i64) -> i64 {
        let local = time
            + match &self.clocks {
                Clocks::Fixed(offset) => *offset,
                Clocks::Changing(zone) => offset_at(zone, time),
            };
        let mut end = local - local.rem_euclid(self.hop) + self.hop;
        while self.instant(end) <= time {
            end += self.hop;
        }
        end
    }

    /// The first instant at which the clocks show `local` or later.
    fn instant(&self, local: i64) -> i64 {
        let zone = match &self.clocks {
            Clocks::Fixed(offset) => return local - offset,
            Clocks::Changing(zone) => zone,
        };
        match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(timestamp(local))).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Fold { before: offset, .. } => local - nanos(offset),
            AmbiguousOffset::Gap { before, after } => {
                let change = zone.following(timestamp(local - nanos(after))).next();
                change.map_or(local - nanos(before), |change| {
                    change.timestamp().as_second() * SECOND_NANOS
                })
            }
        }
    }
}

fn offset_at(zone: &TimeZone, time: i64) -> i64 {
    nanos(zone.to_offset(timestamp(time)))
}

/// Clocks change only at whole seconds, so this drops the rest.
fn timestamp(nanos: i64) -> Timestamp {
    Timestamp::from_second(nanos.div_euclid(SECOND_NANOS)).unwrap_or_default()
}

fn nanos(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND_NANOS
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use runnel_model::time::parse_calendar;

    use super::*;

    const MINUTE_NANOS: i64 = 60 * SECOND_NANOS;

    fn grid(zone: &str, size_minutes: i64, hop_minutes: i64) -> Grid {
        let [size, hop] = [size_minutes, hop_minutes].map(|minutes| minutes * MINUTE_NANOS);
        let zone = Some(zone.parse().unwrap());
        Grid::new(&Windows { size, hop, lateness: 0, has_columns: true, zone }).unwrap()
    }

    #[test]
    fn a_window_follows_the_clocks_of_its_zone() {
        for (zone, minutes, time, start, end) in [
            ("Europe/Berlin", 1_440, "2024-03-31 12:00", "2024-03-30 23:00", "2024-03-31 22:00"),
            ("Europe/Berlin", 1_440, "2024-10-27 12:00", "2024-10-26 22:00", "2024-10-27 23:00"),
            ("Europe/Berlin", 60, "2024-10-27 01:30", "2024-10-27 01:00", "2024-10-27 02:00"),
            ("Asia/Kolkata", 60, "2024-01-01 00:00", "2023-12-31 23:30", "2024-01-01 00:30"),
            // Havana skips midnight in March, and repeats it in November.
            ("America/Havana", 1_440, "2024-03-10 12:00", "2024-03-10 05:00", "2024-03-11 04:00"),
            ("America/Havana", 1_440, "2024-11-03 05:30", "2024-11-03 04:00", "2024-11-04 05:00"),
        ] {
            let [time, start, end] = [time, start, end].map(|text| parse_calendar(text).unwrap());
            let grid = grid(zone, minutes, minutes);
            let mut covering = Covering::default();
            assert!(grid.cover(time, &mut covering));
            assert_eq!((grid.start(end), covering.ends), (start, vec![end]), "{zone}");
        }
    }

    proptest! {
        #[test]
        fn a_time_is_covered_by_exactly_the_windows_that_hold_it(
            zone in prop::sample::select(&["Europe/Berlin", "Australia/Lord_Howe", "-03:30"][..]),
            day in prop::sample::select(&["2024-03-30", "2024-04-06", "2024-10-05", "2024-10-26"][..]),
            hop in prop::sample::select(&[20, 45, 60, 120, 1_440][..]),
            more in prop::sample::select(&[0, 10, 120][..]),
            minutes in prop::collection::vec(0..2_000_i64, 1..20),
        ) {
            let grid = grid(zone, hop + more, hop);
            let mut covering = Covering::default();
            for minute in minutes {
                let time = parse_calendar(day).unwrap() + minute * MINUTE_NANOS;
                let later = (1..2_000).map(|ahead| time + ahead * MINUTE_NANOS);
                let ends = later.filter(|end| grid.last_end(*end) == *end);
                let expected: Vec<_> = ends.take_while(|end| grid.start(*end) <= time).collect();
                prop_assert!(grid.cover(time, &mut covering) && !expected.is_empty());
                prop_assert_eq!(&covering.ends, &expected);
            }
        }
    }
}
