//! Judges from a column's name whether it holds the time.

use std::sync::LazyLock;

use regex::Regex;
use runnel_model::{EVENT_TIME, calendar::DateOrder};
use runnel_records::{Heading, Origin, Rules, excerpt, pattern};

use super::header_zone::ZONE_NAME;

/// The usual names of the time column. If an input has several, the first in this list wins.
pub(super) const USUAL_NAMES: [&str; 3] = [EVENT_TIME, "time", "timestamp"];

const MARKS: &str = "[[:punct:] ]";
const DATE_WORDS: &str = "date|datum|fecha|dato|дата|日期|日付";
const TIME_WORDS: &str = "time|t?stamp|ts|epoch|unix|posix|utc|gmt|clock|zeit(?:stempel|punkt)?|uhrzeit|hora|heure|horodatage|tijd(?:stip)?|tid|время|时间|時間|時刻|日時";
/// Words that say how a time is written, and not what it is the time of.
const FORMAT_WORDS: &str = r"local|iso|8601|rfc|3339|millis?|(?:milli|micro|nano)?sec(?:ond)?s?|nanos?|and|of|day|hour|event|tag|txt|text|string|(?:(?-u:\b)|_)(?:[mµun]?s|in|[a-z]{1,3}t)(?:(?-u:\b)|_)";
/// Words that say that a time belongs to the row itself.
const ROW_WORDS: &str = "measure(?:d|ment)?|mess|record(?:ed)?|obs(?:erved|ervation)?|sampled?|read(?:ing)?|log(?:ged)?|report(?:ed)?|collect(?:ed|ion)|captured?|acquisition|occurred|created?|received?|sent|published|generated|updated?|changed|last|device|sensor|server|system|gps|data|meter|point";

static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
    let any = format!(r"(?:{DATE_WORDS}|{TIME_WORDS}|{FORMAT_WORDS}|{MARKS})*");
    pattern(&format!(r"^(?:{any}(?:{DATE_WORDS}|{TIME_WORDS}){any}|t|dt(?:_iso|_txt)?)$"))
});
static QUALIFIED: LazyLock<Regex> = LazyLock::new(|| {
    let any = format!(r"(?:{DATE_WORDS}|{TIME_WORDS}|{FORMAT_WORDS}|{ROW_WORDS}|{MARKS})*");
    let time = format!("(?:{DATE_WORDS}|{TIME_WORDS}|(?:{ROW_WORDS})[ _-]?(?:at|on))");
    pattern(&format!(r"^(?:{any}{time}{any}|last[ _]?(?:changed|updated?|seen)|day|month|data)$"))
});
static HINT: LazyLock<Regex> = LazyLock::new(|| {
    pattern("time|(?:^|[^p])date|stamp|epoch|(?:^|_)(?:at|ts|when)$|edat$|seen|created|updated")
});
/// Matches the keys of objects that only group a record's own values, like `payload`.
static ENVELOPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "^[_@$]?(?:msg|message|data|payload|properties|attributes|result|field|value|meta|header|body|current|reading|measure|obs|record|sample|event|status|state|reported|sensor|telemetry|uplink|doc|source|item|object|time|date|ts)",
    )
});
static DURATION: LazyLock<Regex> = LazyLock::new(|| pattern("(?:up|run|life|down|on)_?time"));
static MEASUREMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "bytes|count|total|sum|id$|serial|energy|wh|version|size|seq|index|value|freq|hz|clock|mem|free|used|num",
    )
});
static DATE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?:^|[^p])(?:{DATE_WORDS})")));
/// Matches the parts of a name to ignore: text in brackets, an offset, a zone's name, or a pattern
/// like `dd/mm/yyyy`.
static DECORATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"\(.*\)|\[.*\]|[+-][0-9]{{1,2}}(?::?[0-9]{{2}})?$|{ZONE_NAME}|(?:yy|dd|mm|hh)[ymdhs/:. -]{{3,}}"
    ))
});

/// How strongly a column's name says that it holds the rows' own time, from weakest to strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NameMatch {
    None,
    /// The name is that of some other time, like `last_service_date`.
    Hint,
    /// A name like `measured_at`. It is the rows' time if no other column has times.
    Qualified,
    /// A name that means only "time", like `ts` or `Date/time UTC`.
    Plain,
}

impl NameMatch {
    pub(crate) fn of(heading: &Heading) -> Self {
        if heading.origin == Origin::Index || is_index_name(&heading.name) {
            return Self::Plain;
        }
        let whole = Self::of_name(&heading.name);
        let Some((parents, key)) = heading.path.rsplit_once('.') else { return whole };
        // `msg.time` is the time of the message, but `firmware.date` is that of the firmware.
        let is_in_envelope = parents.split('.').all(|parent| ENVELOPE.is_match(parent));
        whole.max(Self::of_name(key).min(if is_in_envelope { Self::Plain } else { Self::Hint }))
    }

