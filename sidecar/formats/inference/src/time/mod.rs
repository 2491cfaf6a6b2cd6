//! Finds the column that holds the rows' time, and parses its values.
//!
//! ```text
//! names ────┐
//!           ├─► choose ─► TimeSource ─joins columns─► TimeReader ─► ZoneResolver ─► instants
//! evidence ─┘
//! ```
//!
//! The public functions judge a single name or cell. The parsers use them to find a CSV file's
//! header, and the records in a JSON document.

mod candidate;
mod cell;
mod choose;
mod epoch;
mod evidence;
mod format;
mod header_zone;
mod interval;
mod join;
mod names;
mod parts;
mod reader;
mod source;
mod zone;

pub(crate) use candidate::Candidate;
pub(crate) use cell::time_text;
pub use cell::{is_calendar_time, is_dated, is_large_number, recent_unit};
pub(crate) use choose::choose;
pub(crate) use evidence::{MAX_VALUES_WITHOUT_TIME, TimeEvidence};
pub use header_zone::zone_note;
pub(crate) use names::{NameMatch, is_zone_name};
pub use names::{is_plain_time_name, is_time_name, is_time_unit};
pub use parts::{is_part_name, name_a_date};
pub(crate) use reader::TimeReader;
pub(crate) use source::{TimeSource, check_zone_columns};
