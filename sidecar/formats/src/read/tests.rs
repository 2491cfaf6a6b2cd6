use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::write::Cells;

const PLAIN: &str = "{\"site\":\"a, \\\"b\\\"\",\"temp\":20.5}\n{\"site\":\"c\",\"temp\":null}\n";

fn read(input: impl AsRef<[u8]>) -> Result<String, String> {
    let (input, typist) = (input.as_ref(), Typist::new(Target::default(), Roles::default()));
    let is_json = matches!(input.trim_ascii_start(), [b'{' | b'[', ..]);
    let format = if is_json { Format::Json } else { Format::Csv(None) };
    let batch = whole(input, format, typist, usize::MAX, &drop).map_err(|cause| cause.0)?;
    Ok(Cells::of(&batch.unwrap()).unwrap().json_lines())
}

#[test]
fn each_way_of_saving_gives_the_same_rows() {
    for saved in [
        "site,temp\r\"a, \"\"b\"\"\",20.5\rc,\r",
        "site,temp\r\n\"a, \"\"b\"\"\",\"20.5\"\r\n\r\nc,\r\n",
        "site, temp\n \"a, \"\"b\"\"\" , \"20.5\"\nc, \n",
        "sep=;\nsite;temp\n\"a, \"\"b\"\"\";20.5\nc;\n",
        "site,temp\n\"a, \"\"b\"\"\",20.5\nc,n/a\n",
        "site,temp\n\"a, \"\"b\"\"\",20.5\nc,#N/A\n",
        "site,temp\n\"a, \"\"b\"\"\",20.5\n\u{feff}Site,Temp\nc,\n",
        "[\n  {\n    \"site\": \"a, \\\"b\\\"\",\n    \"temp\": 20.5\n  },\n  {\"site\": \"c\"}\n]\n",
        "{\n \"site\": \"a, \\\"b\\\"\",\n \"temp\": 20.5\n}{\"temp\": \"NA\", \"site\": \"c\"}",
    ] {
        assert_eq!(read(saved).as_deref(), Ok(PLAIN), "{saved:?}");
    }
}

#[test]
fn a_fault_has_the_line_that_an_editor_shows() {
    for ending in ["\n", "\r\n", "\r"] {
        for (input, message) in [
            ("a,n\n\n\"x\ny\",1\n\nz,2\nz,?\n", "line 7, column \"n\""),
            ("n,a\n1,x\n2,\"y\n3,z\n", "line 3, column 2: the quote is never closed"),
            ("n,a\n1, \"x\n", "line 2, column 2: the quote is never closed"),
            ("a\tb\n1\t\"big\n2\t\"small\n", "line 2, column 2: the quote does not close"),
            ("name\nann\nbob\nsmith, jo\n", "line 4 has more cells than the lines above"),
            (",name\nr1,x\nr2,y\n", "line 1, column 1 has no name"),
            (
                "site;Temp, C;Wet, %\na;20,5;1,5\n",
                "line 2, column \"temp, c\": \"20,5\" has a comma",
            ),
            ("2024-03-01,a\n2024-03-02,b\n", "line 1 holds \"2024-03-01\", so it looks like data"),
            (",a,b\n0,x,y\n", "index=False"),
            ("{\"n\":1}\n\n{\"n\":2,\"n\":3}\n", "line 3: column \"n\" appears twice"),
            ("{\"n\":1}\n{\"n\":2,}\n", "line 2, column 8: bad JSON"),
            ("{\"n\":1}\n{\"n\":", "line 2: the input ends in the middle"),
            ("[{\"n\":1},\n2]", "an object for each row"),
            ("[{\"n\":1}]\n[{\"n\":1}]", "line 2, column 1: bad JSON: trailing"),
        ] {
            let error = read(input.replace('\n', ending)).unwrap_err();
            assert!(error.contains(message), "{input:?} with {ending:?}: {error}");
        }
    }
}

#[test]
fn digits_in_groups_are_refused_among_numbers_and_are_otherwise_text() {
    for input in ["n;a\n1 021,5;x\n", "n\n1\u{a0}200\n7\n", "n\n1'200.5\n7\n"] {
        assert!(read(input).unwrap_err().contains("write numbers like 1234.5"), "{input:?}");
    }
    assert_eq!(read("phone\n555 0100\n").unwrap(), "{\"phone\":\"555 0100\"}\n");
}

#[test]
fn json_under_a_comment_is_refused_as_json() {
    let error = parse(&b"// rows\n{\"n\":1}\n"[..], None, &drop, |_| Ok(())).unwrap_err();
    assert!(error.0.starts_with("line 1, column 1: bad JSON"), "{error}");
}

#[test]
fn quotes_that_are_text_stay() {
    let rows = read("a,b\n\"Hi\" he said,\" \"\"hi\"\"\"\n").unwrap();
    assert_eq!(rows.trim(), r#"{"a":"\"Hi\" he said","b":"\"hi\""}"#);
}

#[test]
fn a_code_in_a_later_chunk_is_not_made_a_number() {
    let error = read(format!("zip\n{}01234\n", "90210\n".repeat(9_000))).unwrap_err();
    assert!(error.starts_with(r#"line 9002, column "zip": "01234" has a leading zero"#), "{error}");
}

#[test]
fn what_arrives_before_the_header_does_not_decide_the_format() {
    for [first, rest] in
        [["\n", "a;b\n1;2\n"], ["Title\n", "a;b\n1;2\n"], ["\r\n", "{\"a\":1,\"b\":2}"]]
    {
        let mut widths = Vec::new();
        let input = first.as_bytes().chain(rest.as_bytes());
        parse(input, None, &drop, |record| {
            widths.push(record.cells.len());
            Ok(())
        })
        .unwrap();
        assert_eq!(widths, [2], "{first:?}");
    }
}

#[test]
fn a_quote_left_open_does_not_swallow_an_endless_input() {
    let endless = b"a,b\n1,\"".chain(std::io::repeat(b'x'));
    let error = parse(endless, None, &drop, |_| Ok(())).unwrap_err();
    assert!(error.0.starts_with("cannot read line 2: it is over the limit"), "{error}");
}

#[test]
fn a_column_that_comes_in_a_later_chunk_is_null_in_the_earlier_ones() {
    let rows = read("{\"a\":1}\n".repeat(9_000) + "{\"b\":true}").unwrap();
    assert!(
        rows.starts_with("{\"a\":1,\"b\":null}\n") && rows.ends_with("{\"a\":null,\"b\":true}\n")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn quoted_text_survives_any_delimiter(
        rows in prop::collection::vec(["x[a,;|\"\n\t é]{0,6}x", "y[a,;\"']{0,4}"], 1..6),
        delimiter in prop::sample::select(b",;\t|".to_vec()),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["p", "q"]).unwrap();
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let mut seen = Vec::new();
        parse(&writer.into_inner().unwrap()[..], Some(Format::Csv(Some(delimiter))), &drop, |record| {
            seen.push([0, 1].map(|column| record.cells[column].text().unwrap().to_owned()));
            Ok(())
        })
        .unwrap();
        prop_assert_eq!(seen, rows);
    }

    #[test]
    fn any_input_is_read_or_refused_with_a_place(input in "[a1,;\" \n\r{}:\\[\\]]{0,30}") {
        if let Err(error) = read(&input) {
            prop_assert!(error.contains("line "), "{error}");
        }
    }
}
