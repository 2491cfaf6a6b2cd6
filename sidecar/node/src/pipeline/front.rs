//! Watermarks: how the event times of many partitions come to one.

use runnel_language::Timing;
use runnel_model::{WatermarkRules, time};

use super::reading::Reading;

const SECOND: i64 = 1_000_000_000;

/// How far some partitions have come in event time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Front {
    /// The least watermark of those that are not idle.
    Active(i64),
    /// All are idle, so none holds the others back.
    Idle { watermark: i64, since_nanos: i64, advances: bool },
}

impl Front {
    pub(super) const OF_NOTHING: Self =
        Self::Idle { watermark: i64::MIN, since_nanos: i64::MIN, advances: false };

    /// A partition that could not be watched may have writers waiting, so it is idle only once it has
    /// been seen to be quiet for its whole timeout.
    pub(super) fn of_source(
        reading: &Reading,
        rules: WatermarkRules,
        watched_since_nanos: i64,
        now_nanos: i64,
    ) -> Self {
        let (watermark, timeout) =
            (rules.behind(reading.greatest_time), time::nanos(rules.idle_timeout));
        let is_quiet = now_nanos - reading.last_arrival_nanos.max(watched_since_nanos) >= timeout;
        match is_quiet && reading.position >= reading.end {
            true => Self::Idle {
                watermark,
                since_nanos: reading.last_arrival_nanos + timeout,
                advances: rules.advances_when_idle,
            },
            false => Self::Active(watermark),
        }
    }

    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Active(one), Self::Active(other)) => Self::Active(one.min(other)),
            (active @ Self::Active(_), _) | (_, active @ Self::Active(_)) => active,
            (
                Self::Idle { watermark, since_nanos, advances },
                Self::Idle { watermark: other, since_nanos: other_since, advances: other_advances },
            ) => Self::Idle {
                watermark: watermark.max(other),
                since_nanos: since_nanos.max(other_since),
                advances: advances || other_advances,
            },
        }
    }

    /// The front of the output of a stage that has this one as its input, and has `closed` so far.
    pub(super) fn through(self, timing: Timing, closed: i64) -> Self {
        let Some(after) = timing.watermark_after(closed) else { return self };
        match self {
            Self::Idle { watermark, since_nanos, .. } if closed >= timing.horizon(watermark) => {
                Self::Idle { watermark: after, since_nanos, advances: false }
            }
            _ => Self::Active(after),
        }
    }

    /// It follows the wall clock in whole seconds, since each move is a write.
    pub(super) fn watermark(self, now_nanos: i64) -> i64 {
        match self {
            Self::Idle { watermark, since_nanos, advances: true } if watermark > i64::MIN => {
                watermark.saturating_add((now_nanos - since_nanos) / SECOND * SECOND)
            }
            Self::Active(watermark) | Self::Idle { watermark, .. } => watermark,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each partition is its greatest event time, its last arrival and its backlog. All times are seconds.
    fn watermark(
        partitions: &[(Option<i64>, i64, u64)],
        advances_when_idle: bool,
        watched_since: i64,
        now: i64,
    ) -> Option<i64> {
        let rules = WatermarkRules { advances_when_idle, ..WatermarkRules::default() };
        let fronts = partitions.iter().map(|&(greatest, arrival, end)| {
            let reading = Reading {
                end,
                greatest_time: greatest.map(|it| it * SECOND),
                last_arrival_nanos: arrival * SECOND,
                ..Reading::default()
            };
            Front::of_source(&reading, rules, watched_since * SECOND, now * SECOND)
        });
        let watermark = fronts.fold(Front::OF_NOTHING, Front::and).watermark(now * SECOND);
        (watermark > i64::MIN).then_some(watermark / SECOND)
    }

    #[test]
    fn an_empty_or_slow_partition_holds_the_watermark_until_it_is_idle() {
        let partitions = [(None, 0, 0), (Some(10), 20, 0), (Some(50), 70, 0)];
        let at = |now| watermark(&partitions, false, 0, now);
        assert_eq!([at(59), at(70), at(80), at(9_000)], [None, Some(9), Some(49), Some(49)]);
    }

    #[test]
    fn a_partition_with_a_backlog_or_that_was_out_of_sight_is_not_idle() {
        assert_eq!(watermark(&[(Some(10), 0, 1), (Some(50), 500, 0)], false, 0, 500), Some(9));
        assert_eq!(watermark(&[(Some(10), 0, 0), (Some(50), 500, 0)], false, 450, 500), Some(9));
    }

    #[test]
    fn once_all_are_idle_it_may_follow_the_wall_clock() {
        let at = |now| watermark(&[(Some(10), 0, 0), (Some(50), 100, 0)], true, 0, now);
        assert_eq!([at(159), at(160), at(200)], [Some(49), Some(49), Some(89)]);
        assert_eq!(watermark(&[(None, 0, 0)], true, 0, 9_000), None);
    }
}
