use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Invalid, invalid, time};

/// How a written stream's event times tell that time has passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatermarkRules {
    pub lateness: Duration,
    pub idle_timeout: Duration,
    pub advances_when_idle: bool,
}

impl Default for WatermarkRules {
    fn default() -> Self {
        Self {
            lateness: Duration::from_secs(1),
            idle_timeout: Duration::from_mins(1),
            advances_when_idle: false,
        }
    }
}

impl WatermarkRules {
    /// From the words that a manifest uses. An empty one is the default.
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

    /// The watermark of a partition that has come to this event time.
    pub fn behind(self, greatest_time: Option<i64>) -> i64 {
        greatest_time.map_or(i64::MIN, |it| it.saturating_sub(time::nanos(self.lateness)))
    }
}
