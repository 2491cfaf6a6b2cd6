//! A random table, saved in a random dialect, is either read back exactly or refused as ambiguous.

use jiff::{Timestamp, ToSpan, tz::Offset};
use proptest::{
    prelude::*,
    sample::select,
    test_runner::{RngSeed, TestRunner},
};

use super::*;

const TIME_NAMES: [&str; 6] = ["time", "Timestamp", "ts", "Date/time", "_time", "measured_at"];
/// Time formats, each with its offset from UTC in hours. A `|` puts the date and the time of day in
/// separate columns.
const SPELLINGS: [(&str, i8); 17] = [
    ("%Y-%m-%dT%H:%M:%SZ", 0),
    ("%Y-%m-%d %H:%M:%S%:z", 2),
    ("%Y/%-m/%-d %-H:%M:%S", 0),
    ("%d/%m/%Y %H:%M:%S", 0),
    ("%m/%d/%Y %I:%M:%S %p", 0),
    ("%d.%m.%y %H:%M:%S", 0),
    ("%-m/%-d/%y %-H:%M:%S", 0),
    ("%d-%b-%Y %H:%M:%S", 0),
    ("%a, %d %b %Y %H:%M:%S %z", -5),
    ("%Y%m%d%H%M%S", 0),
    ("%Y%m%dT%H%M%S", 0),
    ("%s", 0),
    ("%s.0", 0),
    ("%s000", 0),
    ("%s000000000", 0),
    ("%Y-%m-%d|%H:%M:%S", 0),
    ("%m/%d/%Y|%I:%M:%S %p", 0),
];

#[derive(Debug, Clone)]
struct Row {
    time: Timestamp,
    site: String,
    /// The level in thousandths.
    level: Option<i32>,
}

#[derive(Debug, Clone)]
struct Dialect {
    time_name: &'static str,
    spelling: (&'static str, i8),
    /// `None` means that the table is saved as JSON.
    delimiter: Option<char>,
    has_decimal_comma: bool,
    quotes_all: bool,
    time_is_last: bool,
    ending: &'static str,
    preamble: &'static str,
    units: bool,
    footer: &'static str,
    has_stray_separator: bool,
}

fn rows() -> impl Strategy<Value = Vec<Row>> {
    let level = prop::option::weighted(0.9, (-2_000_000..2_000_000, select(vec![1, 10, 1_000])));
    let cells = prop::collection::vec(("[a-z]{2}x([ ,;\"|#é][a-z]{1,3})?", level), 1..12);
    (946_684_800..1_790_000_000_i64, select(vec![1, 600, 86_400, 2_700_000]), cells).prop_map(
        |(start, step, cells)| {
            let row = |((site, level), index): ((String, Option<(i32, i32)>), i64)| Row {
                time: Timestamp::from_second(start).unwrap() + (index * step).seconds(),
                site,
                level: level.map(|(level, grain)| level / grain * grain),
            };
            cells.into_iter().zip(0..).map(row).collect()
        },
    )
}

fn dialects() -> impl Strategy<Value = Dialect> {
    let time = (select(&TIME_NAMES[..]), select(&SPELLINGS[..]));
    let delimiter = select(vec![Some(','), Some(';'), Some('\t'), Some('|'), None]);
    let preamble = select(vec![
        "",
        "",
        "\u{feff}",
        "Export\n\n",
        "# made by a logger, v2\n",
        "Site~North\nSerial~4021\n",
    ]);
    let footer = select(vec!["", "", "\n", "End of export\n", "# done\n"]);
    (time, delimiter, any::<[bool; 5]>(), select(vec!["\n", "\r\n"]), preamble, footer).prop_map(
        |((time_name, spelling), delimiter, flags, ending, preamble, footer)| {
            let [has_decimal_comma, quotes_all, time_is_last, units, has_stray_separator] = flags;
            Dialect {
                time_name,
                spelling,
                delimiter,
                has_decimal_comma,
                quotes_all,
                time_is_last,
                ending,
                preamble,
                units,
                footer,
                has_stray_separator,
            }
        },
    )
}

impl Dialect {
    fn arrange(&self, time: Vec<String>, others: [String; 2]) -> Vec<String> {
        let mut cells = [time, others.into()];
        if self.time_is_last {
            cells.reverse();
        }
        cells.concat()
    }

