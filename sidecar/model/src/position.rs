//! A position in a stream, as a user names it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    invalid,
    invalid::{Invalid, did_you_mean},
    time::{self, Precision},
};

/// The position to which a seek or a reset moves a consumer group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    Earliest,
    Latest,
    /// The first row that arrived at or after this time, in nanoseconds.
    Arrival(i64),
}

impl Position {
    /// Parses `earliest`, `latest` or a time. An integer time is counted in `precision`.
    pub fn parse(text: &str, precision: Precision) -> Result<Self, Invalid> {
        match text.trim().to_lowercase().as_str() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => time::parse(text, precision).map(Self::Arrival).map_err(|cause| {
                let hint = did_you_mean(text, ["earliest", "latest"]);
                invalid!("a position is earliest, latest or a time of arrival, and {cause}{hint}")
            }),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::Arrival(nanos) => time::format(*nanos).fmt(f),
        }
    }
}
