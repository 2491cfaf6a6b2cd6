//! Where a CSV file's header and rows are.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const ROWS: &str = "2024-05-01 10:00,a,4.5\n2024-05-01 10:10,b,5\n";
const READ: &str = "10:00 site='a' temp=4.5 | 10:10 site='b' temp=5";

#[test]
fn each_way_of_saving_gives_the_same_rows() {
    for saved in [
        "site,temp\r\"a, \"\"b\"\"\",20.5\rc,\r",
        "site,temp\r\n\"a, \"\"b\"\"\",\"20.5\"\r\n\r\nc,\r\n",
        "\"site\",\"temp\"\n\"a, \"\"b\"\"\",\"20.5\"\n\"c\",\"\"",
        "site, temp\n \"a, \"\"b\"\"\" , \"20.5\"\nc, \n",
        "sep=;\nsite;temp\n\"a, \"\"b\"\"\";20.5\nc;\n",
        "Title\nsite\ttemp\t\n\"a, \"\"b\"\"\"\t20,5\t\nc\t\t\n",
        "site,temp\n\"a, \"\"b\"\"\",20.5\nc,n/a\n",
        "site,temp\n\"a, \"\"b\"\"\",20.5\nc,#N/A\n",
        "site,temp\n\"a, \"\"b\"\"\",20.5\n\u{feff}Site,Temp\nc,\n",
        "# site,temp\n\"a, \"\"b\"\"\",20.5\n# end\nc,\n",
        "```csv\nsite,temp\n\"a, \"\"b\"\"\",20.5\nc,\n```\n",
        "| site | temp |\n|---|---|\n| a, \"b\" | 20.5 |\n| c | |\n",
    ] {
        gives(saved, "site='a, \"b\"' temp=20.5 | site='c'");
    }
}

#[test]
fn utf16_with_a_byte_order_mark_is_read() {
    let text = format!("\u{feff}time,site,temp\n{ROWS}");
    let bytes = text.encode_utf16().flat_map(u16::to_le_bytes).collect_vec();
    assert_eq!(with("").read(bytes).unwrap(), READ);
}

#[test]
fn what_is_above_the_header_is_left_out() {
    for preamble in [
        "Report\n\n",
        "Site,Orchard\nDate,2024-05-01\nSerial,4021\n",
        "Site,Orchard,\nElevation,310,\n,,\n",
        "lat,lon,elevation\n52.5,13.4,38\n\n",
        "A 5\" gauge, \"open\n",
        "# time,old,names\n// more\n",
        &"key,value\n".repeat(300),
    ] {
        gives(&format!("{preamble}time,site,temp\n{ROWS}"), READ);
    }
    let remarks =
        with("").whole(format!("One\nTwo\ntime,site,temp\n{ROWS}").as_bytes()).unwrap().remarks;
    assert_eq!(remarks[0], "lines 1 to 2 are above the header, and are left out");
}

#[test]
fn units_comments_and_footers_are_left_out_with_a_message() {
    for (under, after, remark) in [
        ("UTC,,degC\n", "", "line 2 is a row of units"),
        (",,[K]\n", "", "line 2 is a row of units"),
        ("yyyy-mm-dd hh:mm,,1\n", "", "line 2 is a row of units"),
        ("#2024-05-01 09:50,a,4\n", "", "line 2 is a comment"),
        ("", "Total,,9.5\n", "line 4 is a summary"),
        ("", "\n(2 rows)\n", "line 5 is a remark"),
        ("", "2 rows selected.\n", "line 4 is a remark"),
        ("", "End of report,,\n", "line 4 is a remark"),
        ("", "Note: dry, calm, warm, and bright\n", "line 4 is a remark"),
    ] {
        let whole =
            with("").whole(format!("time,site,temp\n{under}{ROWS}{after}").as_bytes()).unwrap();
        assert_eq!(render(&whole.batch), READ);
        assert!(whole.remarks.iter().any(|made| made.starts_with(remark)), "{:?}", whole.remarks);
    }
}

