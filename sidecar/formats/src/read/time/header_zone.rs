//! The zone that a header, a row of units or a preamble gives the times.

use std::sync::LazyLock;

use jiff::tz::{Offset, TimeZone};
use regex::Regex;
use runnel_model::{Invalid, calendar, invalid};

use crate::read::{Rules, chunk::Heading, excerpt, pattern};

pub(super) const ZONE_NAME: &str =
    "(?:africa|america|antarctica|asia|atlantic|australia|europe|indian|pacific|us)/[a-z_/-]+";

/// Each of these stands for several offsets: in different places, or in summer and winter.
const LOOSE_ABBREVIATIONS: [&str; 18] = [
    "cet", "eet", "wet", "mez", "mesz", "cst", "cdt", "pst", "ist", "bst", "ast", "lst", "ldt",
    "et", "ct", "mt", "pt", "sast",
];

static OFFSET_OR_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?:utc|gmt) ?[+-] ?[0-9]{{1,2}}(?::?[0-9]{{2}})?|[+-][0-9]{{2}}:[0-9]{{2}}|[ (\[][+-][0-9]{{4}}|{ZONE_NAME}"
    ))
});
static ZONE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^[#/ ]*(?:time[ _-]?zone|tz|zeitzone|utc[ _]offset)(?: *[:=] *(.*))?$")
});

/// The zone of a time column's values, where they have none of their own. What the column's own
/// header states counts before the user's word, and that before what is only hinted at.
pub(super) fn zone_of(headings: &[&Heading], rules: &Rules) -> Result<Option<TimeZone>, Invalid> {
    let texts = headings.iter().flat_map(|heading| [&*heading.name, &heading.captions.unit]);
    let header = texts.collect::<Vec<_>>().join(" ").to_lowercase();
    if let Some(zone) = stated(&header).or_else(|| rules.zone.clone()) {
        return Ok(Some(zone));
    }
    match (
        abbreviated(&header)?,
        headings.first().and_then(|heading| heading.captions.zone.as_ref()),
    ) {
        (None, Some(note)) => noted(note).map(Some),
        (zone, _) => Ok(zone),
    }
}

fn noted(note: &str) -> Result<TimeZone, Invalid> {
    let text = note.to_lowercase();
    // A bare number of hours, like -7 or 0.
    let hours =
        text.trim_end_matches(".0").parse::<i8>().ok().filter(|hours| (-12..=14).contains(hours));
    let in_hours = hours.and_then(|hours| Offset::from_hours(hours).ok()).map(TimeZone::fixed);
    match stated(&text).or(in_hours) {
        Some(zone) => Ok(zone),
        None => abbreviated(&text)?.ok_or_else(|| unclear(excerpt(note))),
    }
}

/// What a preamble says under a key like `Time zone`: in the same cell, in the next, or beneath
/// it if the line is all keys.
pub(in crate::read) fn zone_note(cells: &[String], next_line: &[String]) -> Option<String> {
    cells.iter().enumerate().find_map(|(index, cell)| {
        let cell = excerpt(cell).to_lowercase();
        let own = ZONE_KEY
            .captures(&cell)?
            .get(1)
            .map(|value| value.as_str())
            .filter(|value| !value.is_empty());
        let other = if index == 0 { cells.get(1) } else { next_line.get(index) };
        own.or(other.map(String::as_str)).filter(|value| !value.is_empty()).map(String::from)
    })
}

fn stated(text: &str) -> Option<TimeZone> {
    match OFFSET_OR_NAME.find(text).map(|found| found.as_str().replace([' ', '(', '['], "")) {
        Some(found) => calendar::parse_offset(&found)
            .map(TimeZone::fixed)
            .or_else(|| TimeZone::get(&found).ok()),
        None => words(text)
            .any(|word| word.ends_with("utc") || word.ends_with("gmt"))
            .then_some(TimeZone::UTC),
    }
}

fn abbreviated(text: &str) -> Result<Option<TimeZone>, Invalid> {
    match words(text).find(|word| LOOSE_ABBREVIATIONS.contains(word)) {
        Some(word) => Err(unclear(&word.to_uppercase())),
        None => Ok(words(text).find_map(calendar::parse_offset).map(TimeZone::fixed)),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|char: char| !char.is_alphabetic())
}

fn unclear(zone: &str) -> Invalid {
    invalid!(
        "the header says that the times are in {zone:?}, which can mean several offsets from UTC; give --time-zone, like Europe/Berlin or +01:00"
    )
}