    fn of_name(name: &str) -> Self {
        if USUAL_NAMES.contains(&name) {
            return Self::Plain;
        }
        let bare = DECORATION.replace_all(name, "");
        let bare = bare.trim();
        if PLAIN.is_match(bare) || bare.is_empty() && name.contains("yy") {
            Self::Plain
        } else if QUALIFIED.is_match(bare) {
            Self::Qualified
        } else if HINT.is_match(bare) && !DURATION.is_match(bare) {
            Self::Hint
        } else {
            Self::None
        }
    }

    fn of_text(text: &str) -> Self {
        let name =
            (text.len() <= runnel_model::limits::NAME_BYTES).then(|| text.trim().to_lowercase());
        name.map_or(Self::None, |name| Self::of_name(&name))
    }
}

/// Whether `name` is one that pandas or Arrow gives to an unnamed index.
fn is_index_name(name: &str) -> bool {
    matches!(name, "unnamed: 0" | "__index_level_0__" | "index")
}

/// Whether the name means a time only if the values are times. `t` is just as often a temperature,
/// and an index is often a row number.
pub(super) fn needs_values(heading: &Heading) -> bool {
    let key = DECORATION.replace_all(heading.path.rsplit('.').next().unwrap_or_default(), "");
    matches!(key.trim(), "t" | "dt")
        || heading.origin == Origin::Index
        || is_index_name(&heading.name)
}

/// Whether numbers under this name are more likely measurements than times, however large they are.
pub(super) fn needs_calendar(heading: &Heading) -> bool {
    matches!(heading.path.rsplit('.').next(), Some("index" | "data" | "day" | "month" | "clock"))
}

/// Whether the name explains a large number as something other than a time, like `bytes`.
pub(super) fn is_measurement_name(name: &str) -> bool {
    MEASUREMENT.is_match(name) || DURATION.is_match(name)
}

pub(super) fn is_date_name(name: &str) -> bool {
    DATE.is_match(name)
}

/// The order of day and month that is stated in a name like `Date (dd/mm/yyyy)`.
pub(super) fn order_in_name(text: &str) -> Option<DateOrder> {
    let text = text.to_lowercase();
    match [text.find("dd")?, text.find("mm")?, text.find("yy")?] {
        [day, month, year] if day < month && month < year => Some(DateOrder::DayFirst),
        [day, month, year] if month < day && day < year => Some(DateOrder::MonthFirst),
        [day, month, year] if year < month && month < day => Some(DateOrder::YearFirst),
        _ => None,
    }
}

pub(crate) fn is_zone_name(heading: &Heading) -> bool {
    let key = heading.path.rsplit('.').next().unwrap_or_default().replace([' ', '_', '-'], "");
    ["tz", "tzcd", "timezone", "utcoffset", "utcoffsetseconds"].contains(&&*key)
}

pub(super) fn is_hour_name(name: &str) -> bool {
    matches!(
        DECORATION.replace_all(name, "").trim(),
        "hour" | "hours" | "hr" | "hh" | "hhmm" | "stunde"
    )
}

/// Whether a cell of a header, or a JSON key, could be the name of the time column.
pub fn is_time_name(text: &str, rules: &Rules) -> bool {
    let is_named = |name: &runnel_model::Name| {
        [&**name, name.rsplit('.').next().unwrap_or_default()]
            .contains(&&*text.trim().to_lowercase())
    };
    rules.named_time_columns().iter().any(is_named)
        || NameMatch::of_text(text) >= NameMatch::Qualified
}

/// Whether `text` is a name that means only "time", like `ts` or `Date`.
pub fn is_plain_time_name(text: &str) -> bool {
    NameMatch::of_text(text) == NameMatch::Plain
}

/// Whether `text` is what a row of units would have under the time column, like `UTC` or
/// `yyyy-mm-dd`.
pub fn is_time_unit(text: &str) -> bool {
    let text = excerpt(text).to_lowercase();
    let is_pattern = !text.is_empty() && DECORATION.replace_all(&text, "").trim().is_empty();
    text.starts_with(char::is_alphabetic) && (is_pattern || is_plain_time_name(&text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_ranked_as_a_person_would_read_them() {
        let plain = [
            "ts",
            "Date",
            "dateTime",
            "_time",
            "@timestamp",
            "Date/time UTC",
            "time_hour",
            "Time (s)",
            "timestamp_ms",
            "Date Time, GMT-05:00",
            "Zeitstempel",
            "date dd/mm/yyyy",
            "time_pst",
        ];
        let qualified = ["measured_at", "createdAt", "obs_time", "MESS_DATUM", "last_changed"];
        let hints = ["start_time", "last_service_date", "expires_at", "timeout"];
        let none = ["temp", "status", "uptime", "watts", "lat", "tss", "valid", "format"];
        for (names, name_match) in [
            (&plain[..], NameMatch::Plain),
            (&qualified, NameMatch::Qualified),
            (&hints, NameMatch::Hint),
            (&none, NameMatch::None),
        ] {
            for name in names {
                assert_eq!(NameMatch::of_text(name), name_match, "{name}");
            }
        }
    }
}
