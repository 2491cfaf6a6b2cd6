//! Which column is the time, and what its values mean.

use super::*;

/// A file whose only values are these times.
fn times(values: &[&str]) -> String {
    format!("time;n\n{}", values.iter().map(|value| format!("{value};\n")).join(""))
}

#[test]
fn the_time_is_found_by_its_name_and_its_values() {
    for name in [
        "ts",
        "Date",
        "datetime",
        "_time",
        "@timestamp",
        "Date/time UTC",
        "measured_at",
        "t",
        "",
        "Unnamed: 0",
    ] {
        gives(&format!("{name},temp\n2024-05-01 10:00,4.5\n"), "10:00 temp=4.5");
    }
    gives("dt,temp\n1714557600,4.5\n", "10:00 temp=4.5");
    gives("t,ts,date_code\n4.5,12,x\n", "t=4.5 ts=12 date_code='x'");
    gives("uptime,index\n1714557600,20240501\n", "uptime=1714557600 index=20240501");
}

#[test]
fn a_usual_name_wins_and_a_plain_one_beats_others() {
    gives("ts,time\n2024-01-01,2024-05-01 10:00\n", "10:00 ts=2024-01-01");
    gives("installed,ts\n2024-01-01,2024-05-01 10:00\n", "10:00 installed=2024-01-01");
    gives("event_time,time\n2024-05-01 10:00,x\n", "10:00 time_='x'");
}

#[test]
fn a_real_time_beats_a_small_integer() {
    gives("time,datetime\n7,2024-05-01 10:00\n", "10:00 time_=7");
    gives("time,ts\n123456789,1714557600\n", "10:00 time_=123456789");
    gives("time,temp\n7000,4.5\n", "1970-01-01T00:00:07Z temp=4.5");
    refuses("time,seen\n7,2024-05-01 10:00\n", &["\"seen\" holds times"]);
}