    fn names(&self) -> Vec<String> {
        let time =
            if self.spelling.0.contains('|') { vec!["Date", "Time"] } else { vec![self.time_name] };
        self.arrange(time.into_iter().map(String::from).collect(), ["site".into(), "level".into()])
    }

    fn cells(&self, row: &Row) -> Vec<String> {
        let (pattern, hours) = self.spelling;
        let time =
            row.time.to_zoned(Offset::constant(hours).to_time_zone()).strftime(pattern).to_string();
        let level = row.level.map(|level| (f64::from(level) / 1e3).to_string()).unwrap_or_default();
        let level = if self.has_decimal_comma && self.delimiter.is_some() {
            level.replace('.', ",")
        } else {
            level
        };
        self.arrange(time.split('|').map(String::from).collect(), [row.site.clone(), level])
    }

    fn save(&self, rows: &[Row]) -> String {
        match self.delimiter {
            Some(delimiter) => self.csv(rows, delimiter),
            None => self.json(rows),
        }
        .replace('\n', self.ending)
    }

    fn csv(&self, rows: &[Row], delimiter: char) -> String {
        let quote = |cell: &String| match self.quotes_all || cell.contains([delimiter, '"']) {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell.clone(),
        };
        let stray = self.has_stray_separator.then(String::new);
        let line = |cells: Vec<String>| {
            cells.iter().map(quote).chain(stray.clone()).join(&delimiter.to_string()) + "\n"
        };
        let unit = |name: &String| if name == "level" { "mm".into() } else { String::new() };
        let has_units = self.units && rows.iter().any(|row| row.level.is_some());
        let units =
            if has_units { line(self.names().iter().map(unit).collect()) } else { String::new() };
        let body = rows.iter().map(|row| line(self.cells(row))).join("");
        [
            &self.preamble.replace('~', &delimiter.to_string()),
            &line(self.names()),
            &units,
            &body,
            self.footer,
        ]
        .concat()
    }

    fn json(&self, rows: &[Row]) -> String {
        let member = |(name, cell): (&String, String)| match cell.parse::<f64>() {
            _ if cell.is_empty() => format!("{name:?}: null"),
            Ok(_) => format!("{name:?}: {cell}"),
            Err(_) => format!("{name:?}: {}", serde_json::Value::from(cell)),
        };
        let mut objects = rows.iter().map(|row| {
            format!("{{{}}}", self.names().iter().zip(self.cells(row)).map(member).join(", "))
        });
        match (self.quotes_all, self.units) {
            (true, true) => format!("{{\"data\": [{}]}}", objects.join(",")),
            (true, false) => format!("[\n{}\n]", objects.join(",\n")),
            (false, _) => objects.join("\n"),
        }
    }

    /// Whether the file alone could be read in two ways.
    fn is_ambiguous(&self, rows: &[Row]) -> bool {
        let pattern = self.spelling.0;
        let has_open_dates =
            pattern.starts_with("%d/") || pattern.starts_with("%m") || pattern.contains("%y");
        let shows_order = rows.iter().any(|row| Offset::UTC.to_datetime(row.time).day() > 12);
        let has_comma = self.has_decimal_comma && self.delimiter.is_some();
        let shows_mark = rows
            .iter()
            .filter_map(|row| row.level)
            .any(|level| level % 1_000 != 0 && level % 10 == 0);
        has_open_dates && !shows_order || has_comma && !shows_mark
    }
}

#[test]
fn a_table_in_any_dialect_is_read_back_or_refused_as_ambiguous() {
    let config = ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let check = |(rows, dialect): (Vec<Row>, Dialect)| {
        let render_row = |row: &Row| {
            let time = row.time.to_string();
            let time = time.trim_start_matches("2024-05-01T");
            let level = row.level.map(|level| format!(" level={}", f64::from(level) / 1e3));
            format!(
                "{} site='{}'{}",
                time.strip_suffix(":00Z").unwrap_or(time),
                row.site,
                level.unwrap_or_default()
            )
        };
        let saved = dialect.save(&rows);
        match with("").read(&saved) {
            Ok(read) => prop_assert_eq!(read, rows.iter().map(render_row).join(" | "), "{}", saved),
            Err(cause) => prop_assert!(
                dialect.is_ambiguous(&rows) && cause.contains(" --"),
                "{cause}\n{saved}"
            ),
        }
        Ok(())
    };
    if let Err(failure) = TestRunner::new(config).run(&(rows(), dialects()), check) {
        panic!("{failure}");
    }
}
