use serde_json::{Value, json};

use crate::support::*;

/// Writes `input` to a new stream, and gives its rows.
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
    node.run(&["write", "db.rows"], "a,b,c,d,e,f,g\n0,007,9007199254740993,TRUE,2024-03-01,1x,\n")
        .rows();
    node.run(&["write", "db.rows"], r#"{"h": "12", "i": {"nested": 1}}"#).rows();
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
            &b"time;temp\n2024-03-01;20\n2024-03-02;20,5\n"[..],
            r#"line 3, column "temp": "20,5" has a comma"#,
        ),
        (
            b"time,temp\n01/03/2024,20\n",
            r#"line 2, column "time": "01/03/2024" is not a time: it could have the day"#,
        ),
        (b"site,temp\nK\xf6ln,20\n", "line 2, column 1 is not UTF-8"),
        (b"\xff\xfes\0i\0", "perhaps UTF-16"),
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
fn a_fault_late_in_a_file_says_how_much_was_written() {
    let node = TestNode::with_stream(1);
    let ran =
        node.run(&["write", "db.rows"], format!("device,n\n{}a,many\n", "a,1\n".repeat(20_000)));
    let stored = node.sql("SHOW STREAMS")[0]["Rows"].clone();
    assert!(ran.stderr.contains(&format!("the first {stored} rows were written")), "{ran:?}");
    ran.fails_with(r#"line 20002, column "n": "many" does not fit the type int64"#);
}
