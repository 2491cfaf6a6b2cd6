//! A hand-written parser for the many ways in which people and devices write a date and a time.

use jiff::tz::Offset;

use super::parsed::{
    DateOrder, NANOS_PER_SECOND, ParsedDate, ParsedDateTime, ParsedZone, TimeOfDay, full_year,
};

/// Digits with no separators, like 20240501, count as a date only if the year is in this range.
const COMPACT_YEARS: std::ops::RangeInclusive<u32> = 1700..=2100;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// The time zone abbreviations that mean the same offset everywhere, with that offset in hours.
/// CST, IST and BST are missing because each is used for several zones.
const ZONE_ABBREVIATIONS: [(&str, i8); 21] = [
    ("z", 0),
    ("ut", 0),
    ("utc", 0),
    ("gmt", 0),
    ("wet", 0),
    ("west", 1),
    ("cet", 1),
    ("cest", 2),
    ("eet", 2),
    ("eest", 3),
    ("jst", 9),
    ("kst", 9),
    ("aest", 10),
    ("aedt", 11),
    ("nzst", 12),
    ("nzdt", 13),
    ("est", -5),
    ("edt", -4),
    ("mst", -7),
    ("mdt", -6),
    ("pdt", -7),
];

/// Parses a date with an optional time of day. Returns `None` if `text` does not look like one.
///
/// It does not check that the day exists: 2024-02-30 parses, and [`ParsedDate::read`] refuses it.
pub fn scan(text: &str) -> Option<ParsedDateTime<'_>> {
    let mut cursor = Cursor { text: text.trim_ascii(), at: 0 };
    if let Some(parsed) = scan_rfc3339(cursor.text) {
        return Some(parsed);
    }
    if !cursor.peek()?.is_ascii_digit() {
        cursor.attempt(|cursor| cursor.name_among(&WEEKDAYS).map(|_| cursor.skip(b"., ")));
        if let Some(parsed) = cursor.attempt(Cursor::year_after_time) {
            return Some(parsed);
        }
    }
    if let Some(parsed) = cursor.attempt(Cursor::compact) {
        return Some(parsed);
    }
    let date = cursor.date()?;
    if cursor.is_at_end() {
        return Some(ParsedDateTime { date, time_of_day: None });
    }
    let time_of_day = cursor.after_date()?;
    (!matches!(date, ParsedDate::Month { .. }))
        .then_some(ParsedDateTime { date, time_of_day: Some(time_of_day) })
}

/// Parses the time of day that follows a date. `text` starts at the separator between the two.
pub fn scan_after_date(text: &str) -> Option<TimeOfDay<'_>> {
    Cursor { text, at: 0 }.after_date()
}

/// The fast path for RFC 3339, which most rows use. The general grammar gives the same result.
fn scan_rfc3339(text: &str) -> Option<ParsedDateTime<'_>> {
    let (start, rest) = text.as_bytes().split_first_chunk::<19>()?;
    let [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _] = start
    else {
        return None;
    };
    let pair = |at: usize| {
        let [tens, ones] =
            [start[at], start[at + 1]].map(|digit| u32::from(digit.wrapping_sub(b'0')));
        (tens < 10 && ones < 10).then_some(tens * 10 + ones)
    };
    let date =
        ParsedDate::Plain { year: pair(0)? * 100 + pair(2)?, month: pair(5)?, day: pair(8)? };
    let (hour @ 0..24, minute @ 0..60, second @ 0..60) = (pair(11)?, pair(14)?, pair(17)?) else {
        return None;
    };
    let mut cursor = Cursor { text, at: start.len() };
    let fraction = if rest.starts_with(b".") { cursor.fraction()? } else { 0 };
    let zone = match cursor.rest() {
        [] => ParsedZone::Unstated,
        [b'Z'] => ParsedZone::Offset(Offset::UTC),
        _ => ParsedZone::Offset(cursor.signed_offset().filter(|_| cursor.is_at_end())?),
    };
    let nanos = i64::from((hour * 60 + minute) * 60 + second) * NANOS_PER_SECOND + fraction;
    Some(ParsedDateTime { date, time_of_day: Some(TimeOfDay { nanos, zone }) })
}

/// Parses a time of day with no date, such as `9:30 PM`. Digits alone, like `930`, are not
/// accepted.
pub fn scan_time_of_day(text: &str) -> Option<TimeOfDay<'_>> {
    let text = text.trim_ascii();
    text.contains([':', 'm', 'M']).then(|| Cursor { text, at: 0 }.time_of_day_to_end())?
}

