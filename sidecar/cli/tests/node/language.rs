//! The language's published examples, and those in its reference.

use std::{env, path::Path, process::Command, time::Instant};

use crate::support::*;

const REFERENCE: &str = include_str!("../../../../docs/language.md");
const FUNCTIONS: &str = include_str!("../../../../docs/functions.md");

/// The text is as Tektite's guide to persistence prints it, slips included.
#[test]
fn published_snippets_run_as_pasted() {
    let node = TestNode::start();
    let write = |name: &str, csv: &str| node.run(&["write", name], csv).rows();
    let sales = |rows: &str| write("db.sales", &format!("time,country,city,amount\n{rows}"));
    let readings = |rows: &str| {
        write(
            "db.sensor_readings",
            &format!("event_time,sensor_id,temperature,country,area\n{rows}"),
        )
    };
    sales("0,FR,Paris,1");
    readings("0,old,1,FR,north");
    node.sql("my-stream := sales -> (filter by by country = \"UK\")");
    node.try_sql("(scan all from my-stream)").fails_with("not stored");
    for snippet in [
        "delete(my-stream)",
        "my-stream := sales ->\n    (filter by by country = \"UK\") -->\n    (store stream)",
        "my-topic := (topic partitions=16)\n\nexposed-sales := sales -> (kafka out)",
        "my-agg := sales ->\n    (aggregate count(amount), max(amount) by country, city)",
        "latest_sensor_readings := sensor_readings ->\n    (store table by sensor_id)",
        "overall_latest_sensor_reading := sensor_readings ->\n    (partition by const partitions = 1) ->\n    (store table)",
    ] {
        node.sql(snippet);
    }
    sales("1,UK,Leeds,5\n2,FR,Nice,6\n3,UK,Leeds,7");
    readings("1,sensor34567,20.5,UK,north\n2,sensor34567,21.5,UK,north\n3,other,9,FR,south");
    for (query, expected) in [
        ("(scan all from my-stream)", "1,1,UK,Leeds,5 3,3,UK,Leeds,7"),
        ("(scan all from my-topic)", ""),
        ("(scan all from exposed-sales) -> (project city)", "1,Leeds 2,Nice 3,Leeds"),
        ("(scan all from my-agg)", "2,FR,Nice,1,6 3,UK,Leeds,2,7"),
        (
            "(scan all from latest_sensor_readings) -> (filter by country = \"UK\")",
            "2,sensor34567,21.5,UK,north",
        ),
        ("(get \"sensor34567\" from latest_sensor_readings)", "2,sensor34567,21.5,UK,north"),
        ("(scan all from overall_latest_sensor_reading)", "3,other,9,FR,south"),
    ] {
        node.await_lines(query, expected);
    }
}

#[test]
fn worked_cases() {
    let node = TestNode::start();
    let north = "10,a,north,1 20,b,south,2 30,c,,3 40,d,north,4";
    let cases = [
        (
            r#"(filter by site == "north") -> (store stream)"#,
            north,
            "scan all",
            "0,10,a,north,1 3,40,d,north,4",
        ),
        (
            r#"(filter by site == "north") -> (partition by const partitions = 1) -> (store stream)"#,
            north,
            "scan all",
            "0,10,a,north,1 1,40,d,north,4",
        ),
        ("(store table by id)", "500,a,north,1 100,a,east,9", r#"get "a""#, "100,a,east,9"),
        (
            "(aggregate count(n), sum(n), max(n) as top, avg(n) by site)",
            "10,a,north,4 50,b,north,7 30,c,north, 60,f,west,",
            "scan all",
            "50,north,2,11,7,5.5 60,west,0,null,null,null",
        ),
    ];
    for (case, (operators, input, query, expected)) in cases.into_iter().enumerate() {
        node.declare_source(&format!("src{case}"), "");
        node.sql(&format!("out{case} := src{case} -> {operators}"));
        node.write_source(&format!("src{case}"), input);
        node.await_lines(&format!("({query} from out{case})"), expected);
    }

    node.declare_source("src", "");
    node.sql("slow := src -> (aggregate sum(n) as s size = 10s lateness = 5s window_cols = true)");
    for input in ["1000,a,x,1 12000,b,x,2", "6000,c,x,10"] {
        node.write_source("src", input);
        node.await_pipelines();
        assert!(node.sql("(scan all from slow)").is_empty());
    }
    node.write_source("src", "15999,e,x,0");
    node.await_lines("(scan all from slow)", "6000,0,10000,11");
}

/// Each `$` starts a command, which runs to its closing quote or `EOF`. The lines after it are its output.
fn transcript(page: &str) -> Vec<(String, String)> {
    let blocks = page.split("```console").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let steps = blocks.flat_map(|block| block.split("\n$ ").skip(1)).map(|step| {
        let is_whole = |command: &str| {
            command.matches('\'').count().is_multiple_of(2)
                && command.contains("<<EOF") == command.ends_with("\nEOF")
        };
        let end = step.match_indices('\n').map(|(end, _)| end).find(|end| is_whole(&step[..*end]));
        let (command, output) = step.split_at(end.unwrap_or(step.len()));
        (command.to_owned(), output.trim().to_owned())
    });
    steps.collect()
}

#[test]
fn the_references_commands_print_what_it_says() {
    let (node, steps) = (TestNode::start(), transcript(REFERENCE));
    let path = format!(
        "{}:{}",
        Path::new(&runnel()).parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    assert!(steps.len() > 15, "{steps:?}");
    for (command, expected) in steps {
        let deadline = Instant::now() + PATIENCE;
        // Only a query has output, and it may be ahead of the pipeline.
        loop {
            let ran = Ran::of(
                Command::new("sh")
                    .args(["-c", &command])
                    .env("PATH", &path)
                    .env("RUNNEL_ADDRESS", &node.address),
                "",
            );
            let printed = if ran.succeeded { ran.stdout } else { ran.stderr };
            if printed.trim() == expected {
                break;
            }
            assert!(
                !expected.is_empty() && Instant::now() < deadline,
                "{command} printed\n{printed}"
            );
        }
    }
}

#[test]
fn the_functions_examples_give_what_their_table_says() {
    let node = TestNode::start();
    node.run(&["write", "db.one"], "time\n2024-03-09T14:05:06.789Z\n").rows();
    let rows = FUNCTIONS.lines().filter_map(|line| {
        match line.trim_matches([' ', '|']).split(" | ").collect::<Vec<_>>()[..] {
            [_, example, result] if example.starts_with('`') => {
                Some([example, result].map(|it| it.trim_matches('`').replace("\\|", "|")))
            }
            _ => None,
        }
    });
    let rows: Vec<_> = rows.collect();
    assert!(rows.len() > 30, "{rows:?}");
    for [example, result] in rows {
        let value = &node.sql(&format!("(scan all from one) -> (project {example} as x)"))[0]["x"];
        assert_eq!(value.to_string(), result, "{example}");
    }
}
