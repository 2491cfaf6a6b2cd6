use crate::support::*;

/// Evaluates an expression on the row `(1, "a", null, 7)`, and returns its value or its error.
fn value(expression: &str) -> Result<String, String> {
    let pipeline = TestPipeline::new(&format!("t := src -> (project {expression} as x)"))
        .feed(&[(1, "a", None, Some(7))]);
    pipeline.tally.last_error.clone().map_or_else(|| Ok(pipeline.changes()[0][2..].to_owned()), Err)
}

#[test]
fn expressions_follow_precedence_and_three_valued_logic() {
    for (expression, expected) in [
        ("1 + 2 * 3 - 4 - 1", "2"),
        ("-n % 4 + 1.5f", "-1.5"),
        ("n -7 = 0 and !(n > 7.5)", "true"),
        (r#"site = "x" || true"#, "true"),
        (r#"site = "x" && true"#, "null"),
        ("null = n or is_null(site)", "true"),
        (r#""1970-01-01" < time && time < "1970-01-01 00:00:01""#, "true"),
        ("-0.0 = 0.0", "true"),
        (r#"'it''s' = "it\'s""#, "true"),
    ] {
        let pipeline =
            TestPipeline::new(&format!("t := src -> (project {expression}) -> (store stream)"));
        assert_eq!(
            pipeline.feed(&[(1, "a", None, Some(7))]).scan(),
            [format!("0,1,{expected}")],
            "{expression}"
        );
    }
}

#[test]
fn functions_meet_their_edge_cases() {
    for (expression, expected) in [
        ("if(site = 'x', 1, 2.5)", "2.5"),
        ("if(true, null, 'b')", "null"),
        ("case(n, 1, 'one', 7, 'seven', 'many')", "seven"),
        ("case(n, 1, 'one')", "null"),
        ("case(site, null, 'null', 'other')", "other"),
        ("case(n < 0, 'low', n < 9, 'mid', 'high')", "mid"),
        ("case(n > 0, true, 'yes', 'no')", "yes"),
        ("in(n, 1, 7.0)", "true"),
        ("in(n, 1, null)", "null"),
        ("in(time, '1970-01-01T00:00:00.001Z')", "true"),
        ("coalesce(site, null, id)", "a"),
        ("len('größe') * 10 + len(to_bytes('größe'))", "57"),
        ("concat(id, site)", "null"),
        ("sub_str('größe', 2, 99)", "öße"),
        ("sub_str('abc', 2, 1)", ""),
        ("replace('aaa', '', 'b')", "aaa"),
        ("trim('xxaxy', 'yx')", "a"),
        ("abs(-0.0)", "0.0"),
        ("round(-2.5)", "-3.0"),
        ("round(1e300, 38)", "1e300"),
        ("round(to_decimal('1.255', 9, 3), 2)", "1.26"),
        ("floor(to_decimal('-1.5', 9, 3)) * 10 + ceil(to_decimal('-1.5', 9, 3))", "-21"),
        ("to_int(-2.9) + to_int(true) + to_int(time)", "0"),
        ("to_timestamp(1500.0)", "1500"),
        ("millis(to_timestamp(-1)) + year(to_timestamp(-1))", "2968"),
        ("parse_date('01/02/1970 +0100', '%d/%m/%Y %z')", "2674800000"),
        ("parse_date('5', '%s')", "5000"),
        ("time < 2", "true"),
        (r#"json_int('a.1.b', '{"a": [0, {"b": 9007199254740993}]}')"#, "9007199254740993"),
        (r#"json_int('a', '{"a": "12"}') + json_int('', '2.0')"#, "14"),
        (r#"json_string('a.b', '{"a": 1}')"#, "null"),
        (r#"json_string('a', '{"a": "\u00e9"}')"#, "é"),
        (r#"json_is_null('a', '{}')"#, "null"),
        (r#"json_float('a', '{"a": null}')"#, "null"),
        ("json_raw('a', site)", "null"),
        ("kafka_header('k', '\u{4}\u{2}k\u{2}v\u{2}k\u{2}w')", "w"),
        ("kafka_header('k', '\u{2}\u{2}k\u{1}')", "null"),
    ] {
        assert_eq!(value(expression), Ok(expected.into()), "{expression}");
    }
}

#[test]
fn bad_values_fail_their_row_with_the_cause() {
    let deep = format!("json_int('a', '{}')", "[".repeat(30_000));
    for (expression, cause) in [
        ("9223372036854775807 + n", "verflow"),
        ("abs(-9223372036854775808)", "verflow"),
        ("n % 0", "zero"),
        ("to_int(id)", "'a'"),
        ("to_int(1e19)", "1e19"),
        ("to_decimal(1000, 3, 0)", "too large"),
        ("to_timestamp(9223372036854775807)", "outside the years"),
        ("sub_str(id, -1)", "counts from 0"),
        ("parse_date(id, '%Y-%m-%d')", "%Y"),
        (r#"json_int('a', '{"a": 1')"#, "not valid JSON"),
        (r#"json_int('a', '{"a": 1.5}')"#, "not int64: 1.5"),
        (&deep, "not valid JSON"),
        ("kafka_header('k', 'junk')", "not Kafka headers"),
        (&format!("{}id{}", "replace(".repeat(40), ", 'a', 'aaaa')".repeat(40)), "may grow"),
    ] {
        let error = value(expression).unwrap_err();
        assert!(error.contains(cause) && error.len() < 400, "{error}");
    }
}

#[test]
fn only_the_branch_that_a_row_takes_can_fail_it() {
    let input = [Some(5), Some(0), None].map(|n| (1, "a", None, n));
    for (expression, expected) in [
        ("if(n = 0, -1, 10 / n)", "2 -1 null"),
        ("case(n, 0, -1, 5, 10 / n, 7)", "2 -1 7"),
        ("case(n = 0, -1, 10 / n > 1, if(n > 0, 10 / n, 1 / 0))", "2 -1 null"),
        ("coalesce(if(n = 0, -1, null), 10 / n)", "2 -1 null"),
        ("n != 0 && 10 / n > 1", "true false null"),
        ("n = 0 || 10 / n > 9", "false true null"),
    ] {
        let pipeline =
            TestPipeline::new(&format!("t := src -> (project {expression})")).feed(&input);
        assert_eq!(pipeline.changes().join(" ").replace("1,", ""), expected, "{expression}");
    }
}

#[test]
fn arguments_are_checked_when_the_definition_is_made() {
    for (expression, cause) in [
        ("lne(id)", r#"did you mean "len""#),
        ("len(id, id)", "takes 1 argument, not 2"),
        ("len(n)", "column 26: this must be a string or a blob, not int64"),
        ("if(n, 1, 2)", "must be boolean"),
        ("if(true, n, id)", "this is string, but the others are int64"),
        ("matches(id, '(')", "unclosed group"),
        ("matches(id, site)", "in quotes"),
        (r"matches(id, '\w{1000}')", "size limit"),
        (&vec!["matches(id, 'a')"; 101].join(" || "), "100 regular expressions"),
        ("format_date(time, '%!')", "%!"),
        ("parse_date(id, '%H')", "no time can be read"),
        ("to_decimal(n, 39, 0)", "from 1 to 38"),
        ("time > 'noon'", "is not a time"),
    ] {
        assert_refused(&format!("t := src -> (project {expression})"), cause);
    }
}
