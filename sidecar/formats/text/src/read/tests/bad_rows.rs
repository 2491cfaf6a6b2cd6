//! Input whose bad rows are set aside.

use arrow::array::record_batch;
use proptest::prelude::*;
use runnel_model::{
    bad_rows::{BadRow, MarkedBatch},
    limits,
};

use super::*;

fn aside() -> Setup {
    with("bad-rows=set-aside")
}

fn split(batch: RecordBatch) -> (String, Vec<BadRow>) {
    let marked = MarkedBatch::read(batch).unwrap();
    (render(&marked.good_rows().unwrap()), marked.into_bad_rows().collect())
}

/// Checks the good rows, and the start of the error and of the JSON of each bad one.
#[track_caller]
fn sifts(setup: &Setup, input: impl AsRef<[u8]>, good: &str, bad: &[(&str, &str)]) {
    let (stored, set_aside) = split(setup.whole(input.as_ref()).unwrap().batch);
    let shown = set_aside.iter().map(|bad| (&bad.error, excerpt(&bad.row))).collect_vec();
    assert_eq!((&*stored, shown.len()), (good, bad.len()), "{shown:?}");
    for (found, (error, row)) in set_aside.iter().zip(bad) {
        assert!(found.error.starts_with(error) && found.row.starts_with(row), "{shown:?}");
    }
}