/// Parses an offset from UTC, such as `+02:00`, `-0500`, `UTC+2` or `CEST`.
pub fn parse_offset(text: &str) -> Option<Offset> {
    let mut cursor = Cursor { text: text.trim_ascii(), at: 0 };
    match cursor.zone()? {
        ParsedZone::Offset(offset) if cursor.is_at_end() => Some(offset),
        _ => None,
    }
}

#[derive(Clone, Copy)]
struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

/// The rules of the grammar. A rule that fails may have consumed input, so alternatives are tried
/// through `attempt`.
impl<'a> Cursor<'a> {
    fn date(&mut self) -> Option<ParsedDate> {
        if let Some(month) = self.attempt(Self::month_name) {
            return self.after_month_name(month);
        }
        let (first, first_digits) = self.number(4)?;
        if let Some(date) = self.attempt(|cursor| cursor.numeric_date(first, first_digits)) {
            return Some(date);
        }
        self.skip_ordinal();
        self.skip(b" -/.");
        let month = self.month_name()?;
        self.skip(b" -/.,");
        match (first_digits, self.number(4)?) {
            (4, (day, 1..=2)) => Some(ParsedDate::Plain { year: first, month, day }),
            (1..=2, (year, 4)) => Some(ParsedDate::Plain { year, month, day: first }),
            (1..=2, (year, 2)) => {
                Some(ParsedDate::Plain { year: full_year(year), month, day: first })
            }
            _ => None,
        }
    }

    fn numeric_date(&mut self, first: u32, first_digits: usize) -> Option<ParsedDate> {
        let separator = self.one_of(b"-/.")?;
        let (second, second_digits) = self.number(4)?;
        if self.is_at_end() && separator != b'.' {
            return match (first_digits, second_digits) {
                (4, 1..=2) => Some(ParsedDate::Month { year: first, month: second }),
                (1..=2, 4) => Some(ParsedDate::Month { year: second, month: first }),
                _ => None,
            };
        }
        self.one_of(&[separator])?;
        let (third, third_digits) = self.number(4)?;
        match (first_digits, second_digits, third_digits) {
            (4, 1..=2, 1..=2) => Some(ParsedDate::Plain { year: first, month: second, day: third }),
            (1..=2, 1..=2, 2 | 4) => Some(ParsedDate::Ambiguous {
                parts: [first, second, third],
                has_full_year: third_digits == 4,
                separator,
            }),
            _ => None,
        }
    }

    /// Parses the rest of `May 1, 2024` or `May 2024`.
    fn after_month_name(&mut self, month: u32) -> Option<ParsedDate> {
        self.skip(b" -/.");
        let (day, digits) = self.number(4)?;
        if digits == 4 {
            return Some(ParsedDate::Month { year: day, month });
        }
        self.skip_ordinal();
        self.skip(b" -/,");
        match self.number(4)? {
            (year, 4) => Some(ParsedDate::Plain { year, month, day }),
            (year, 2) if self.peek() != Some(b':') => {
                Some(ParsedDate::Plain { year: full_year(year), month, day })
            }
            _ => None,
        }
    }

