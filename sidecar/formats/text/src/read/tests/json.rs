//! Where a JSON document's records are, and what becomes of nested values.

use super::*;

const RECORDS: &str = r#"[{"ts":1714557600,"n":1},{"ts":1714558200,"n":2}]"#;

#[test]
fn objects_come_in_lines_in_an_array_or_one_after_another() {
    for saved in [
        "{\"site\":\"a\",\"temp\":20.5}\r\n\n{\"site\":\"c\",\"temp\":null}\n",
        "[\n  {\n    \"site\": \"a\",\n    \"temp\": 20.5\n  },\n  {\"site\": \"\\u0063\"}\n]\n",
        "\u{feff}{\n \"site\": \"a\",\n \"temp\": 20.5\n}{\"temp\": \"NA\", \"Site\": \"c\"}",
    ] {
        gives(saved, "site='a' temp=20.5 | site='c'");
    }
}

#[test]
fn an_error_gives_its_line_and_column() {
    for (input, message) in [
        ("{\"n\":1}\n\n{\"n\":2,\"n\":3}\n", "line 3: column \"n\" appears twice"),
        ("{\"n\":1}\n{\"n\":2,}\n", "line 2, column 8: bad JSON"),
        ("{\"n\":1}\n{\"n\":", "line 2: the input ends in the middle"),
        ("[{\"n\":1},\n2]", "line 2, column 1: bad JSON: expected an object for each row"),
        ("[{\"n\":1},]", "trailing comma"),
        ("[{\"n\":1}]\n[{\"n\":1}]", "line 2, column 1: bad JSON: trailing"),
        ("// rows\n{\"n\":1}\n", "line 1, column 1: bad JSON: JSON cannot hold a comment"),
        ("{\n/* rows */\"n\":1}\n", "line 2, column 1: bad JSON: JSON cannot hold a comment"),
        ("{\"data\":[\n{\"ts\":1714557600},\n{\"ts\":\"x\"}]}", "line 3, column \"ts\""),
    ] {
        refuses(input, &[message]);
    }
}