#[test]
fn a_bad_value_or_time_costs_only_its_row() {
    let input = "time,n\n2024-05-01 10:00,1\n2024-05-01 10:01,warm\n2024-05-41 10:02,3\n,4\n2024-05-01 10:04,5\n";
    let bad = [
        (r#"line 3, column "n""#, r#"{"time":"2024-05-01 10:01","n":"warm"}"#),
        (r#"line 4, column "time""#, r#"{"time":"2024-05-41 10:02","n":"3"}"#),
        (r#"line 5, column "time": the time is blank"#, r#"{"n":"4"}"#),
    ];
    for setup in [aside(), aside().by_default(), aside().with_columns(&["n int32"])] {
        sifts(&setup, input, "10:00 n=1 | 10:04 n=5", &bad);
    }
    let mut overridden = aside().by_default();
    overridden.options = with("bad-rows=refuse").options;
    overridden.refuses(input, &["line 3"]);
}

#[test]
fn the_rarer_unit_or_decimal_mark_is_the_bad_one() {
    let times = "time,n\n1714557600000,1\n1714557660,2\n1714557720000,3\n";
    sifts(&aside(), times, "10:00 n=1 | 10:02 n=3", &[("line 3", "{")]);
    sifts(&aside(), "a;n\nx;1.5\ny;2,5\nz;3.5\n", "a='x' n=1.5 | a='z' n=3.5", &[("line 3", "{")]);
}

#[test]
fn a_broken_csv_line_takes_no_other_with_it() {
    let input = b"a,n\nx,1\ny,2,9\nz,\"3\n\"p\nq\",4\n\xff,5\nw,6\nv,\"7\nu,8\n";
    let bad = [
        ("line 3 has 3 cells", r#"{"text":"y,2,9"}"#),
        ("line 4, column 2: the quote", r#"{"text":"z,\"3"}"#),
        ("line 7, column 1 is not UTF-8", "{\"text\":\"\u{fffd},5\",\"base64\":\"/yw1\"}"),
        ("line 9, column 2: the quote is never closed", r#"{"text":"v,\"7"}"#),
    ];
    sifts(&aside(), input, "a='x' n=1 | a='p\nq' n=4 | a='w' n=6 | a='u' n=8", &bad);
}

#[test]
fn a_broken_json_row_takes_no_other_with_it() {
    let lines = "{\"n\":1}\n{\"n\":\n{\"n\":3}\nrubbish\n{\"n\":\"5\n{\"n\":6,}\n{\"n\":7,\"N\":7}\n{\"n\":8}\n{\"n\":9";
    let bad = [
        ("line 2 ends in the middle", r#"{"text":"{\"n\":"}"#),
        ("line 4, column 1: bad JSON", r#"{"text":"rubbish"}"#),
        ("line 5 ends in the middle", "{"),
        ("line 6, column 8: bad JSON", r#"{"text":"{\"n\":6,}"}"#),
        (r#"line 7: column "n" appears twice"#, r#"{"n":7,"N":7}"#),
        ("line 9: the input ends", "{"),
    ];
    sifts(&aside(), lines, "n=1 | n=3 | n=8", &bad);

    let array = r#"[{"n":1}, null, {"n":}, {"n":true,"extra":1}, {"n":5}]"#;
    let bad =
        [("line 1", r#"{"n":true,"extra":1}"#), ("line 1", r#"{"text":"null"}"#), ("line 1", "{")];
    sifts(&aside().with_columns(&["n int64"]), array, "n=1 | n=5", &bad);
    sifts(&aside(), "{\"n\":", "", &[("line 1", "{")]);
}

#[test]
fn an_oversized_row_is_set_aside_with_its_start() {
    for bytes in [limits::ROW_BYTES + 1, 3 * limits::ROW_BYTES] {
        let large = "x".repeat(bytes);
        for input in [
            format!("a,n\np,1\n{large},2\nq,3\n"),
            format!("{{\"a\":\"p\",\"n\":1}}\n\n{{\"a\":\"{large}\"}}\n{{\"a\":\"q\",\"n\":3}}"),
            format!("[{{\"a\":\"p\",\"n\":1}},\n\n{{\"a\":\"{large}\"}},{{\"a\":\"q\",\"n\":3}}]"),
        ] {
            let (good, bad) = split(aside().whole(input.as_bytes()).unwrap().batch);
            assert_eq!((&*good, bad.len()), ("a='p' n=1 | a='q' n=3", 1));
            assert!(bad[0].error.contains("line 3") && bad[0].error.contains("4 MiB a row"));
            assert!(bad[0].row.starts_with(r#"{"truncated":"#));
        }
    }
}

#[test]
fn what_is_wrong_with_the_whole_input_is_still_refused() {
    aside().refuses("time,n\n01/05/2024,1\n02/06/2024,2\n", &["--time-format"]);
    aside().refuses("a,a\nx,1\n", &["appears twice"]);
    aside().refuses("[{\"n\":1},{\"n\":2}", &["ends in the middle"]);
    aside().refuses("{\n  \"data\": [\n    {\"n\":1},\n    {\"n\":", &["ends in the middle"]);
    let fold = "time,n\n2024-10-27 01:30,1\n2024-10-27 02:30,2\n2024-10-27 03:30,3\n";
    with("bad-rows=set-aside; time-zone=Europe/Berlin").refuses(fold, &["comes twice"]);
    let not_json = whole(|| &b"a,n\nx,1\n"[..], Some(Format::Json), &aside().rules(), usize::MAX);
    assert!(not_json.is_err());
}

#[test]
fn no_row_of_a_file_is_set_aside_because_the_first_ones_misled() {
    let input = format!("code\n{}007\n", "1\n".repeat(10_000));
    let (good, bad) = split(aside().whole(input.as_bytes()).unwrap().batch);
    assert!(good.ends_with("code='007'") && bad.is_empty());
}

#[test]
fn a_typed_row_is_named_by_its_number() {
    let batch = record_batch!(("n", Float64, [1.0, 1.5])).unwrap();
    let rules = aside().with_columns(&["n int64"]).rules();
    let chunk = Chunk::typed(&batch, 10, 0, &rules).unwrap();
    let mut converter = Converter::new(rules);
    converter.observe(&chunk).unwrap();
    let error = r#"row 12: column "n" is int64, but 1.5 does not fit exactly"#;
    let expected = ("n=1".into(), vec![BadRow::new(error, r#"{"n":1.5}"#)]);
    assert_eq!(split(converter.convert(&chunk, &drop).unwrap()), expected);
}

proptest! {
    /// Each line is a good row, or that row cut short.
    #[test]
    fn every_json_line_is_stored_or_set_aside(
        cuts in prop::collection::vec(prop::option::of(1..24_usize), 1..12),
    ) {
        let line = |(n, cut): (usize, &Option<usize>)| {
            let whole = format!(r#"{{"n":{n},"o":{{"l":[1,2]}},"s":"x"}}"#);
            whole[..cut.unwrap_or(whole.len())].to_owned()
        };
        let input = cuts.iter().enumerate().map(line).join("\n");
        let marked = MarkedBatch::read(aside().whole(input.as_bytes()).unwrap().batch).unwrap();
        prop_assert_eq!(marked.bad_count(), cuts.iter().flatten().count());
        prop_assert_eq!(marked.batch().num_rows(), cuts.len());
    }

    #[test]
    fn an_input_that_has_no_bad_row_is_read_as_without_the_option(
        rows in "([a1\",.{}:\\[\\] ]{0,6}\n){0,6}",
        start in prop::sample::select(vec!["a,b\n", "{\"a\":1}\n", "["]),
    ) {
        let input = format!("{start}{rows}");
        let lenient = aside().whole(input.as_bytes()).map(|whole| split(whole.batch));
        if let Ok(strict) = with("").read(&input) {
            prop_assert_eq!(lenient, Ok((strict, Vec::new())));
        }
    }
}
