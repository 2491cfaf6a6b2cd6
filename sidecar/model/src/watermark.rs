//! A stream's watermark settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{invalid, invalid::Invalid, time};

/// How the watermark of a stream that users write to follows its event times.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatermarkRules {
    /// How far a partition's watermark stays behind its greatest event time.
    pub lateness: Duration,
    /// After this long without rows, a partition no longer holds the stream's watermark back.
    pub idle_timeout: Duration,
    /// Whether the watermark follows the wall clock once all partitions are idle.
    pub advances_when_idle: bool,
}

impl Default for WatermarkRules {
    fn default() -> Self {
        Self {
            lateness: Duration::from_secs(1),
            idle_timeout: Duration::from_mins(1),
            advances_when_idle: true,
        }
    }
}

impl WatermarkRules {
    /// Parses the strings in a manifest. An empty string means the default.
    pub fn parse(
        lateness: &str,
        idle_timeout: &str,
        advances_when_idle: bool,
    ) -> Result<Self, Invalid> {
        let duration = |key, text: &str, default| match text {
            "" => Ok(default),
            _ => time::parse_duration(text)
                .map_err(|cause| invalid!("watermark.{key} {text:?}: {cause}")),
        };
        let lateness = duration("lateness", lateness, Self::default().lateness)?;
        match duration("idleTimeout", idle_timeout, Self::default().idle_timeout)? {
            Duration::ZERO => Err(invalid!("watermark.idleTimeout cannot be zero")),
            idle_timeout => Ok(Self { lateness, idle_timeout, advances_when_idle }),
        }
    }

    /// The watermark of a partition whose greatest event time so far is `greatest_time`.
    pub fn watermark_at(self, greatest_time: Option<i64>) -> i64 {
        greatest_time.map_or(i64::MIN, |nanos| nanos.saturating_sub(time::nanos(self.lateness)))
    }
}
