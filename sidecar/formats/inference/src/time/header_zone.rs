//! Finds the time zone that a header, a row of units or a preamble states.

use std::sync::LazyLock;

use jiff::tz::{Offset, TimeZone};
use regex::Regex;
use runnel_model::{Invalid, calendar, invalid};
use runnel_records::{Heading, Rules, excerpt, pattern};

pub(super) const ZONE_NAME: &str =
    "(?:africa|america|antarctica|asia|atlantic|australia|europe|indian|pacific|us)/[a-z_/-]+";

static OFFSET_OR_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"etc/gmt[+-][0-9]+|{ZONE_NAME}|(?:utc|gmt) ?[+-] ?[0-9][0-9:.,]*|[+-][0-9]{{2}}:[0-9]{{2}}|[ (\[][+-](?:[0-9]{{2}}){{1,2}}(?:[ )\]]|$)"
    ))
});
/// Matches what looks like a zone's abbreviation, or its name in words.
static ABBREVIATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?:^|[^a-z])([a-z]{1,2}[sd]t|[cew]et|[cemp]t|mes?z|msk|(?:standard|daylight|summer) time)(?:[^a-z]|$)",
    )
});
/// Ordinary words that [`ABBREVIATION`] also matches.
const OTHER_WORDS: [&str; 8] = ["last", "past", "post", "host", "test", "list", "east", "west"];
/// Strictly these name a winter offset, but they are often written for a zone that also has summer
/// time. They are therefore refused as unclear.
const ALL_YEAR_NAMES: [&str; 3] = ["cet", "eet", "wet"];

static ZONE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^[#/ ]*(?:time[ _-]?zone|tz|zeitzone|utc[ _]offset)(?: *[:=] *(.*))?$")
});

/// The zone for those values of a time column that state none. In order of precedence:
///
/// An offset or a zone's name in the column's header, then the user's setting, then an abbreviation
/// in the header, and last a note in the preamble.
pub(super) fn zone_of(headings: &[&Heading], rules: &Rules) -> Result<Option<TimeZone>, Invalid> {
    let texts = headings.iter().flat_map(|heading| [&*heading.name, &heading.time_hints.unit]);
    let header = texts.collect::<Vec<_>>().join(" ").to_lowercase().replace('\u{2212}', "-");
    match (stated(&header), &rules.zone) {
        (Some(Ok(zone)), _) => return Ok(Some(zone)),
        (_, Some(given)) => return Ok(Some(given.clone())),
        (Some(Err(unclear)), None) => return Err(unclear),
        (None, None) => {}
    }
    match (
        abbreviated(&header)?,
        headings.first().and_then(|heading| heading.time_hints.zone.as_ref()),
    ) {
        (None, Some(note)) => noted(note).map(Some),
        (zone, _) => Ok(zone),
    }
}

fn noted(note: &str) -> Result<TimeZone, Invalid> {
    let text = note.to_lowercase();
    // The note may be just a number of hours, like -7 or 0.
    let hours =
        text.trim_end_matches(".0").parse::<i8>().ok().filter(|hours| (-12..=14).contains(hours));
    let in_hours = hours.and_then(|hours| Offset::from_hours(hours).ok()).map(TimeZone::fixed);
    match stated(&text).or(in_hours.map(Ok)) {
        Some(zone) => zone,
        None => abbreviated(&text)?.ok_or_else(|| unclear(note)),
    }
}

/// Finds the value of a key like `Time zone` in a line of a preamble. The value may be in the same
/// cell, in the next cell, or in the cell beneath.
pub fn zone_note(cells: &[String], next_line: &[String]) -> Option<String> {
    cells.iter().enumerate().find_map(|(index, cell)| {
        let cell = excerpt(cell).to_lowercase();
        let own = ZONE_KEY.captures(&cell)?.get(1).map(|value| value.as_str());
        let [beside, beneath] =
            [cells.get(index + 1), next_line.get(index)].map(|cell| cell.map(|cell| excerpt(cell)));
        // If the line starts with the key, the value is on this line. Otherwise the line may be a
        // row of keys, with the values beneath.
        let values = if index == 0 { [own, beside, None] } else { [own, beneath, beside] };
        let values = values.into_iter().flatten().filter(|value| !value.is_empty());
        values.min_by_key(|value| noted(value).is_err()).map(String::from)
    })
}

/// Finds an offset or a zone's name in `text`. The result is an error if there is one but it is not
/// valid.
fn stated(text: &str) -> Option<Result<TimeZone, Invalid>> {
    let Some(found) = OFFSET_OR_NAME.find(text) else {
        let mut words = text.split(|char: char| !char.is_alphabetic());
        return words
            .any(|word| word.ends_with("utc") || word.ends_with("gmt"))
            .then_some(Ok(TimeZone::UTC));
    };
    let found = found.as_str().trim_end_matches(['.', ',']).replace([' ', '(', '[', ')', ']'], "");
    let zone =
        calendar::parse_offset(&found).map(TimeZone::fixed).or_else(|| TimeZone::get(&found).ok());
    Some(zone.ok_or_else(|| unclear(&found)))
}

fn abbreviated(text: &str) -> Result<Option<TimeZone>, Invalid> {
    let mut words =
        ABBREVIATION.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()));
    let Some(word) = words.find(|word| !OTHER_WORDS.contains(word)) else { return Ok(None) };
    let offset = calendar::parse_offset(word).filter(|_| !ALL_YEAR_NAMES.contains(&word));
    offset.map(|offset| Some(TimeZone::fixed(offset))).ok_or_else(|| unclear(&word.to_uppercase()))
}

fn unclear(zone: &str) -> Invalid {
    invalid!(
        "the header says that the times are in {zone:?}, which does not tell their offset from UTC; give --time-zone, like Europe/Berlin or +01:00"
    )
}
