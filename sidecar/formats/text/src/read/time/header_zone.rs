//! The zone that a header, a row of units or a preamble gives the times.

use std::sync::LazyLock;

use jiff::tz::{Offset, TimeZone};
use regex::Regex;
use runnel_model::{Invalid, calendar, invalid};

use crate::read::{Rules, chunk::Heading, excerpt, pattern};

pub(super) const ZONE_NAME: &str =
    "(?:africa|america|antarctica|asia|atlantic|australia|europe|indian|pacific|us)/[a-z_/-]+";

static OFFSET_OR_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"etc/gmt[+-][0-9]+|{ZONE_NAME}|(?:utc|gmt) ?[+-] ?[0-9][0-9:.,]*|[+-][0-9]{{2}}:[0-9]{{2}}|[ (\[][+-](?:[0-9]{{2}}){{1,2}}(?:[ )\]]|$)"
    ))
});
/// What looks like a zone's abbreviation or its name in words.
static ABBREVIATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?:^|[^a-z])([a-z]{1,2}[sd]t|[cew]et|[cemp]t|mes?z|msk|(?:standard|daylight|summer) time)(?:[^a-z]|$)",
    )
});
/// Words that have the form of an abbreviation.
const OTHER_WORDS: [&str; 8] = ["last", "past", "post", "host", "test", "list", "east", "west"];
/// These name the winter's offset, but are often written for a zone that has summer time too.
const ALL_YEAR_NAMES: [&str; 3] = ["cet", "eet", "wet"];

static ZONE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^[#/ ]*(?:time[ _-]?zone|tz|zeitzone|utc[ _]offset)(?: *[:=] *(.*))?$")
});

/// The zone of a time column's values, where they have none of their own. What the column's own
/// header states counts before the user's word, and that before what is only hinted at.
pub(super) fn zone_of(headings: &[&Heading], rules: &Rules) -> Result<Option<TimeZone>, Invalid> {
    let texts = headings.iter().flat_map(|heading| [&*heading.name, &heading.captions.unit]);
    let header = texts.collect::<Vec<_>>().join(" ").to_lowercase().replace('\u{2212}', "-");
    match (stated(&header), &rules.zone) {
        (Some(Ok(zone)), _) => return Ok(Some(zone)),
        (_, Some(given)) => return Ok(Some(given.clone())),
        (Some(Err(unclear)), None) => return Err(unclear),
        (None, None) => {}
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
    match stated(&text).or(in_hours.map(Ok)) {
        Some(zone) => zone,
        None => abbreviated(&text)?.ok_or_else(|| unclear(note)),
    }
}

/// What a preamble says under a key like `Time zone`: in the same cell, in the next, or beneath it.
pub(in crate::read) fn zone_note(cells: &[String], next_line: &[String]) -> Option<String> {
    cells.iter().enumerate().find_map(|(index, cell)| {
        let cell = excerpt(cell).to_lowercase();
        let own = ZONE_KEY.captures(&cell)?.get(1).map(|value| value.as_str());
        let [beside, beneath] =
            [cells.get(index + 1), next_line.get(index)].map(|cell| cell.map(|cell| excerpt(cell)));
        // A line that starts with the key is a key and a value. Any other may be all keys.
        let values = if index == 0 { [own, beside, None] } else { [own, beneath, beside] };
        let values = values.into_iter().flatten().filter(|value| !value.is_empty());
        values.min_by_key(|value| noted(value).is_err()).map(String::from)
    })
}

/// An offset or a zone's name. An error if there is one, but it cannot be read.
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
