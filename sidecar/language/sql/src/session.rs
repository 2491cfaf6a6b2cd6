//! Who runs a statement, and with which settings. They have PostgreSQL's names.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arrow::array::timezone::Tz;
use runnel_model::{Invalid, StreamName, invalid, limits, time::parse_duration};

/// Each setting with its default. Clients choose their catalog queries by the version.
const DEFAULTS: [(&str, &str); 19] = [
    ("application_name", ""),
    ("bytea_output", "hex"),
    ("client_encoding", "UTF8"),
    ("client_min_messages", "notice"),
    ("DateStyle", "ISO, MDY"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("extra_float_digits", "1"),
    ("integer_datetimes", "on"),
    ("IntervalStyle", "postgres"),
    ("max_identifier_length", "255"),
    ("search_path", "default"),
    ("server_encoding", "UTF8"),
    ("server_version", "15.0"),
    ("server_version_num", "150000"),
    ("standard_conforming_strings", "on"),
    ("statement_timeout", "0"),
    ("TimeZone", "UTC"),
    ("transaction_isolation", "read committed"),
];

/// The settings of one call, or of one PostgreSQL connection.
#[derive(Debug, Clone)]
pub struct Session {
    /// The name of the whole cluster, which is what PostgreSQL calls a database.
    pub catalog: String,
    /// The settings that are not at their defaults, by their names in [`DEFAULTS`].
    changed: BTreeMap<&'static str, String>,
}

impl Default for Session {
    fn default() -> Self {
        Self { catalog: "runnel".into(), changed: BTreeMap::new() }
    }
}

impl Session {
    /// A session in which names without a database are in `database`, or in `default` if it is empty.
    pub fn in_database(database: &str) -> Self {
        let changed = (!database.is_empty()).then(|| ("search_path", database.to_lowercase()));
        Self { changed: changed.into_iter().collect(), ..Self::default() }
    }

    /// The database of the names that have none.
    pub fn database(&self) -> &str {
        self.value("search_path")
    }

    pub fn time_zone(&self) -> Arc<str> {
        self.value("TimeZone").into()
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        parse_timeout(self.value("statement_timeout")).ok().filter(|timeout| !timeout.is_zero())
    }

    /// A setting's name as PostgreSQL spells it, and its value.
    pub fn get(&self, name: &str) -> Result<(&'static str, &str), Invalid> {
        let found = DEFAULTS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let (name, default) = found.ok_or_else(|| invalid!("there is no setting {name:?}"))?;
        Ok((name, self.changed.get(name).map_or(default, String::as_str)))
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, &str)> {
        DEFAULTS.iter().map(|(name, _)| (*name, self.value(name)))
    }

    /// Changes a setting. Fails for a value that would have no effect.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let (name, current) = self.get(name)?;
        if value.len() > limits::NAME_BYTES {
            return Err(invalid!(
                "the value of {name} is over the limit of {} bytes",
                limits::NAME_BYTES
            ));
        }
        let letters =
            |text: &str| text.to_lowercase().replace(|next: char| !next.is_alphanumeric(), "");
        let value = match name {
            // No notice is ever sent.
            "application_name" | "client_min_messages" => value.into(),
            // Any positive number asks for the shortest text that reads back exactly.
            "extra_float_digits" if value.parse().is_ok_and(|digits: i8| digits > 0) => {
                value.into()
            }
            "search_path" => database_in(value)?,
            "statement_timeout" => parse_timeout(value).map(|_| value.into())?,
            "TimeZone" => zone_named(value)?,
            // The order of day and month is for input, where only ISO dates are read.
            "DateStyle" if letters(value).starts_with("iso") => return Ok(()),
            // A client with this encoding asks for no conversion.
            "client_encoding" if ["sqlascii", "unicode"].contains(&&*letters(value)) => {
                return Ok(());
            }
            _ if letters(value) == letters(current) => return Ok(()),
            _ => return Err(invalid!("{name} can only be {current:?}")),
        };
        self.changed.insert(name, value);
        Ok(())
    }

    fn value(&self, name: &str) -> &str {
        self.get(name).map_or("", |(_, value)| value)
    }
}

/// The one database in a `search_path`, beside the schemas that clients add by habit.
fn database_in(path: &str) -> Result<String, Invalid> {
    let names: Vec<_> = path.split(',').map(|name| name.trim().trim_matches('"')).collect();
    let own: Vec<_> =
        names.iter().filter(|name| !["$user", "pg_catalog", "public"].contains(name)).collect();
    match own[..] {
        [] => Ok("default".into()),
        [database] => Ok(StreamName::new(database, "any")?.database().to_string()),
        _ => Err(invalid!("search_path can name only one database")),
    }
}

/// A bare number is in milliseconds.
fn parse_timeout(text: &str) -> Result<Duration, Invalid> {
    text.parse()
        .map(Duration::from_millis)
        .or_else(|_| parse_duration(&text.replace(' ', "").replace("min", "m")))
}

/// The zone's name as Arrow knows it. In PostgreSQL, as in POSIX, `GMT+02:00` lies to the west.
fn zone_named(name: &str) -> Result<String, Invalid> {
    let offset = name.trim_start_matches("GMT").trim_start_matches("UTC");
    let name = match offset.split_at_checked(1) {
        Some(("+", rest)) => format!("-{rest}"),
        Some(("-", rest)) => format!("+{rest}"),
        _ if name.eq_ignore_ascii_case("utc") => "UTC".into(),
        _ => name.into(),
    };
    let is_clear = !name.starts_with(['+', '-']) || name.contains(':');
    match name.parse::<Tz>() {
        Ok(_) if is_clear => Ok(name),
        _ => Err(invalid!("{name:?} is not a time zone; give one like \"Europe/Berlin\"")),
    }
}
