//! How windows and interval joins follow the watermark.

use runnel_syntax::Windows;

const MILLISECOND: i64 = 1_000_000;

/// Converts a stage's input watermark into its *horizon*: the event time before which the stage
/// treats rows as late, and keeps no state. All times are in nanoseconds.
#[derive(Debug, Clone, Copy)]
pub enum WatermarkPolicy {
    Windows(Windows),
    /// An interval join, whose rows match if they are at most `within` apart.
    Join {
        within: i64,
        is_outer: bool,
    },
}

impl WatermarkPolicy {
    /// Returns the horizon for an input watermark. For windows it is the end of the last closed
    /// window. In both, `i64::MIN` means that there is none yet.
    pub fn horizon(self, watermark: i64) -> i64 {
        match self {
            _ if watermark == i64::MIN => i64::MIN,
            Self::Windows(Windows { hop, lateness, .. }) => {
                let reached = watermark.saturating_add(MILLISECOND).saturating_sub(lateness);
                reached.saturating_sub(reached.rem_euclid(hop))
            }
            Self::Join { within, .. } => watermark.saturating_sub(within),
        }
    }

    /// Returns the output's watermark, once all state before `horizon` has been closed. An inner
    /// join gives `None`: it delays no rows, so its output has the watermark of its input.
    pub fn watermark_after(self, horizon: i64) -> Option<i64> {
        match self {
            Self::Windows(Windows { size, hop, .. }) => {
                Some(horizon.saturating_sub(size - hop + MILLISECOND))
            }
            Self::Join { is_outer, .. } => is_outer.then(|| horizon.saturating_sub(MILLISECOND)),
        }
    }
}
