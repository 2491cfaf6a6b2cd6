//! The limits on what users send. `docs/limits.md` states each of them.
//!
//! A message that names a limit formats the constant, with [`size`] if it is a number of bytes.

use std::{fmt, ops::RangeInclusive, time::Duration};

/// The size of a request, also after it is decompressed and its dictionaries are expanded.
pub const REQUEST_BYTES: usize = 64 << 20;
/// The size of the encoded rows in a request. The rest is reserved for the request's other fields.
pub const ENCODED_BATCH_BYTES: usize = REQUEST_BYTES - (1 << 10);
/// The rows in a batch.
pub const BATCH_ROWS: usize = 1 << 20;
/// The size of one row.
pub const ROW_BYTES: usize = 4 << 20;
/// Expressions may grow a row to this many times its size, plus [`ROW_GROWTH_BYTES`].
pub const ROW_GROWTH_FACTOR: usize = 8;
/// See [`ROW_GROWTH_FACTOR`].
pub const ROW_GROWTH_BYTES: usize = 32 << 10;
/// The columns of a stream or a batch.
pub const COLUMNS: usize = 2_000;
/// The length of a name, a null word or a time format.
pub const NAME_BYTES: usize = 255;
/// The words that input settings may declare to mean null.
pub const NULL_WORDS: usize = 100;
/// The columns that flattening one nested value may add. A wider value is stored as JSON text.
pub const FLATTENED_COLUMNS: usize = 100;
/// The levels of nesting that are flattened. A deeper value is stored as JSON text.
pub const FLATTENED_DEPTH: usize = 10;
/// How much of a pipe is held back while waiting for later rows to show how to read it.
pub const LOOKAHEAD_BYTES: usize = 32 << 20;
/// How long the rows of a pipe are held back for that reason.
pub const LOOKAHEAD_TIME: Duration = Duration::from_secs(10);
/// The length of a password.
pub const PASSWORD_BYTES: usize = 1_024;
/// The grants of one user.
pub const GRANTS: usize = 1_000;
/// The stored size of the key of a table, an aggregate or a join.
pub const TABLE_KEY_BYTES: usize = 16 << 10;
/// The size of the statements in one call, or of a Pipeline's definition.
pub const STATEMENT_BYTES: usize = 1 << 20;
/// The depth of an expression, the operators in a definition, the definitions in a chain, and the
/// streams in a union.
pub const NESTING: usize = 100;
/// The regular expressions in one definition or query.
pub const PATTERNS: usize = 100;
/// The size of one regular expression once it is compiled.
pub const COMPILED_PATTERN_BYTES: usize = 1 << 20;
/// The windows that one row may fall in.
pub const WINDOWS_PER_ROW: i64 = 1_000;
/// The size of all the joined or aggregated rows that one input row may produce.
pub const ROW_EFFECT_BYTES: usize = 32 << 20;
/// How long a `SELECT` may work. Time spent waiting for its client does not count.
pub const QUERY_TIME: Duration = Duration::from_mins(10);
/// The words, values and symbols of one `SELECT`.
pub const SQL_TOKENS: usize = 50_000;
/// Those of them that are keywords or operators. Each can make the syntax tree one level deeper.
pub const SQL_OPERATORS: usize = 2_000;
/// The depth of an expression in SQL, where each operator of a chain is a level.
pub const SQL_DEPTH: usize = 256;
/// The tables and subqueries of one `SELECT`. Those in a `WITH` count each time that it is used.
pub const SQL_RELATIONS: usize = 128;
/// The terms of an expression in SQL, once the columns of subqueries are replaced with what computes them.
pub const SQL_TERMS: usize = 100_000;
/// The keys in all the `CUBE`s of one `SELECT`.
pub const SQL_CUBE_KEYS: usize = 12;
/// The parameters of a prepared statement.
pub const SQL_PARAMETERS: usize = 10_000;
/// The text that one expression in SQL may compute for a batch of rows.
pub const SQL_TEXT_BYTES: usize = 64 << 20;
/// The prepared statements of one PostgreSQL connection.
pub const PREPARED_STATEMENTS: usize = 1_000;
/// Their size, with that of the values which are bound to them.
pub const PREPARED_BYTES: usize = 4 << 20;
/// The portals of one PostgreSQL connection, each of which is a query that may be under way.
pub const PORTALS: usize = 8;
/// The longest duration, which is about a hundred years.
pub const DURATION: Duration = Duration::from_hours(36_500 * 24);
/// The partitions of a stream.
pub const PARTITIONS: u16 = 1_024;
/// The streams in a cluster.
pub const STREAMS: usize = 100_000;
/// The databases that a cluster has ever had. Each keeps its `_rejected`.
pub const DATABASES: usize = 100_000;
/// The size of the rows that a database's `_rejected` keeps.
pub const REJECTED_BYTES: usize = 256 << 20;
/// How long `_rejected` keeps a row.
pub const REJECTED_AGE: Duration = Duration::from_hours(7 * 24);
/// The size of a rejected row as JSON. The rest of [`ROW_BYTES`] is for its source and its error.
pub const REJECTED_ROW_BYTES: usize = ROW_BYTES - (4 << 10);
/// How much of a larger rejected row is kept.
pub const REJECTED_ROW_START_BYTES: usize = 64 << 10;
/// The length at which the error of a rejected row is cut.
pub const REJECTED_ERROR_BYTES: usize = 2 << 10;
/// The size of the rows that one batch may set aside, as JSON and with their errors.
pub const BAD_ROWS_BYTES: usize = 32 << 20;
/// The regions in a cluster.
pub const REGIONS: u16 = 64;
/// The nodes in a cluster.
pub const NODES: u16 = 100;
/// The client connections to one node or forwarder, over all its ports but MQTT's.
pub const CONNECTIONS: usize = 2_048;
/// The MQTT connections to one node or forwarder. They are far smaller, and are counted separately.
pub const MQTT_CONNECTIONS: usize = 20_000;
/// The size of an MQTT packet.
pub const MQTT_PACKET_BYTES: usize = 1 << 20;
/// The levels of a Stream's `mqttTopic`.
pub const MQTT_TOPIC_LEVELS: usize = 32;
/// The measurements in one request of line protocol.
pub const MEASUREMENTS: usize = 1_000;
/// The buckets of one histogram.
pub const HISTOGRAM_BUCKETS: usize = 10_000;
/// The size of the Arrow dictionaries of one Flight call. They stay in memory until the call ends.
pub const DICTIONARY_BYTES: usize = 16 << 20;
/// The topics, partitions or groups that one Kafka request may name.
pub const KAFKA_ITEMS: usize = 100_000;
/// The committed offsets of all Kafka groups together. A group counts for every partition of each
/// topic that it has joined or committed in.
pub const KAFKA_COMMITTED_OFFSETS: usize = 100_000;
/// The members of a Kafka group.
pub const KAFKA_GROUP_MEMBERS: usize = 1_000;
/// The size of the metadata that a Kafka consumer may commit with an offset.
pub const KAFKA_COMMIT_METADATA_BYTES: usize = 4 << 10;
/// Commit metadata is kept in memory, so its bytes past this length count against
/// [`KAFKA_LONG_COMMIT_METADATA_BYTES`].
pub const KAFKA_SHORT_COMMIT_METADATA_BYTES: usize = 128;
/// The budget that all long commit metadata in a cluster shares.
pub const KAFKA_LONG_COMMIT_METADATA_BYTES: usize = 32 << 20;

