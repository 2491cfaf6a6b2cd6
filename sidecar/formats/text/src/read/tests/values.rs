//! What the cells of other columns mean.

use runnel_model::text::GUESS_KEY;

use super::*;

#[test]
fn a_decimal_comma_is_read_where_it_cannot_mark_thousands() {
    gives("a;b\n4,5;1,234\n1.021,5;7\n", "a=4.5 b=1.234 | a=1021.5 b=7");
    gives("a,b\n\"1,234\",4.5\n\"1,234,567\",1\n", "a=1234 b=4.5 | a=1234567 b=1");
    gives("a;b\n1\u{a0}200;1.234\n7;2\n", "a=1200 b=1.234 | a=7 b=2");
    gives("phone\n555 010\n", "phone='555 010'");
    refuses("a,b\n1.234,\"1,2\"\n", &["column \"a\"", "--decimal"]);
    gives("a;b\n1.234;4,5\n", "a=1234 b=4.5");
    refuses("a;b;c\n1.234;4,5;4.5\n", &["column \"a\"", "--decimal"]);
    let late = with("").read(format!("a;b\n{}1.234;4,5\n", "1.234;4\n".repeat(9_000)));
    assert!(late.unwrap().starts_with("a=1234 b=4 | "));
    refuses("a;b\n1,234;x\n", &["line 2, column \"a\"", "--decimal"]);
    refuses("a;b\n4.5;x\n4,5;y\n", &["line 3", "line 2"]);
    with("decimal=,").gives("a;b\n1,234;1.234\n", "a=1.234 b=1234");
    with("decimal=.").refuses("a;b\n4,5;x\n", &["--decimal"]);
    with("").with_columns(&["a float", "b int64"]).gives("{\"a\":\"4,5\",\"b\":12}", "a=4.5 b=12");
}

#[test]
fn late_rows_of_a_file_count_as_its_first_do() {
    let late = |first: &str, last: &str| {
        let rows =
            with("").read(format!("a;b\n{}{last};x\n", format!("{first};x\n").repeat(9_000)));
        rows.map(|rows| rows.split(" | ").dedup().join(" | ").replace(" b='x'", ""))
    };
    assert_eq!(late("90210", "01234").unwrap(), "a='90210' | a='01234'");
    assert_eq!(late("1.234", "4,5").unwrap(), "a=1234 | a=4.5");
    assert_eq!(late("1", "9007199254740993").unwrap(), "a=1 | a=9007199254740993");
    assert!(late("1", "many").unwrap_err().starts_with("line 9002, column \"a\""));
}

#[test]
fn nan_is_nan_in_any_spelling() {
    for nan in ["NaN", "nan", "-nan", "\"NAN\"", "-1.#IND", "nan(ind)"] {
        gives(&format!("a,b\n1,{nan}\n2,4.5\n"), "a=1 b=NaN | a=2 b=4.5");
    }
    gives(
        "{\"a\":NaN,\"b\":-Infinity,\"c\":\"NaN NaN\",\"d\":[NaN]}",
        "a=NaN b=-inf c='NaN NaN' d='[\"NaN\"]'",
    );
}

#[test]
fn quotes_among_unquoted_cells_mark_text() {
    gives("a,b,c\n1,\"2.10\",\" x \"\n2,2.2,\"\"\n", "a=1 b='2.10' c=' x ' | a=2 b='2.2' c=''");
    gives(
        "\"a\",\"b\",\"c\"\n\"1\",\"2.10\",\" x \"\n\"2\",\" 3\",\"\"\n",
        "a=1 b=2.1 c=' x ' | a=2 b=3",
    );
    gives("a,b\n1,\"auto\"\n2,null\n3,\"null\"\n", "a=1 b='auto' | a=2 | a=3 b='null'");
    gives("a,b\n1,DE\n2,NA\n", "a=1 b='DE' | a=2 b='NA'");
    gives("a,b\n\"Hi\" he said,\"\"\"hi\"\"\"\n", "a='\"Hi\" he said' b='\"hi\"'");
}

#[test]
fn codes_stay_text() {
    gives(
        "a,b,c\n4107E21,007,1e3\n4107121,1,2.5E+01\n",
        "a='4107E21' b='007' c=1000 | a='4107121' b='1' c=25",
    );
}

#[test]
fn a_word_among_numbers_is_refused_unless_it_is_said_to_be_null() {
    for input in [
        "a,b\n1,x\noff,off\n2,y\n",
        "{\"a\":1,\"b\":\"x\"}{\"a\":\"off\",\"b\":\"off\"}{\"a\":2,\"b\":\"y\"}",
    ] {
        refuses(input, &["column \"a\"", "--null \"off\""]);
        with("null=off").gives(input, "a=1 b='x' |  | a=2 b='y'");
    }
    with("null=-9999").gives("a\n-9999\n1\n", " | a=1");
}

#[test]
fn reserved_names_are_changed_with_a_message() {
    let whole = with("").whole(b"time,offset,offset_\n2024-05-01,0.5,1\n").unwrap();
    assert_eq!(render(&whole.batch), "00:00 offset__=0.5 offset_=1");
    assert!(
        whole.remarks[0]
            .contains("\"offset\" is reserved, so that column is stored as \"offset__\"")
    );
}

#[test]
fn runnels_own_output_is_read_exactly() {
    let csv = "offset,event_time,a,b,c,d\n0,2024-05-01T10:00:00Z,\"1,5\",\"NA\",'=1+1,0.1234567890123456789\n";
    let read = "10:00 a='1,5' b='NA' c='=1+1' d=0.1234567890123456789";
    gives(csv, read);
    gives(
        r#"{"_stream":"a.b","_partition":0,"_offset":7,"event_time":"2024-05-01T10:00:00Z","a":"1,5","b":"NA","c":"=1+1","d":0.1234567890123456789}"#,
        read,
    );
}

#[test]
fn other_times_are_read_in_the_same_zone() {
    with("time-zone=+02:00")
        .gives("time,due\n2024-05-01 12:00,2024-05-02 12:00\n", "10:00 due=2024-05-02T10:00:00Z");
}

#[test]
fn columns_are_dropped_and_tagged_by_name_or_path() {
    let input = r#"{"msg":{"raw":{"a":1},"id":7},"rawness":2}"#;
    with("drop=msg.raw; tags=msg.id").gives(input, "msg_id='7' rawness=2");
    with("drop=a").gives("a,b,a\n1,2,3\n", "b=2");
    with("drop=raw").refuses(input, &["--drop: the input has no column \"raw\""]);
    with("tags=a").with_columns(&["a double"]).refuses("a\n1\n", &["category field"]);
}

#[test]
fn a_stream_that_allows_no_new_columns_is_obeyed_before_the_write() {
    let mut setup = with("").with_columns(&["temp double"]);
    setup.target.refuses_new_columns = true;
    setup.refuses("tmp\n1\n", &["allowNewColumns is false; did you mean \"temp\""]);
}

#[test]
fn a_forwarder_sends_unknown_columns_as_text_that_the_node_can_read() {
    let mut setup = with("null=off");
    setup.target.may_be_outdated = true;
    let batch = setup.whole(b"a;b;c\n4,50;7;NA\noff;8.10;\n").unwrap().batch;
    assert_eq!(render(&batch), "a='4.50' b='7' c='NA' | b='8.10'");
    let guesses = batch
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.metadata().get(GUESS_KEY).unwrap().as_str());
    assert_eq!(guesses.collect_vec(), ["double", "double", ""]);
}
