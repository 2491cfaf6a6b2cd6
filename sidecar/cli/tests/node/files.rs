//! `runnel write` with files and pipes.

use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::*;

/// Writes `input` to a new stream, and returns the stream's rows.
fn load(node: &TestNode, input: impl Into<Vec<u8>>) -> Result<Vec<Value>, Ran> {
    let ran = node.run(&["write", "db.file"], input);
    if !ran.succeeded {
        return Err(ran);
    }
    Ok(node.sql("(scan all from file); delete(file)"))
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let node = TestNode::start();
    let expected = [
        json!({"offset": 0, "event_time": "2024-03-01T08:00:00Z", "site": "a, b", "temp": 20.5}),
        json!({"offset": 1, "event_time": "2024-03-02T00:00:00Z", "site": "NA", "temp": null}),
    ];
    for saved in [
        "time,site,temp\n2024-03-01T08:00:00Z,\"a, b\",20.5\n2024-03-02,NA,NA\n",
        "\u{feff}Time,SITE,Temp\r\n2024-03-01 08:00:00,\"a, b\",20.5\r\n2024-03-02,NA,",
        "timestamp;site;temp\n\n2024/3/1 8:00; a, b ;20.5\n;;\n2024.03.02;NA;N/A\n",
        "Readings, March\t\t\n\ntime\tsite\ttemp\t\n1709280000000\ta, b\t2.05e1\t\n2024-03-02\tNA\tnull\t\n",
        "{\"time\":\"2024-03-01T09:00+01:00\",\"site\":\"a, b\",\"temp\":20.5}\r\n\n{\"Site\":\"NA\",\"time\":\"2024-03-02\"}",
    ] {
        assert_eq!(load(&node, saved).unwrap(), expected, "{saved:?}");
    }
}

#[test]
fn new_columns_get_types_that_lose_nothing() {
    let node = TestNode::start();
    node.run(
        &["write", "db.rows"],
        "time,a,b,c,d,e,f,g\n2024-05-01,0,007,9007199254740993,TRUE,2024-03-01,1x,\n",
    )
    .rows();
    node.run(&["write", "db.rows"], r#"{"h": "12", "i": [1]}"#).rows();
    let kinds: Vec<_> =
        node.sql("DESCRIBE rows").into_iter().skip(1).map(|row| row["DataType"].clone()).collect();
    assert_eq!(
        kinds,
        ["double", "string", "int64", "boolean", "date", "string", "string", "string"]
    );
}

#[test]
fn a_doubtful_file_is_refused_with_the_place_and_the_cause() {
    let node = TestNode::start();
    for (input, message) in [
        (
            &b"time;temp\n2024-03-01;20\n2024-03-02;20,500\n"[..],
            r#"line 3, column "temp": "20,500" has a comma"#,
        ),
        (
            b"time,temp\n01/03/2024,20\n",
            r#"line 2, column "time": "01/03/2024" is not a time: it could have the day"#,
        ),
        (b"site,temp\nK\xf6ln,20\n", "line 2, column 1 is not UTF-8"),
        (b"s\0i\0", "perhaps UTF-16"),
        (
            b"site,temp\na,20\nb,#DIV/0!\nc,21\n",
            r##"line 3, column "temp": "#DIV/0!" is not a number"##,
        ),
        (b"site,temp\na,20,5\n", "line 2 has 3 cells, but the header has 2"),
        (b"a,20\nb,21\n", "looks like data"),
        (b"a,A\nx,y\n", r#"column "a" appears twice"#),
        (b"[{\"a\": 1}, 2]", "an object for each row"),
    ] {
        load(&node, input).unwrap_err().fails_with(message);
    }
    assert!(node.sql("SHOW STREAMS").is_empty());
    node.run(&["write", "db.rows", "--tags", "sight"], "night\nx\n")
        .fails_with(r#"no column "sight"; did you mean "night"?"#);
}

#[test]
fn a_fault_late_in_a_pipe_says_how_much_was_written() {
    let node = TestNode::with_stream(1);
    let ran =
        node.run(&["write", "db.rows"], format!("device,n\n{}a,many\n", "a,1\n".repeat(20_000)));
    let stored = node.sql("SHOW STREAMS")[0]["Rows"].clone();
    assert!(ran.stderr.contains(&format!("the first {stored} rows were written")), "{ran:?}");
    ran.fails_with(r#"line 20002, column "n": "many" does not fit the type int64"#);
}

fn saved(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    file
}

#[test]
fn a_fault_late_in_a_file_stores_nothing() {
    let node = TestNode::start();
    let file = saved(format!("time,n\n{},2\n", "2024-05-01,1\n".repeat(20_000)));
    let ran = node.run(&["write", "db.rows", file.path().to_str().unwrap()], "");
    assert!(!ran.stderr.contains("--resume"), "{ran:?}");
    ran.fails_with(r#"line 20002, column "time": the time is blank"#);
    assert!(node.sql("SHOW STREAMS").is_empty());
}

#[test]
fn the_last_row_decides_how_the_first_is_read_in_a_file_a_pipe_and_gzip() {
    let node = TestNode::start();
    let csv = format!("date,n\n{}13/05/2024,2\n", "01/05/2024,1\n".repeat(20_000));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(csv.as_bytes()).unwrap();
    for contents in [csv.into_bytes(), gzip.finish().unwrap()] {
        let file = saved(&contents);
        for path in ["-", file.path().to_str().unwrap()] {
            node.run(&["write", "db.rows", path], contents.clone()).rows();
            let rows = node.sql("(scan all from rows); delete(rows)");
            assert_eq!(
                (rows.len(), &rows[0]["event_time"]),
                (20_001, &json!("2024-05-01T00:00:00Z"))
            );
        }
    }
}

#[test]
fn a_dry_run_shows_how_a_file_is_read_and_stores_nothing() {
    let mut node = TestNode::start();
    let csv = "Logger 7\nDatum;Uhrzeit;temp\n21.05.2024;13:30;4,5\n";
    let check = |ran: Ran| {
        assert!(ran.succeeded && ran.stderr.contains("line 1 is above the header"), "{ran:?}");
        let words = ran.stdout.replace('|', " ");
        let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
        for shown in [
            r#""datum" and "uhrzeit", with the day first"#,
            "temp double field new",
            "2024-05-21T13:30:00Z 4.5",
        ] {
            assert!(words.contains(shown), "{ran:?}");
        }
    };
    check(node.run(&["write", "db.rows", "--dry-run"], csv));
    node.run(&["write", "db.rows", "--dry-run"], "time\n1/5/24\n").fails_with("--time-format");
    assert!(node.sql("SHOW STREAMS").is_empty());
    node.stop();
    check(node.run(&["write", "db.rows", "--dry-run"], csv));
}

#[test]
fn a_flag_that_cannot_apply_is_refused() {
    let node = TestNode::start();
    for (flags, message) in [
        (["--records", "data"], "--records is for JSON only"),
        (["--time-zone", "Berlin"], "is not a time zone"),
        (["--time-zone", "-05:00"], "the input has no time column"),
        (["--drop", "m"], r#"--drop: the input has no column "m""#),
    ] {
        node.run(&[&["write", "db.rows"][..], &flags].concat(), "n\n1\n").fails_with(message);
    }
}