/// The whole years that a time can be in, for messages. This is what 64 bits of nanoseconds hold.
pub const TIME_YEARS: &str = "1678 to 2261";
/// The years that a date can be in, for messages.
pub const DATE_YEARS: &str = "1 to 9999";
/// The range of a date, in days since 1970. These are the days of [`DATE_YEARS`].
pub const DATE_DAYS: RangeInclusive<i32> = -719_162..=2_932_896;
/// How long after its first attempt a write can be retried without storing it twice.
pub const RETRY_WINDOW: Duration = Duration::from_hours(7 * 24);
/// How long a stream remembers a writer that has stopped writing. It is a day longer than
/// [`RETRY_WINDOW`], in case the writer's clock and the node's disagree.
pub const PRODUCER_STATE_RETENTION: Duration =
    RETRY_WINDOW.saturating_add(Duration::from_hours(24));

/// How long a request that has no writer of its own is recognised by its content.
pub const REQUEST_RETRY_WINDOW: Duration = Duration::from_hours(1);

/// The smallest buffer that a forwarder may be given.
pub const SMALLEST_BUFFER_BYTES: u64 = 1 << 20;
/// The longest that a group may let a consumer hold a message.
pub const REDELIVER_AFTER: Duration = Duration::from_hours(7 * 24);

/// Formats a number of bytes for a message, in the largest unit that shows it exactly.
///
/// `size(ROW_BYTES)` reads `4 MiB`, and `size(NAME_BYTES)` reads `255 bytes`.
pub fn size(bytes: usize) -> impl fmt::Display {
    const UNITS: [(usize, &str); 3] = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let is_exact = |(unit_bytes, _): &(usize, &str)| bytes > 0 && bytes.is_multiple_of(*unit_bytes);
    let (unit_bytes, unit) = UNITS.into_iter().find(is_exact).unwrap_or((1, "bytes"));
    fmt::from_fn(move |f| write!(f, "{} {unit}", bytes / unit_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_shown_in_the_largest_exact_unit() {
        for (bytes, text) in [
            (0, "0 bytes"),
            (255, "255 bytes"),
            (1_025, "1025 bytes"),
            (32 << 10, "32 KiB"),
            (1_536 << 10, "1536 KiB"),
            (4 << 20, "4 MiB"),
            (1 << 30, "1 GiB"),
        ] {
            assert_eq!(size(bytes).to_string(), text);
        }
    }
}
