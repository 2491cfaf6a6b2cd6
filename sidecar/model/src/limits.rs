//! The limits on what users send. `docs/limits.md` states each of them.

use std::{ops::RangeInclusive, time::Duration};

pub const REQUEST_BYTES: usize = 64 << 20;
/// What is left of a request for its rows.
pub const ENCODED_BATCH_BYTES: usize = REQUEST_BYTES - (1 << 10);
pub const BATCH_ROWS: usize = 1 << 20;
pub const ROW_BYTES: usize = 4 << 20;
/// What expressions may make of a row: so many times its size, and so many bytes more.
pub const ROW_GROWTH_FACTOR: usize = 8;
pub const ROW_GROWTH_BYTES: usize = 32 << 10;
pub const COLUMNS: usize = 2_000;
pub const NAME_BYTES: usize = 255;
pub const NULL_WORDS: usize = 100;
/// A nested value stays JSON text if it would add more columns than this, or lies deeper than this.
pub const FLATTENED_COLUMNS: usize = 100;
pub const FLATTENED_DEPTH: usize = 10;
/// What is held of a pipe, and for how long, while later rows may settle how to read it.
pub const LOOKAHEAD_BYTES: usize = 32 << 20;
pub const LOOKAHEAD_TIME: Duration = Duration::from_secs(10);
pub const PASSWORD_BYTES: usize = 1_024;
pub const GRANTS: usize = 1_000;
pub const TABLE_KEY_BYTES: usize = 16 << 10;
pub const STATEMENT_BYTES: usize = 1 << 20;
pub const NESTING: usize = 100;
pub const PATTERNS: usize = 100;
pub const COMPILED_PATTERN_BYTES: usize = 1 << 20;
pub const WINDOWS_PER_ROW: i64 = 1_000;
/// The joined or aggregated rows that one row's arrival may bring about.
pub const ROW_EFFECT_BYTES: usize = 32 << 20;
pub const SORT_BYTES: usize = 64 << 20;
/// A hundred years.
pub const DURATION: Duration = Duration::from_hours(36_500 * 24);
pub const PARTITIONS: u16 = 1_024;
pub const STREAMS: usize = 100_000;
pub const REGIONS: u16 = 64;
pub const NODES: u16 = 100;
/// The connections of a node's or a forwarder's callers, on all its ports together.
pub const CONNECTIONS: usize = 2_048;
/// The dictionaries of one Flight call, which are kept for as long as it lasts.
pub const DICTIONARY_BYTES: usize = 16 << 20;
/// The topics, partitions or groups that one Kafka request may name.
pub const KAFKA_ITEMS: usize = 100_000;
/// The partitions of each topic that a Kafka group has joined or committed in, over all groups.
pub const KAFKA_BOOKMARKS: usize = 100_000;
pub const KAFKA_GROUP_MEMBERS: usize = 1_000;
/// What a consumer may store beside an offset.
pub const KAFKA_NOTE_BYTES: usize = 4 << 10;
/// Longer notes than this share a budget, since all are kept in memory.
pub const KAFKA_SHORT_NOTE_BYTES: usize = 128;
pub const KAFKA_LONG_NOTES_BYTES: usize = 32 << 20;

/// The years 1 to 9999, in days since 1970.
pub const DATE_DAYS: RangeInclusive<i32> = -719_162..=2_932_896;
/// How long after its first attempt a write can be retried without storing it twice.
pub const RETRY_WINDOW: Duration = Duration::from_hours(7 * 24);
/// How long a silent writer is remembered: a day more, in case clocks disagree.
pub const WRITER_MEMORY: Duration = RETRY_WINDOW.saturating_add(Duration::from_hours(24));

/// The least that a forwarder may be given for its buffer.
pub const SMALLEST_BUFFER_BYTES: u64 = 1 << 20;