    /// Parses `May  1 10:00:00 UTC 2024`, as C's `asctime` and the `date` command write it.
    fn year_after_time(&mut self) -> Option<ParsedDateTime<'a>> {
        let month = self.month_name()?;
        self.skip(b" ");
        let (day, _) = self.number(2)?;
        self.skip(b" ");
        let time_of_day = self.time_of_day()?;
        self.skip(b" ");
        let year = self.digits(4)?;
        let date = ParsedDate::Plain { year, month, day };
        self.is_at_end().then_some(ParsedDateTime { date, time_of_day: Some(time_of_day) })
    }

    /// Parses `20240501`, `202405011000` or `20240501T100000Z`.
    fn compact(&mut self) -> Option<ParsedDateTime<'a>> {
        let year = self.digits(4).filter(|year| COMPACT_YEARS.contains(year))?;
        let date = ParsedDate::Plain { year, month: self.digits(2)?, day: self.digits(2)? };
        // If the digits are not a real date, they are an ordinary number.
        date.read(DateOrder::YearFirst)?;
        if self.is_at_end() {
            return Some(ParsedDateTime { date, time_of_day: None });
        }
        let is_separated = self.one_of(b"Tt _-:").is_some();
        let has_minutes = matches!(self.digits_ahead(), 4 | 6);
        (is_separated || has_minutes).then_some(())?;
        Some(ParsedDateTime { date, time_of_day: Some(self.time_of_day_to_end()?) })
    }

    fn after_date(&mut self) -> Option<TimeOfDay<'a>> {
        self.one_of(b"Tt ,_:-")?;
        self.skip(b" -");
        self.attempt(|cursor| {
            cursor.word().filter(|word| *word == "at").map(|_| cursor.skip(b" "))
        });
        self.attempt(Self::time_of_day_to_end).or_else(|| self.zone_alone())
    }

    fn time_of_day_to_end(&mut self) -> Option<TimeOfDay<'a>> {
        let time_of_day = self.time_of_day()?;
        // A zone name in brackets may follow an offset. It adds nothing, so it is ignored.
        let rest = self.text[self.at..].trim_ascii_start();
        let is_annotation = matches!(time_of_day.zone, ParsedZone::Offset(_))
            && matches!(rest.as_bytes(), [b'(', .., b')'] | [b'[', .., b']']);
        (rest.is_empty() || is_annotation).then_some(time_of_day)
    }

    fn time_of_day(&mut self) -> Option<TimeOfDay<'a>> {
        let (mut hour, minute, second) = self.hour_minute_second()?;
        let fraction = second.and_then(|_| self.attempt(Self::fraction)).unwrap_or(0);
        if let Some(is_afternoon) = self.attempt(Self::half_of_day) {
            (hour <= 12).then_some(())?;
            hour = hour % 12 + if is_afternoon { 12 } else { 0 };
        }
        let whole = |second| i64::from((hour * 60 + minute) * 60 + second) * NANOS_PER_SECOND;
        let nanos = match (hour, minute, second.unwrap_or(0)) {
            (0..=23, 0..=59, second @ 0..=59) => whole(second) + fraction,
            // A leap second maps to the last nanosecond of its minute, so that rows stay in order.
            (0..=23, 0..=59, 60) => whole(60) - 1,
            (24, 0, 0) if fraction == 0 => whole(0),
            _ => return None,
        };
        Some(TimeOfDay { nanos, zone: self.attempt(Self::zone).unwrap_or(ParsedZone::Unstated) })
    }

    fn hour_minute_second(&mut self) -> Option<(u32, u32, Option<u32>)> {
        if let 4 | 6 = self.digits_ahead() {
            return Some((self.digits(2)?, self.digits(2)?, self.attempt(|rest| rest.digits(2))));
        }
        let (hour, _) = self.number(2)?;
        // With dots or dashes, all three parts are required: `10.30` could be a fraction of an
        // hour, and `10-05` an hour with an offset.
        let with_other_marks = |cursor: &mut Self| {
            let mark = cursor.one_of(b".-")?;
            let minute = cursor.digits(2)?;
            cursor.one_of(&[mark])?;
            Some((hour, minute, Some(cursor.digits(2)?)))
        };
        if self.one_of(b":").is_none() {
            return self.attempt(with_other_marks).or(Some((hour, 0, None)));
        }
        let (minute, _) = self.number(2)?;
        let second = self.attempt(|cursor| cursor.one_of(b":").and_then(|_| cursor.number(2)));
        Some((hour, minute, second.map(|(second, _)| second)))
    }

    /// Parses the fraction of a second, in nanoseconds. Digits past the ninth are dropped.
    fn fraction(&mut self) -> Option<i64> {
        self.one_of(b".,")?;
        let count = self.digits_ahead();
        let kept = count.min(9);
        let nanos = i64::from(self.digits(kept)?) * 10_i64.pow(9 - kept as u32);
        self.at += count - kept;
        (count > 0).then_some(nanos)
    }

    /// Parses AM or PM, and returns true for PM.
    fn half_of_day(&mut self) -> Option<bool> {
        // Recent Unicode locale data puts a narrow no-break space here, so trim more than ASCII.
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        let letter = self.one_of(b"AaPp")?;
        // The M is optional: some devices write only A or P.
        self.attempt(|cursor| {
            cursor.skip(b". ");
            cursor.one_of(b"Mm")
        });
        self.skip(b".");
        (!self.peek().is_some_and(|next| next.is_ascii_alphabetic()))
            .then_some(letter.eq_ignore_ascii_case(&b'p'))
    }

    /// Parses a zone that directly follows a date. The result is midnight in that zone.
    fn zone_alone(&mut self) -> Option<TimeOfDay<'a>> {
        let zone = self.zone().filter(|zone| matches!(zone, ParsedZone::Offset(_)))?;
        self.is_at_end().then_some(TimeOfDay { nanos: 0, zone })
    }

    fn zone(&mut self) -> Option<ParsedZone<'a>> {
        self.skip(b" ");
        if let Some(offset) = self.attempt(Self::signed_offset) {
            // Go writes the zone's abbreviation after the offset, as in `+0200 CEST`.
            self.attempt(|cursor| cursor.one_of(b" ").and_then(|_| cursor.abbreviation()));
            return Some(ParsedZone::Offset(offset));
        }
        let word = self.abbreviation()?;
        let known = ZONE_ABBREVIATIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        Some(match known {
            Some((_, 0)) => {
                let shifted = |cursor: &mut Self| {
                    cursor.skip(b" ");
                    cursor.signed_offset()
                };
                ParsedZone::Offset(self.attempt(shifted).unwrap_or(Offset::UTC))
            }
            Some((_, hours)) => ParsedZone::Offset(Offset::from_hours(*hours).ok()?),
            None if word.ends_with('T') && word.len() >= 3 => ParsedZone::Ambiguous(word),
            None => return None,
        })
    }

    fn signed_offset(&mut self) -> Option<Offset> {
        let sign = if self.one_of(b"+-")? == b'-' { -1 } else { 1 };
        let (hours, minutes) = match self.digits_ahead() {
            4 => (self.digits(2)?, self.digits(2)?),
            _ => (self.number(2)?.0, self.sixtieths()),
        };
        let seconds = (hours * 60 + minutes) * 60 + self.sixtieths();
        (hours < 24 && minutes < 60).then_some(())?;
        Offset::from_seconds(sign * seconds.cast_signed()).ok()
    }

    fn sixtieths(&mut self) -> u32 {
        self.attempt(|cursor| cursor.one_of(b":").and_then(|_| cursor.digits(2))).unwrap_or(0)
    }

    fn abbreviation(&mut self) -> Option<&'a str> {
        self.word().filter(|word| word.len() <= 5)
    }

    fn month_name(&mut self) -> Option<u32> {
        self.name_among(&MONTHS).map(|index| index as u32 + 1)
    }

    fn skip_ordinal(&mut self) {
        self.attempt(|rest| rest.word().filter(|word| ["st", "nd", "rd", "th"].contains(word)));
    }
}

