use jiff::tz::Offset;
use proptest::prelude::*;

use super::*;
use crate::time;

fn read(text: &str, order: DateOrder) -> Option<String> {
    let parsed = scan(text)?;
    let offset = match parsed.zone() {
        ParsedZone::Unstated => Offset::UTC,
        ParsedZone::Offset(offset) => offset,
        ParsedZone::Ambiguous(_) => return None,
    };
    Some(time::format(parsed.local(order)?.nanos_at(offset)?).to_string())
}

#[test]
fn every_spelling_gives_the_same_instant() {
    for text in [
        "2024-05-21T13:30:00Z",
        "2024/5/21 13:30",
        "2024.05.21 13.30.00",
        "2024-05-21_13-30-00",
        "2024-05-21 15:30:00,000 +02:00",
        "2024-05-21 15:30:00 +0200 CEST",
        "2024-05-21T15:30+02[Europe/Berlin]",
        "2024-05-21 15:30 UTC+2",
        "2024-05-21 09:30 EDT",
        "20240521T133000Z",
        "202405211330",
        "20240521133000",
        "21.05.2024 13:30:00",
        "21/5/24, 1:30 pm",
        "21-May-24 1:30:00\u{202f}P.M.",
        "21/May/2024:13:30:00 +0000",
        "21st May 2024 at 13:30",
        "May 21, 2024 1:30PM",
        "21/5/24 1:30 p",
        "Tue, 21 May 2024 13:30:00 GMT",
        "Tue May 21 13:30:00 UTC 2024",
        "Tue May 21 2024 15:30:00 GMT+0200 (Central European Summer Time)",
    ] {
        assert_eq!(read(text, DateOrder::DayFirst).unwrap(), "2024-05-21T13:30:00Z", "{text}");
    }
}

#[test]
fn the_edges_of_the_clock_and_the_calendar() {
    for (text, expected) in [
        ("2024-05", "2024-05-01T00:00:00Z"),
        ("May 2024", "2024-05-01T00:00:00Z"),
        ("2024-12-31 24:00", "2025-01-01T00:00:00Z"),
        ("5/1/2024 12:00 AM", "2024-05-01T00:00:00Z"),
        ("5/1/69 12 PM", "1969-05-01T12:00:00Z"),
        ("2016-12-31T23:59:60.5Z", "2016-12-31T23:59:59.999999999Z"),
        ("2024-05-01 10:00:00.1234567891", "2024-05-01T10:00:00.123456789Z"),
    ] {
        assert_eq!(read(text, DateOrder::MonthFirst).unwrap(), expected, "{text}");
    }
}

#[test]
fn other_text_is_no_time() {
    for text in [
        "",
        "2024.05",
        "1.2.3",
        "10.0.0.1",
        "20241301",
        "1714557600",
        "2024-02-30",
        "9999-12-31",
        "2024-05-01 24:01",
        "2024-05-01 13:00 PM",
        "2024-05-01 10.5",
        "2024-05-01 10:00 CST",
        "2024-05-01 10:00 sharp",
        "May 1 10:00:00",
    ] {
        assert_eq!(read(text, DateOrder::DayFirst), None, "{text}");
    }
}

proptest! {
    #[test]
    fn the_fast_path_agrees_with_the_grammar(
        text in r"20[0-9]{2}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-6][0-9]:[0-6][0-9](\.[0-9]{0,11})?(Z|[+-][0-2][0-9](:?[03]0)?)?"
    ) {
        let other_way = text.replace('T', "t");
        prop_assert_eq!(scan(&text), scan(&other_way));
    }

    #[test]
    fn no_text_panics(text in "[0-9]{0,9}([-/.: T+,]|May|PM|Z|é|[0-9]{1,4}){0,12}") {
        let _ = (read(&text, DateOrder::YearFirst), scan_time_of_day(&text), parse_offset(&text));
    }
}
