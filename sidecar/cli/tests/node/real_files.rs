//! Small files of the kinds that loggers, exports and device APIs make. They are in `tests/inputs`.

use std::{collections::BTreeSet, fs};

use itertools::Itertools;
use runnel_model::time;
use serde_json::Value;

use crate::support::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/inputs");

/// A file with its flags, and its rows. Times are on 2024-05-01 unless they have a date.
const READ: &[(&str, &str)] = &[
    ("annotated.csv", r#"10:00:00 table=0 _value=4.5 _field="temp""#),
    ("clock-digits.csv --time-column date,time", "10:00:00 temp=4.5 | 10:10:00 temp=4.75"),
    ("date-and-time.csv", "10:00:00 temp=4.5"),
    ("date-column.csv", "00:00:00 temp=4.5 | 2024-05-02T00:00:00 temp=5.5"),
    ("day-first.csv", "2024-05-21T13:30:00 temp=4.5"),
    ("decimal-comma.csv", "00:00:00 temp=4.5 | 2024-05-02T00:00:00 temp=4.75"),
    ("device-rows.csv", "10:00:00 watts=310 volts=230"),
    ("dotted-key.jsonl", "00:00:00 doc_pm2.5=7.5"),
    ("duration.parquet", "00:00:00 uptime=90"),
    ("epoch-fraction.jsonl", "10:00:00.25 temp=4.5"),
    ("epoch-nanos.parquet", "10:00:00.123456789 temp=4.5"),
    ("epoch-seconds.csv", "10:00:00 temp=4.5"),
    ("epoch-seconds.parquet", "10:00:00 temp=4.5 | 10:01:00 temp=4.75"),
    ("footer.csv", "10:00:00 temp=4.5"),
    ("half-nan.parquet", r#"now temp=1 | now temp="NaN""#),
    ("header-tail.csv", "10:00:00 temp=4.5"),
    ("hex-id.csv", r#"00:00:00 address="4107E21" firmware="2.10""#),
    ("int96-far-date.parquet --drop valid_to", "00:00:00"),
    ("leap.csv", "2016-12-31T23:59:59.5 n=1 | 2016-12-31T23:59:59.999999999 n=2"),
    ("logger-toa5.dat", r#"10:00:00 record=0 airt=4.5 rh=81 | 10:10:00 record=1 airt="NaN" rh=80"#),
    ("long-preamble.csv", "10:00:00 temp=4.5"),
    ("month-first.csv", "2024-05-21T13:30:00 temp=4.5"),
    ("nan-literal.jsonl", r#"00:00:00 temp="NaN""#),
    ("nested-time.jsonl --time-column msg.at", "10:00:00 msg_temp=4.5"),
    ("nested.parquet", r#"00:00:00 spectrum="[0.5,0.25]" place_x=1 place_y=2"#),
    (
        "null-word.csv",
        r#"02:00:00 root.farm.pump.mode(text)="auto" | 02:01:00 root.farm.pump.mode(text)=null"#,
    ),
    ("pandas-index.csv", "08:00:00 temp=4.5 | 09:00:00 temp=5.5"),
    ("preamble-two-cells.csv", "10:00:00 temp=4.5"),
    ("station-line.csv", "10:00:00 temp=4.5 rh=81 wind=2"),
    ("table.arrow", "00:00:00 temp=4.5"),
    (
        "unavailable.csv --null unavailable",
        r#"00:00:00 entity="shed" state=4.5 | 2024-05-02T00:00:00 entity="shed" state=null | 2024-05-03T00:00:00 entity="shed" state=4.75"#,
    ),
    ("wrapped.json", "10:00:00 watts=310 page=1 | 10:05:00 watts=325 page=1"),
    ("year-month.csv", "00:00:00 rain=61.5"),
];

/// A file, and what its refusal says.
const REFUSED: &[(&str, &str)] = &[
    ("backslash-quote.csv", "line 2, column 2: a quote is escaped with a backslash"),
    ("blank-time.csv", r#"line 3, column "time": the time is blank"#),
    ("clock-digits.csv", r#"--time-column "date,time""#),
    ("commented.json", "line 1, column 1: bad JSON: JSON cannot hold a comment"),
    ("footer-says-no-rows.parquet", "its footer counts 0 rows, but its row groups have 3"),
    ("int96-far-date.parquet", r#"--drop "valid_to""#),
    ("nested-time.jsonl", r#"--time-column "msg.at""#),
    ("unavailable.csv", r#"--null "unavailable""#),
];

/// Writes the file to `db.file`, by its path and then through a pipe.
fn load_both_ways<'a>(
    node: &'a TestNode,
    file_and_flags: &'a str,
) -> impl Iterator<Item = Ran> + 'a {
    [false, true].into_iter().map(move |is_piped| {
        let words = file_and_flags.split(' ').collect_vec();
        let path = format!("{FOLDER}/{}", words[0]);
        let mut command = node.command(&["write", "db.file", if is_piped { "-" } else { &path }]);
        // As in the image, there is no temporary folder.
        command.args(&words[1..]).env("TMPDIR", "/nowhere");
        Ran::of(&mut command, if is_piped { fs::read(&path).unwrap() } else { Vec::new() })
    })
}

fn format_row(row: &Value) -> String {
    let time = row["event_time"].as_str().unwrap();
    let age_nanos = time::now() - time::parse_calendar(time).unwrap();
    let time = if age_nanos < time::nanos(WAIT_LIMIT) { "now" } else { time };
    let others =
        row.as_object().unwrap().iter().skip(2).map(|(name, value)| format!(" {name}={value}"));
    time.trim_start_matches("2024-05-01T").trim_end_matches('Z').to_owned()
        + &others.collect::<String>()
}

#[test]
fn each_file_gives_the_rows_that_it_means() {
    let node = TestNode::start();
    for (file, expected) in READ {
        for ran in load_both_ways(&node, file) {
            assert!(ran.succeeded, "{file}: {ran:?}");
            let rows = node.sql("(scan all from file); delete(file)");
            assert_eq!(rows.iter().map(format_row).join(" | "), *expected, "{file}");
        }
    }
}

#[test]
fn each_doubtful_file_is_refused_and_stores_nothing() {
    let node = TestNode::start();
    for (file, cause) in REFUSED {
        load_both_ways(&node, file).for_each(|ran| ran.fails_with(cause));
    }
    assert!(node.sql("SHOW STREAMS").is_empty());
}

#[test]
fn every_file_in_the_folder_is_tried() {
    let names = fs::read_dir(FOLDER)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let tried =
        READ.iter().chain(REFUSED).filter_map(|(file, _)| file.split(' ').next()).map(String::from);
    assert_eq!(names.collect::<BTreeSet<_>>(), tried.collect());
}

#[test]
fn a_dotted_key_is_reached_in_a_column_of_json_text() {
    let node = TestNode::start();
    node.apply("Stream", "file", "database: db, table: file, columns: [{name: doc, type: string}]")
        .rows();
    load_both_ways(&node, "dotted-key.jsonl").next().unwrap().rows();
    let rows = node.sql(r#"(scan all from file) -> (project json_float("pm2.5", doc) as dust)"#);
    assert_eq!(rows[0]["dust"], 7.5);
}
