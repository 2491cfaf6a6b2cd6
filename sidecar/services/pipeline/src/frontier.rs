//! Combines the event times of many partitions into one watermark.

use std::time::Duration;

use runnel_language::WatermarkPolicy;
use runnel_model::{WatermarkRules, time};

use crate::progress::TaskProgress;

const SECOND_NANOS: i64 = 1_000_000_000;

/// How far a set of partitions has come in event time. A watermark of `i64::MIN` means none yet.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Frontier {
    /// Some partitions are not idle. This is the least of their watermarks.
    Active(i64),
    /// All partitions are idle, so none holds the others back.
    Idle {
        /// The greatest of their watermarks.
        watermark: i64,
        /// When the last of them became idle, by the wall clock.
        since_nanos: i64,
        /// Set if the watermark follows the wall clock from then on, to how far it stays behind.
        advances: Option<Duration>,
    },
}

/// How the watermark follows the wall clock once all partitions are idle.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Advance {
    /// It moves to the present, so that the last window shows however old its rows are.
    ToPresent,
    /// It moves on from where it was, a second each second. This is for a stage that drops late rows,
    /// which would otherwise drop all of a history that goes on after a pause.
    InStep,
}

impl Frontier {
    /// The frontier of no partitions. Merging with it changes nothing.
    pub(crate) const EMPTY: Self =
        Self::Idle { watermark: i64::MIN, since_nanos: i64::MIN, advances: None };

    /// The frontier of one partition of a source, which is a stream that no stage writes.
    ///
    /// While a partition is unavailable, its writers may be waiting with rows. So it is idle only once
    /// it has been quiet for its whole timeout since `observed_since_nanos`.
    pub(crate) fn of_source(
        progress: &TaskProgress,
        rules: WatermarkRules,
        observed_since_nanos: i64,
        now_nanos: i64,
    ) -> Self {
        let watermark = rules.watermark_at(progress.greatest_time);
        let timeout_nanos = time::nanos(rules.idle_timeout);
        let quiet_nanos = now_nanos - progress.last_arrival_nanos.max(observed_since_nanos);
        if quiet_nanos < timeout_nanos || progress.position < progress.end {
            return Self::Active(watermark);
        }
        Self::Idle {
            watermark,
            since_nanos: progress.last_arrival_nanos + timeout_nanos,
            advances: rules.advances_when_idle.then_some(rules.lateness),
        }
    }

    /// The frontier of a task that has read all it ever will, since later rows come through a funnel.
    pub(crate) fn of_finished(progress: &TaskProgress, rules: WatermarkRules) -> Self {
        Self::Idle {
            watermark: rules.watermark_at(progress.greatest_time),
            since_nanos: progress.last_arrival_nanos + time::nanos(rules.idle_timeout),
            advances: rules.advances_when_idle.then_some(rules.lateness),
        }
    }