#[test]
fn nested_objects_become_columns_and_lists_stay_text() {
    gives(
        r#"{"msg":{"ts":1714557600,"at":{"x":1},"none":{},"bins":[1, 2]}}"#,
        "10:00 msg_at_x=1 msg_bins='[1, 2]'",
    );
    gives(r#"{"ts":1714557600,"gateway":{"time":"2024-01-01"}}"#, "10:00 gateway_time=2024-01-01");
    refuses(r#"{"temp":1,"firmware":{"date":"2021-03-04"}}"#, &["\"firmware.date\" holds times"]);
    with("").with_columns(&["msg string"]).gives(r#"{"msg":{"a":1}}"#, r#"msg='{"a":1}'"#);
}

#[test]
fn an_object_stays_text_if_its_names_collide_or_are_too_many() {
    gives(r#"{"a_b":1,"a":{"b":2},"c":{"d":3}}"#, r#"a_b=1 a='{"b":2}' c_d=3"#);
    gives(r#"{"a":{"B":1,"b":2}}"#, r#"a='{"B":1,"b":2}'"#);
    let keys = |count: usize| (0..count).map(|key| format!("\"k{key}\":1")).join(",");
    gives(
        &format!("{{\"a\":{{\"n\":1,\"b\":{{{}}}}}}}", keys(101)),
        &format!("a_n=1 a_b='{{{}}}'", keys(101)),
    );
    assert!(with("").read(format!("{{\"a\":{{{}}}}}", keys(100))).unwrap().ends_with("a_k99=1"));

    let one_each = (0..101).map(|key| format!("{{\"a\":{{\"k{key}\":1}}}}\n")).join("");
    assert!(with("").read(one_each).unwrap().starts_with(r#"a='{"k0":1}' | "#));
    let deep = format!("{}1{}", "{\"a\":".repeat(10_000), "}".repeat(10_000));
    assert!(with("").read(deep).unwrap().starts_with("a_a_a_a_a_a_a_a_a_a_a='{"));
}

#[test]
fn a_wrapper_gives_its_records_with_its_other_values() {
    gives(
        &format!(r#"{{"n":9,"data":{RECORDS},"meta":{{"page":1,"next":null}}}}"#),
        "10:00 n=1 outer_n=9 meta_page=1 | 10:10 n=2 outer_n=9 meta_page=1",
    );
    gives(
        &format!(r#"{{"r":{{"items":{RECORDS},"at":0}}}}"#),
        "10:00 n=1 r_at=0 | 10:10 n=2 r_at=0",
    );
    gives(
        &format!(r#"{{"devices":[{{"id":"a","log":{RECORDS}}}]}}"#),
        "10:00 n=1 id='a' | 10:10 n=2 id='a'",
    );
    gives(
        r#"{"channel":{"created_at":"2020-01-01"},"feeds":[{"created_at":"2024-05-01T10:00:00Z"}]}"#,
        "10:00 channel_created_at=2020-01-01",
    );
}

#[test]
fn an_object_with_a_time_or_with_no_timed_records_is_a_record() {
    gives(
        &format!(r#"{{"received_at":"2024-05-01","rx":{RECORDS}}}"#),
        &format!("00:00 rx='{RECORDS}'"),
    );
    gives(
        r#"{"plan":[{"at":"07:00"}],"laps":[{"time":31}]}"#,
        r#"plan='[{"at":"07:00"}]' laps='[{"time":31}]'"#,
    );
    refuses(r#"{"data":[{"n":1},{"ts":1714557600}]}"#, &["the time is blank"]);
    gives(r#"{"id":1,"parts":[{"n":1}]}"#, r#"id=1 parts='[{"n":1}]'"#);
    with("")
        .with_columns(&["rx string"])
        .gives(&format!(r#"{{"rx":{RECORDS}}}"#), &format!("rx='{RECORDS}'"));
}

#[test]
fn ambiguous_records_are_refused_unless_their_path_is_given() {
    let two = format!(r#"{{"a":{RECORDS},"b":{{"c":{RECORDS}}}}}"#);
    refuses(&two, &["\"a\" or \"b.c\"", "--records"]);
    with("records=b.c; drop=a").gives(&two, "10:00 n=1 | 10:10 n=2");
    with("records=d").refuses(&two, &["has no array \"d\""]);
    with("records=rows")
        .gives(r#"{"time":"2024-05-01","rows":[{"n":1},{"n":2}]}"#, "00:00 n=1 | 00:00 n=2");
    refuses(r#"{"data":[],"page":1}"#, &["--records data"]);
    with("records=data").gives(r#"{"data":[],"page":1}"#, "");
}

#[test]
fn a_table_may_be_written_by_column() {
    for table in [
        r#"{"time":["2024-05-01T10:00","2024-05-01T10:10"],"n":[1,2]}"#,
        r#"{"n":{"1714557600000":1,"1714558200000":2}}"#,
        r#"{"ts":{"0":1714557600,"1":1714558200},"n":{"0":1,"1":2}}"#,
        r#"{"columns":["n"],"index":[1714557600000,1714558200000],"data":[[1],[2]]}"#,
        r#"{"series":[{"columns":["time","n"],"values":[[1714557600,1],[1714558200,2]]}]}"#,
        r#"[[{"ts":1714557600,"n":1}],[{"ts":1714558200,"n":2}]]"#,
    ] {
        gives(table, "10:00 n=1 | 10:10 n=2");
    }
    let hourly = r#"{"lat":52,"hourly":{"time":["2024-05-01T10:00"],"n":[1],"unit":"K"}}"#;
    gives(hourly, "10:00 n=1 unit='K' lat=52");
    with("records=hourly").gives(hourly, "10:00 n=1 unit='K' lat=52");
    gives(r#"{"bytes":[1714557600],"bins":[1]}"#, "bytes='[1714557600]' bins='[1]'");
}

#[test]
fn other_times_that_are_keys_or_in_lists_are_not_taken_for_one_row() {
    refuses(r#"{"id":1,"temp":{"1714557600":4.5}}"#, &["the keys of \"temp\" are times"]);
    refuses(r#"{"values":[["2024-05-01",4.5]]}"#, &["the times are in the list \"values\""]);
    refuses(r#"{"result":[{"values":[[1714557600,4.5]]}]}"#, &["the list \"result.values\""]);
    refuses(r#"{"time":["2024-05-01","2024-05-02"],"n":[1]}"#, &["the list \"time\""]);
}

#[test]
fn a_wrapper_may_be_larger_than_a_row() {
    let record = format!("{{\"ts\":1714557600,\"text\":\"{}\"}}", "x".repeat(100_000));
    let wrap = |last: &str| {
        format!(
            "{{\"small\":[1],\"data\":[\n{}{last}],\"page\":NaN}}",
            format!("{record},\n").repeat(100)
        )
    };
    let rows = with("drop=text").read(wrap(&record)).unwrap();
    assert_eq!(rows, ["10:00 small='[1]' page=NaN"; 101].join(" | "));
    refuses(&wrap("{\"ts\":\"x\"}"), &["line 102, column \"ts\""]);
    refuses(
        &format!("{{\"text\":\"{}\"}}", "x".repeat(9 << 20)),
        &["line 1", "over the limit of 4 MiB"],
    );
}

#[test]
fn a_wrappers_value_that_is_dropped_is_not_copied_into_each_row() {
    let records = ["{\"ts\":1714557600}"; 1_000].join(",");
    let body = format!("{{\"legend\":\"{}\",\"data\":[{records}]}}", "x".repeat(60_000));
    let read = |flags| whole(|| body.as_bytes(), None, &with(flags).rules(), 1 << 20).unwrap();
    assert!(read("").is_none());
    assert_eq!(read("drop=legend").unwrap().batch.num_rows(), 1_000);
}

#[test]
fn a_column_that_comes_in_a_later_chunk_is_null_in_the_earlier_ones() {
    let rows = with("").read("{\"a\":1}\n".repeat(9_000) + "{\"b\":true}").unwrap();
    assert!(rows.starts_with("a=1 | ") && rows.ends_with("a=1 | b=true"));
}