#[test]
fn an_ambiguous_time_column_is_refused_with_its_name() {
    refuses("valid,temp\n2024-05-01 10:00,4.5\n", &["\"valid\" holds times", "--time-column"]);
    refuses("expiry_time,temp\n1714557600,4.5\n", &["\"expiry_time\" holds times"]);
    refuses("when,temp\n2024-05-01T10:00/2024-05-01T11:00,4.5\n", &["\"when\" holds times"]);
    refuses("jour,temp\n20240501,4.5\n20240502,5\n", &["\"jour\" holds times"]);
    refuses("year,doy,temp\n2024,122,4.5\n", &["--time-format \"%Y %j %H%M\""]);
    refuses(r#"[{"bt":1.276020076e9,"v":1},{"t":-5,"v":2}]"#, &["\"bt\" holds times"]);
    refuses("start,n\n1714557600,1\n", &["\"start\" holds times"]);
    gives("bytes,clock\n1714557600,2400000000\n", "bytes=1714557600 clock=2400000000");
    with("time-column=date time gmt-05:00")
        .gives("\"Date Time, GMT-05:00\",n\n2024-05-01 05:00,1\n", "10:00 n=1");
    gives("update_version\n1124103171\n", "update_version=1124103171");
    refuses(
        "ts,datetime\n1714557600,2024-05-01 10:00\n",
        &["\"ts\" or \"datetime\"", "--time-column"],
    );
    refuses(
        "created_at,updated_at\n2024-05-01,2024-05-02\n",
        &["\"created_at\" or \"updated_at\""],
    );
    refuses("date,temp\n1. Mai 2024,4.5\n", &["line 2, column \"date\"", "--time-format"]);
    refuses("date,temp\n45413,4.5\n", &["\"45413\" is not a date", "--time-format"]);
    refuses("time,temp\n10:00:00,4.5\n", &["it has no date"]);
    gives("firmware,temp\n1.2.24,4.5\n", "firmware='1.2.24' temp=4.5");
    with("time-column=none").gives("time,temp\n2024-05-01,4.5\n", "time_=2024-05-01 temp=4.5");
    with("time-column=valid").gives("Site,x\nvalid,temp\n2024-05-01 10:00,4.5\n", "10:00 temp=4.5");
    with("time-column=vlaid").refuses("valid,temp\n2024-05-01,4.5\n", &["did you mean \"valid\""]);
}

#[test]
fn a_column_that_the_stream_holds_stays_data() {
    with("")
        .with_columns(&["date date"])
        .gives("date,temp\n2024-05-01,4.5\n", "date=2024-05-01 temp=4.5");
    with("").with_columns(&["ts double"]).gives("ts\n1714557600\n", "ts=1714557600");
    with("time-column=date").with_columns(&["date date"]).gives("date\n2024-05-01\n", "00:00");
}

#[test]
fn a_date_and_a_time_of_day_are_joined() {
    for input in [
        "Date,Time,temp\n2024-05-01,10:00:00,4.5\n",
        "Datum;Uhrzeit;temp\n2024-05-01;10:00;4,5\n",
        "time,temp,date\n10:00 AM,4.5,20240501\n",
        "date,time,temp\n2024-05-01 00:00:00,10:00,4.5\n",
        "Date;Time;temp\n2024-05-01;10.00.00;4.5\n",
        "# YYYYMMDD,HH,temp\n20240501,10,4.5\n",
        "Source,Site,Lat,Lon,Height\nmodel,x,1,2,3\nYear,Month,Day,Hour,temp\n2024,5,1,10,4.5\n",
        "Date (dd/mm/yyyy),Time,temp\n01/05/2024,10:00,4.5\n",
        "year,month,day,hours,min,sec,temp\n2024.0,May,1,10,0,0.0,4.5\n",
        "date,hour,temp\n2024-05-01,10,4.5\n",
        "year,month,day,hour,minute,temp\n2024,5,1,10,0,4.5\n",
    ] {
        gives(input, "10:00 temp=4.5");
    }
    gives(
        "date,sunrise\n2024-05-01,05:30\n2024-05-02,05:28\n",
        "00:00 sunrise='05:30' | 2024-05-02T00:00 sunrise='05:28'",
    );
    refuses("date,start\n2024-05-01,00:00\n2024-05-01,01:00\n", &["--time-column \"date,start\""]);
    with("time-column=year,doy,hhmm; time-format=%Y %j %H%M")
        .gives("year,doy,hhmm\n2024,122,5\n", "00:05");
    gives("Date,Time,AM/PM\n2024-05-01,10:15,PM\n", "22:15");
    gives("date,hour,minute,second\n2024-05-01,10,5,7.5\n", "10:05:07.5Z");
    gives("date,hour,min,max\n2024-05-01,10,4,9\n", "10:00 min=4 max=9");
    gives("year,month,rain\n2024,5,61.5\n", "00:00 rain=61.5");
    refuses("year,month,day,time\n2024,5,1,1015\n", &["--time-column \"year,month,day,time\""]);
    with("time-column=year,month,day,time").gives("year,month,day,time\n2024,5,1,915\n", "09:15");
    refuses("year,month,day\n24,5,21\n", &["--time-format, like \"%y %m %d\""]);
    with("time-format=%y %m %d").gives("year,month,day\n24,5,1\n", "00:00");
    let digits = "date,time\n2024-05-01,930\n2024-05-01,5\n";
    refuses(digits, &["--time-column \"date,time\""]);
    with("time-column=date,time").gives(digits, "09:30 | 00:05");
    refuses("date,time\n2024-05-01,10:00\n2024-05-01,\n", &["line 3", "blank"]);
}

#[test]
fn numbers_have_the_unit_that_puts_them_in_this_century() {
    for number in [
        "1714557600",
        "1714557600000",
        "1714557600000000",
        "1714557600000000000",
        "1714557600.0",
        "1.7145576e9",
        "202405011000",
        "20240501100000",
        "2024050110",
    ] {
        gives(&times(&[number]), "10:00");
    }
    gives(&times(&["1714557600,25", "1714557600.123456789"]), "10:00:00.25Z | 10:00:00.123456789Z");
    gives(&times(&["0", "1714557600"]), "1970-01-01T00:00 | 10:00");
    gives(&times(&["20240501"]), "00:00");
    gives(&times(&["1893010101"]), "1893-01-01T01:00");
    // A device clock that runs a little fast is not read as a date in the year 1799.
    gives(&times(&["1799010100"]), "2027-01-03T21:01:40Z");
    gives(&times(&["631152000000"]), "1990-01-01T00:00");
    refuses(&times(&["631152000"]), &["would be in 1970", "--time-format"]);
    gives(&times(&["2024-05-01", "20240501", "1714557600"]), "00:00 | 00:00 | 10:00");
    refuses(&times(&["2024-05-01", "2024-05-02", "2024"]), &["line 4", "is not a time"]);
    refuses(&times(&["202405011000", "202405019999"]), &["line 3", "is not a date"]);
    refuses(&times(&["0.5"]), &["--time-format"]);
    refuses(&times(&["1714557600", "1714557600000"]), &["line 3", "line 2", "--time-format"]);
    refuses(&times(&["99999999999999999"]), &["outside the years"]);
    with("time-format=s")
        .gives(&times(&["631152000", "-1.5"]), "1990-01-01T00:00 | 1969-12-31T23:59:58.5Z");
    with("time-format=s").refuses(&times(&["1714557600000"]), &["outside the years"]);
}

#[test]
fn the_order_of_day_and_month_is_settled_by_any_row() {
    gives(&times(&["01/05/2024", "13/05/2024"]), "00:00 | 2024-05-13T00:00");
    gives(&times(&["5/1/24 1:30 PM", "5/13/24 12:00 AM"]), "13:30 | 2024-05-13T00:00");
    gives(&times(&["05/05/2024"]), "2024-05-05T00:00");
    refuses(
        &times(&["01/05/2024 10:00"]),
        &["line 2", "day or the month", "--time-format, like \"%d/%m/%Y\" or \"%m/%d/%Y\""],
    );
    refuses(&times(&["13/05/2024", "05/13/2024"]), &["line 2", "line 3"]);
    refuses(&times(&["24/05/21", "24/05/22"]), &["the year or the day"]);
    refuses(&times(&["24-05-21 10:00"]), &["the year or the day"]);

    let mut late = vec!["01/05/2024"; 20_000];
    late.push("13/05/2024");
    assert!(with("").read(times(&late)).unwrap().starts_with("00:00 | 00:00"));
}

#[test]
fn the_suggested_pattern_is_for_the_date_and_any_time_of_day_may_follow() {
    let day_first = with("time-format=%d/%m/%Y");
    let spellings = [
        "01/05/2024 10:00:00.5",
        "01/05/2024, 1:30 pm",
        "30/04/2024 24:00",
        "01/05/2024",
        "01/05/2024 12:00 +0200",
    ];
    day_first.gives(&times(&spellings), "10:00:00.5Z | 13:30 | 00:00 | 00:00 | 10:00");
    for split in ["Date,Time\n01/05/2024,10:00\n", "date,hour\n01/05/2024,10\n"] {
        refuses(split, &["like \"%d/%m/%Y\""]);
        day_first.gives(split, "10:00");
    }
    with("time-format=%d/%m/%Y %H:%M").gives("Date,Time\n01/05/2024,10:00\n", "10:00");
    with("time-format=%d/%m/%y").refuses(&times(&["01/05/2024"]), &["\"24\" is left over"]);
}

#[test]
fn late_rows_can_change_which_column_is_the_time() {
    let set_late =
        with("").read(format!("ts,n\n{}1714557600,2\n", "12,1\n".repeat(9_000))).unwrap();
    assert!(set_late.starts_with("1970-01-01T00:00:12Z n=1") && set_late.ends_with("10:00 n=2"));
    refuses(
        &format!("date,time\n{}2024-05-01,10:00\n", "2024-05-01,\n".repeat(9_000)),
        &["line 2,", "blank"],
    );
}

#[test]
fn one_message_from_before_a_clock_is_set_does_not_make_the_time_a_column() {
    with("").with_columns(&["n double"]).refuses(r#"{"ts":12,"n":1}"#, &["too small for a time"]);
    with("").with_columns(&["ts double"]).gives(r#"{"ts":12}"#, "ts=12");
}

#[test]
fn a_pattern_reads_what_no_rule_does() {
    with("time-format=%d/%m/%Y %H:%M").gives(&times(&["01/05/2024 10:00"]), "10:00");
    with("time-format=%Y%m").gives("date,n\n202405,1\n", "00:00 n=1");
    with("time-format=%Y %j %Hh %z").gives("Title\ndate,n\n2024 122 12h +0200,1\n", "10:00 n=1");
    with("time-format=%Y-%m-%d").refuses(&times(&["noon"]), &["line 2", "not a time like"]);
    with("time-format=s").refuses("temp\n4.5\n", &["no time column"]);
}

#[test]
fn a_header_that_names_a_zone_is_obeyed() {
    for header in [
        "\"Date Time, GMT+02:00\"",
        "time (UTC+2)",
        "Time (Europe/Berlin)",
        "time_cest",
        "time\n(UTC+02:00)",
        "Time zone: UTC+2\ntime",
    ] {
        let header = header.replace("time\n(", "time,n\n(");
        with("").gives(&format!("{header},n\n2024-05-01 12:00,1\n"), "10:00 n=1");
    }
    with("time-zone=+05:00").gives("time_utc,n\n2024-05-01 10:00,1\n", "10:00 n=1");
    gives(
        "lat,utc_offset_seconds,timezone\n52.5,7200,Europe/Berlin\n\ntime,n\n2024-05-01 12:00,1\n",
        "10:00 n=1",
    );
    gives("Site,Time Zone\nx,-7\nyear,month,day,hour\n2024,5,1,3\n", "10:00");
    gives("Time Zone,-7\ntime,n\n2024-05-01 03:00,1\n", "10:00 n=1");
    with("time-zone=+02:00").gives("# TZ: UTC\ntime,n\n2024-05-01 12:00,1\n", "10:00 n=1");
    refuses("Time zone: local\ntime,n\n2024-05-01 12:00,1\n", &["\"local\"", "--time-zone"]);
    gives("Date,Time,temp\n,UTC+2,C\n2024-05-01,12:00,1\n", "10:00 temp=1");
    for zone in ["UTC\u{2212}5", "-05", "Etc/GMT+5", "EST"] {
        gives(&format!("Time ({zone}),n\n2024-05-01 05:00,1\n"), "10:00 n=1");
    }
    for zone in ["UTC+5.5", "HST", "AKST", "MSK", "CET", "Pacific Standard Time"] {
        let input = format!("Time ({zone}),n\n2024-05-01 05:00,1\n");
        refuses(&input, &["--time-zone"]);
        with("time-zone=-05:00").gives(&input, "10:00 n=1");
    }
    with("header-line=3").gives(
        "Site,X,Time zone,UTC+2\nSerial,7,Model,B\ntime,n\n2024-05-01 12:00,1\n",
        "10:00 n=1",
    );
    let zoned = "time,tz\n2024-05-01 04:00,MDT\n";
    refuses(zoned, &["column \"tz\"", "--time-zone"]);
    with("time-column=time,tz").gives(zoned, "10:00");
    let late = format!("time,tz\n{}2024-05-01 04:00,MDT\n", "2024-05-01 10:00,UTC\n".repeat(9_000));
    with("").with_columns(&["tz string"]).refuses(&late, &["line 9002, column \"tz\""]);
    gives("time,tz\n1714557600,MDT\n", "10:00 tz='MDT'");
    refuses("Date/Time (LST),n\n2024-05-01 12:00,1\n", &["LST", "--time-zone"]);
    refuses(&times(&["2024-05-01 05:00 CDT"]), &["CDT", "--time-zone"]);
    with("time-zone=America/Chicago")
        .gives(&times(&["2024-05-01 05:00 CDT", "2024-05-01 12:00+02:00"]), "10:00 | 10:00");
}

#[test]
fn a_repeated_hour_is_settled_by_the_order_of_the_rows_or_refused() {
    let berlin = with("time-zone=Europe/Berlin");
    let night = |times_of_day: &str| {
        let local = times_of_day
            .split(' ')
            .map(|time_of_day| format!("2024-10-27 {time_of_day}"))
            .collect_vec();
        times(&local.iter().map(String::as_str).collect_vec())
    };
    let utc = |times_of_day: &str| {
        times_of_day.split(' ').map(|time_of_day| format!("2024-10-{time_of_day}")).join(" | ")
    };
    berlin.gives(
        &night("1:30 2:00 2:30 2:00 2:30 3:00"),
        &utc("26T23:30 27T00:00 27T00:30 27T01:00 27T01:30 27T02:00"),
    );
    berlin.gives(&night("1:00 2:00 2:00 3:00"), &utc("26T23:00 27T00:00 27T01:00 27T02:00"));
    berlin.gives(
        &night("3:00 2:30 2:00 2:30 1:30"),
        &utc("27T02:00 27T01:30 27T01:00 27T00:30 26T23:30"),
    );
    for ambiguous in
        ["2:30", "1:30 2:30 3:30", "1:00 1:00 2:00 2:00 3:00 3:00", "1:00 2:30 2:00 2:30 2:00"]
    {
        berlin.refuses(&night(ambiguous), &["comes twice in Europe/Berlin"]);
    }
    berlin.refuses(&times(&["2024-03-31 02:30"]), &["line 2", "skip it"]);
}

#[test]
fn a_blank_time_is_refused_unless_all_are() {
    refuses("time,n\n2024-05-01,1\nNaT,2\n", &["line 3", "blank"]);
    refuses("{\"n\":1}\n{\"n\":2,\"ts\":1714557600}", &["line 1", "blank"]);
    refuses(&("{\"n\":1}\n".repeat(9_000) + "{\"time\":\"2024-05-01\"}"), &["line 1,", "blank"]);
    gives("time,n\n,1\n", "n=1");
}

#[test]
fn a_streams_settings_are_defaults_that_its_own_output_may_ignore() {
    let settings = || {
        with("time-column=at; time-format=%d.%m.%Y; decimal=,; records=data; drop=raw").by_default()
    };
    settings().gives("at;n\n01.05.2024;1.234\n", "00:00 n=1234");
    settings().gives("offset,event_time,n\n0,2024-05-01T10:00:00Z,1.234\n", "10:00 n=1.234");
    settings().refuses("n\n1\n", &["input.timeColumn", "no column \"at\""]);
    let mut overruled = settings();
    overruled.options = with("time-format=%m.%d.%Y").options;
    overruled.gives("{\"at\":\"05.01.2024\",\"raw\":1}", "00:00");
}
