//! The values of those topic parameters that are a choice among words.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::invalid::{Invalid, choose};

/// Which rows a topic delivers, relative to when a group first subscribes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The rows stored when a group first subscribes.
    Snapshot,
    /// The rows that arrive after a group first subscribes.
    Incremental,
    /// The snapshot and then the later rows, with no gap or overlap between them.
    Live,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Snapshot => "snapshot",
            Self::Incremental => "incremental",
            Self::Live => "live",
        })
    }
}

/// What a topic's messages hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Records,
    TsFile,
}

impl FromStr for Format {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let choices = [
            ("SubscriptionRecordHandler", Self::Records),
            ("SubscriptionTsFileHandler", Self::TsFile),
            ("TsFileHandler", Self::TsFile),
        ];
        choose("format", text, &choices)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Records => "SubscriptionRecordHandler",
            Self::TsFile => "SubscriptionTsFileHandler",
        })
    }
}

/// What a poll does when the topic covers a stream that the user may not read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum IfNoPrivileges {
    /// The poll skips that stream's rows, and counts them.
    #[default]
    Skip,
    /// The poll fails, and the group's progress does not move.
    Report,
}

/// Which filters are loose. A loose filter passes a stored batch whole, which saves decoding it, so
/// the consumer may get rows or columns that the filter would have removed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct LooseFilters {
    pub(super) time: bool,
    pub(super) path: bool,
}