/// The tokens that the rules are built from.
impl<'a> Cursor<'a> {
    /// Runs `read`, and puts the cursor back if it fails.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let start = self.at;
        let found = read(self);
        if found.is_none() {
            self.at = start;
        }
        found
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn is_at_end(&self) -> bool {
        self.rest().is_empty()
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let found = self.peek().filter(|next| bytes.iter().any(|byte| byte == next))?;
        self.at += 1;
        Some(found)
    }

    fn skip(&mut self, bytes: &[u8]) {
        while self.one_of(bytes).is_some() {}
    }

    fn digits_ahead(&self) -> usize {
        self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    /// Parses exactly `count` digits. `count` must be at most nine, so that the value fits.
    fn digits(&mut self, count: usize) -> Option<u32> {
        let add = |sum, byte: &u8| byte.is_ascii_digit().then(|| sum * 10 + u32::from(byte - b'0'));
        let value = self.rest().get(..count)?.iter().try_fold(0, add)?;
        self.at += count;
        Some(value)
    }

    /// Parses a run of one to `max_digits` digits, and returns its value and its length.
    fn number(&mut self, max_digits: usize) -> Option<(u32, usize)> {
        let count = self.digits_ahead();
        (1..=max_digits).contains(&count).then(|| Some((self.digits(count)?, count)))?
    }

    fn word(&mut self) -> Option<&'a str> {
        let length = self.rest().iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        self.at += length;
        (length > 0).then(|| &self.text[self.at - length..self.at])
    }

    /// Parses one of `names`, or a prefix of at least three letters, and returns its index.
    fn name_among(&mut self, names: &[&str]) -> Option<usize> {
        let word = self.word().filter(|word| word.len() >= 3)?;
        let starts_so = |start: &str| start.eq_ignore_ascii_case(word);
        names.iter().position(|name| name.get(..word.len()).is_some_and(starts_so))
    }
}
