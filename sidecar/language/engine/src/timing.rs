//! How a stage follows the watermark, or the wall clock.

use crate::grid::Grid;

const MILLISECOND: i64 = 1_000_000;
/// An event time that is further ahead of its arrival is taken for a fault of the sender's clock.
const PLAUSIBLE_LEAD_NANOS: i64 = 3_600_000 * MILLISECOND;

/// The time to which a row moves the watermark. That is never past its arrival, so that a fast clock
/// closes nothing early. A time that is far ahead says nothing at all about the other rows.
pub fn watermark_time(event_time: i64, arrival_nanos: i64) -> Option<i64> {
    let is_plausible = event_time <= arrival_nanos.saturating_add(PLAUSIBLE_LEAD_NANOS);
    is_plausible.then_some(event_time.min(arrival_nanos))
}

/// Converts a stage's input watermark into its *horizon*: the time before which its timers fire, and
/// its rows are late. All times are in nanoseconds.
#[derive(Debug, Clone, Copy)]
pub enum WatermarkPolicy<'a> {
    Windows {
        grid: &'a Grid,
        lateness: i64,
    },
    /// An interval join, whose rows match if they are at most `within` apart.
    Join {
        within: i64,
        is_outer: bool,
    },
    /// An alert on a silence of this length. The wall clock stands in for its watermark.
    Silence(i64),
}

impl WatermarkPolicy<'_> {
    /// Returns the horizon for an input watermark. For windows it is the end of the last closed
    /// window. In both, `i64::MIN` means that there is none yet.
    pub fn horizon(self, watermark: i64) -> i64 {
        match self {
            _ if watermark == i64::MIN => i64::MIN,
            Self::Windows { grid, lateness } => {
                grid.last_end(watermark.saturating_add(MILLISECOND).saturating_sub(lateness))
            }
            Self::Join { within, .. } => watermark.saturating_sub(within),
            // Each new horizon costs two Raft entries, so it moves in steps.
            Self::Silence(duration) => {
                let step = (duration / 10).clamp(100 * MILLISECOND, 10_000 * MILLISECOND);
                watermark - watermark.rem_euclid(step)
            }
        }
    }

    /// Returns the output's watermark, once all timers before `horizon` have fired. It is `None` for
    /// a stage that delays no rows, whose output has the watermark of its input.
    pub fn watermark_after(self, horizon: i64) -> Option<i64> {
        match self {
            Self::Windows { grid, .. } => {
                Some(grid.start_after(horizon).saturating_sub(MILLISECOND))
            }
            Self::Join { is_outer, .. } => is_outer.then(|| horizon.saturating_sub(MILLISECOND)),
            Self::Silence(_) => None,
        }
    }
}