    /// The frontier of both sets of partitions together.
    pub(crate) fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Active(one), Self::Active(other)) => Self::Active(one.min(other)),
            (active @ Self::Active(_), _) | (_, active @ Self::Active(_)) => active,
            (
                Self::Idle { watermark, since_nanos, advances },
                Self::Idle { watermark: other, since_nanos: other_since, advances: other_advances },
            ) => Self::Idle {
                watermark: watermark.max(other),
                since_nanos: since_nanos.max(other_since),
                advances: advances.max(other_advances),
            },
        }
    }

    /// The frontier of a stage's output, if `self` is that of its input and the stage has closed all
    /// state before `closed`. The output is idle only once the stage has nothing more to close.
    pub(crate) fn through(self, policy: WatermarkPolicy<'_>, closed: i64) -> Self {
        let Some(output_watermark) = policy.watermark_after(closed) else { return self };
        match self {
            Self::Idle { watermark, since_nanos, .. } if closed >= policy.horizon(watermark) => {
                Self::Idle { watermark: output_watermark, since_nanos, advances: None }
            }
            _ => Self::Active(output_watermark),
        }
    }

    /// The watermark at `now_nanos`. Where it follows the wall clock, it does so in whole seconds,
    /// because each advance costs a Raft entry.
    pub(crate) fn watermark(self, now_nanos: i64, advance: Advance) -> i64 {
        let whole_seconds = |nanos: i64| nanos / SECOND_NANOS * SECOND_NANOS;
        match self {
            Self::Idle { watermark, since_nanos, advances: Some(lateness) }
                if watermark > i64::MIN =>
            {
                match advance {
                    Advance::ToPresent => {
                        watermark.max(whole_seconds(now_nanos) - time::nanos(lateness))
                    }
                    Advance::InStep => {
                        watermark.saturating_add(whole_seconds(now_nanos - since_nanos))
                    }
                }
            }
            Self::Active(watermark) | Self::Idle { watermark, .. } => watermark,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each partition is its greatest event time, its last arrival and its backlog. All times are seconds.
    fn watermark(
        partitions: &[(Option<i64>, i64, u64)],
        advances_when_idle: bool,
        observed_since: i64,
        now: i64,
    ) -> Option<i64> {
        let rules = WatermarkRules { advances_when_idle, ..WatermarkRules::default() };
        let nanos = |seconds: i64| seconds * SECOND_NANOS;
        let frontiers = partitions.iter().map(|&(greatest, arrival, end)| {
            let progress = TaskProgress {
                end,
                greatest_time: greatest.map(nanos),
                last_arrival_nanos: nanos(arrival),
                ..TaskProgress::default()
            };
            Frontier::of_source(&progress, rules, nanos(observed_since), nanos(now))
        });
        let watermark =
            frontiers.fold(Frontier::EMPTY, Frontier::merge).watermark(nanos(now), Advance::InStep);
        (watermark > i64::MIN).then_some(watermark / SECOND_NANOS)
    }

    #[test]
    fn an_empty_or_slow_partition_holds_the_watermark_until_it_is_idle() {
        let partitions = [(None, 0, 0), (Some(10), 20, 0), (Some(50), 70, 0)];
        let at = |now| watermark(&partitions, false, 0, now);
        assert_eq!([at(59), at(70), at(80), at(9_000)], [None, Some(9), Some(49), Some(49)]);
    }

    #[test]
    fn a_partition_with_a_backlog_or_that_was_unavailable_is_not_idle() {
        assert_eq!(watermark(&[(Some(10), 0, 1), (Some(50), 500, 0)], false, 0, 500), Some(9));
        assert_eq!(watermark(&[(Some(10), 0, 0), (Some(50), 500, 0)], false, 450, 500), Some(9));
    }

    #[test]
    fn once_all_are_idle_the_watermark_may_follow_the_wall_clock() {
        let at = |now| watermark(&[(Some(10), 0, 0), (Some(50), 100, 0)], true, 0, now);
        assert_eq!([at(159), at(160), at(200)], [Some(49), Some(49), Some(89)]);
        assert_eq!(watermark(&[(None, 0, 0)], true, 0, 9_000), None);
    }

    #[test]
    fn a_stage_that_corrects_late_rows_moves_to_the_present_less_the_lateness() {
        let idle =
            Frontier::Idle { watermark: 0, since_nanos: 0, advances: Some(Duration::from_secs(5)) };
        assert_eq!(
            idle.watermark(9_000 * SECOND_NANOS + 7, Advance::ToPresent),
            8_995 * SECOND_NANOS
        );
    }

    #[test]
    fn an_outer_join_holds_its_output_back_until_it_has_closed_and_an_inner_join_does_not() {
        let join = |is_outer| WatermarkPolicy::Join { within: 5 * SECOND_NANOS, is_outer };
        let idle = Frontier::Idle {
            watermark: 60 * SECOND_NANOS,
            since_nanos: 7,
            advances: Some(Duration::ZERO),
        };
        assert_eq!(idle.through(join(false), 0), idle);
        assert_eq!(idle.through(join(true), SECOND_NANOS), Frontier::Active(999_000_000));
        assert_eq!(
            idle.through(join(true), 55 * SECOND_NANOS),
            Frontier::Idle { watermark: 54_999_000_000, since_nanos: 7, advances: None }
        );
    }

    proptest! {
        #[test]
        fn the_watermark_passes_no_backlog_whatever_the_order_of_the_partitions(
            mut partitions in prop::collection::vec(
                (prop::option::of(0..100_i64), 0..200_i64, 0..2_u64),
                1..6,
            ),
            advances: bool,
        ) {
            let combined = watermark(&partitions, advances, 0, 200);
            for (greatest, ..) in partitions.iter().filter(|(.., backlog)| *backlog > 0) {
                prop_assert!(combined <= *greatest);
            }
            partitions.sort();
            prop_assert_eq!(watermark(&partitions, advances, 0, 200), combined);
        }
    }
}