#[test]
fn a_line_that_could_be_data_is_never_left_out() {
    for (last, cause) in [
        ("2024-05-01 10:20,c\n", "line 4 has 2 cells"),
        ("2024-05-0\n", "line 4 has 1 cells"),
        ("2024-05-01 10:20,c,4,5\n", "line 4 has 4 cells"),
        ("2024-05-01 10:20;door;4\n", "line 4 has 1 cells"),
        ("noon,c,4\n", "line 4, column \"time\""),
        (",c,\n", "line 4, column \"time\": the time is blank"),
        ("#N/A,c,4\n", "line 4, column \"time\": the time is blank"),
        ("#VALUE!,c,4\n", "line 4, column \"time\""),
    ] {
        refuses(&format!("time,site,temp\n{ROWS}{last}"), &[cause]);
    }
    refuses(&format!("{ROWS}time,site,temp\n{ROWS}"), &["line 1 looks like data", "--header-line"]);
    refuses(
        &format!("Date,Operator\n2024-04-30,night\ntime,site,temp\n{ROWS}"),
        &["--header-line"],
    );
    refuses("time,state\n,on\n2024-05-01,off\n", &["line 2", "blank"]);
    refuses("site,temp\na,4\nb\n", &["line 3 has 1 cells"]);
    gives("id,temp\n#1,4\n#2,5\n", "id='#1' temp=4 | id='#2' temp=5");
    gives("site,temp\na,4\nTotal,4\n", "site='a' temp=4 | site='Total' temp=4");
    refuses("name,time,n\nMax,2024-05-01,1\nMax,,2\n", &["line 3", "blank"]);
    refuses("time,state,n\nunsynced,on,unavailable\n2024-05-01,on,1\n", &["line 2"]);
    gives(
        "color,v\nred,1\n#0f0,x\nblue,y\n",
        "color='red' v='1' | color='#0f0' v='x' | color='blue' v='y'",
    );
    gives("#id,name\nx,y\n", "id='x' name='y'");
}

#[test]
fn columns_without_names_get_their_number() {
    gives(",time,temp\n0,2024-05-01 10:00,4.5\n", "10:00 column_1=0 temp=4.5");
    gives("time,,temp,,\n2024-05-01 10:00,a,4.5,b,\n", "10:00 column_2='a' temp=4.5 column_4='b'");
    let late = with("").read(format!("time,n,\n{}2024-05-01,2,x\n", "2024-05-01,1,\n".repeat(100)));
    assert!(late.unwrap().ends_with("00:00 n=2 column_3='x'"));
    gives(",name\nr1,x\nr2,y\n", "column_1='r1' name='x' | column_1='r2' name='y'");
}

#[test]
fn a_header_one_cell_short_is_read_only_if_the_rows_show_where() {
    gives("time,temp\n\"1\",2024-05-01 10:00,4.5\n", "10:00 column_1='1' temp=4.5");
    gives("temp,rh\n2024-05-01 10:00,4.5,80\n", "10:00 temp=4.5 rh=80");
    gives("temp\n2024-05-01 10:00,4.5\n", "10:00 temp=4.5");
    gives("time,temp\n2024-05-01 10:00,4.5,ok\n", "10:00 temp=4.5 column_3='ok'");
    refuses("time,temp\n2024-05-01 10:00,4,5\n", &["line 2 has 3 cells, but the header has 2"]);
    refuses("time,note\n2024-05-01 10:00,open, slowly\n", &["line 2 has 3 cells"]);
    refuses("site,temp\na,20,5\n", &["line 2 has 3 cells, but the header has 2"]);
}

#[test]
fn repeated_names_are_told_apart_by_the_line_above() {
    gives(
        "#YY MM DD hh DPD APD\n#yr mo dy hr sec sec\n2024 05 01 10 7 5\n",
        "10:00 dpd sec=7 apd sec=5",
    );
    gives(",Hi,Low,\ntime,Temp,Temp,rh\n2024-05-01,5,4,80\n", "00:00 hi temp=5 low temp=4 rh=80");
    gives(",a,,b,\ntime,W,V,W,V\n2024-05-01,1,2,3,4\n", "00:00 a w=1 a v=2 b w=3 b v=4");
}

