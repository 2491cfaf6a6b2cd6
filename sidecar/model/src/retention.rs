//! How long rows are kept.

use std::{fmt::Display, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{invalid, invalid::Invalid};

/// Limits on the size of the kept rows, and on their age since arrival. Rows are deleted when
/// either limit is reached. `None` means no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub bytes: Option<u64>,
    pub ms: Option<u64>,
}

impl Retention {
    pub const UNLIMITED: Self = Self { bytes: None, ms: None };
    pub const NOTHING: Self = Self { bytes: Some(0), ms: Some(0) };

    pub fn of_age(age: Option<Duration>) -> Self {
        Self { bytes: None, ms: age.map(|age| age.as_millis() as u64) }
    }

    /// Overrides these limits with those that a user has given, where -1 means no limit. A limit
    /// that is not given keeps its value.
    pub fn with(
        self,
        bytes: Option<impl Display>,
        ms: Option<impl Display>,
    ) -> Result<Self, Invalid> {
        Ok(Self {
            bytes: bytes.map_or(Ok(self.bytes), |given| limit("retention.bytes", given))?,
            ms: ms.map_or(Ok(self.ms), |given| limit("retention.ms", given))?,
        })
    }

    /// The earliest arrival time that the age limit still keeps.
    pub fn oldest_nanos(self, now_nanos: i64) -> i64 {
        self.ms
            .map_or(i64::MIN, |ms| now_nanos.saturating_sub_unsigned(ms.saturating_mul(1_000_000)))
    }
}

fn limit(key: &str, given: impl Display) -> Result<Option<u64>, Invalid> {
    let text = given.to_string();
    match text.trim().parse::<i64>() {
        Ok(-1) => Ok(None),
        Ok(limit @ 1..) => Ok(Some(limit.cast_unsigned())),
        _ => Err(invalid!("{key} {text:?} must be a positive 64-bit integer, or -1 for no limit")),
    }
}