#[test]
fn a_total_under_numbers_is_left_out_with_no_time_too() {
    gives("month,kwh\n1,4\n2,5\nTotals,9\n", "month=1 kwh=4 | month=2 kwh=5");
}

#[test]
fn a_later_header_starts_a_new_table() {
    gives(&"time,temp\n,Deg C\n2024-05-01,4\n".repeat(2), "00:00 temp=4 | 00:00 temp=4");
    refuses(
        "Time (UTC+2),n\n2024-05-01 12:00,1\nTime (UTC+1),n\n2024-05-01 12:00,2\n",
        &["--time-column"],
    );
    gives(
        "time,a\n2024-05-01 10:00,1\n\nb,time,a\n2,2024-05-01 10:10,3\n",
        "10:00 a=1 | 10:10 a=3 b=2",
    );
}

#[test]
fn names_may_be_numbers_beside_a_time() {
    gives("time,400,410\n2024-05-01 10:00,1,2\n", "10:00 400=1 410=2");
    refuses(
        "2024-03-01,a\n2024-03-02,b\n",
        &["line 1 holds \"2024-03-01\", so it looks like data"],
    );
    with("header-line=1").gives("1,2\n3,4\n", "1=3 2=4");
}

#[test]
fn spaces_separate_cells_only_where_most_are_values() {
    gives("date       time  temp\n2024-05-01 10:00  4.5\n", "10:00 temp=4.5");
    gives("room name\nRoom 1\nRoom 2\n", "room name='Room 1' | room name='Room 2'");
    gives("time\n2024-05-01 10:00\n", "10:00");
}

#[test]
fn the_header_line_can_be_given() {
    with("header-line=3").gives("a,b\nc,d\nsite,state\nx,on\n", "site='x' state='on'");
    with("header-line=9").refuses("a,b\nc,d\n", &["line 9 has no names"]);
    with("header-line=1").refuses("{\"a\":1}", &["--header-line is for CSV only"]);
}

#[test]
fn an_error_has_the_line_that_an_editor_shows() {
    for ending in ["\n", "\r\n", "\r"] {
        for (input, message) in [
            ("a,n\n\n\"x\ny\",1\n\nz,2\nz,?\n", "line 7, column \"n\""),
            ("n,a\n1,x\n2,\"y\n3,z\n", "line 3, column 2: the quote is never closed"),
            ("n,a\n1, \"x\n", "line 2, column 2: the quote is never closed"),
            ("a\tb\n1\t\"big\n2\t\"small\n", "line 2, column 2: the quote does not close"),
            (
                "a,b\n1,\"x \\\"y\\\", z\"\n",
                "line 2, column 2: a quote is escaped with a backslash",
            ),
            ("name\nann\nbob\nsmith, jo\n", "line 4 has 2 cells, but the header has 1"),
            ("a,A\nx,y\n", "line 2: column \"a\" appears twice"),
        ] {
            refuses(&input.replace('\n', ending), &[message]);
        }
    }
}

#[test]
fn a_header_alone_is_an_input_with_no_rows() {
    for input in ["", "\n", "a,b\n", "time,temp", "# nothing today\n", "Title\ntime,temp\n"] {
        gives(input, "");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn quoted_text_survives_any_delimiter(
        rows in prop::collection::vec(["x[a,;|\"\n\t é]{0,6}x", "y[a,;\"']{0,4}"], 1..6),
        delimiter in prop::sample::select(b",;\t|".to_vec()),
    ) {
        let mut writer = ::csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["p", "q"]).unwrap();
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let saved = writer.into_inner().unwrap();
        let read = whole(|| &saved[..], Some(Format::Csv(Some(delimiter))), &with("").rules(), usize::MAX);
        let expected = rows.iter().map(|[p, q]| format!("p='{p}' q='{q}'")).join(" | ");
        prop_assert_eq!(render(&read.unwrap().unwrap().batch), expected);
    }

    #[test]
    fn any_input_is_read_or_refused_with_a_location(input in "[a1,;\" #'\n\r{}:\\[\\]]{0,30}") {
        if let Err(error) = with("").read(&input) {
            prop_assert!(error.contains("line ") || error.contains("column "), "{error}");
        }
    }
}
