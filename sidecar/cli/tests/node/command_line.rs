//! The `runnel` command: the quickstart, its flags, its pipes and its output.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
};

use crate::support::*;

fn serve(data: &Path, more: &[&str]) -> Ran {
    Ran::of(
        Command::new(runnel())
            .args(["serve", "--http", "127.0.0.1:0", "--data"])
            .arg(data)
            .args(more),
        "",
    )
}

#[test]
fn the_quickstart_consumes_its_sample_and_queries_its_table() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/quickstart/run");
    let rows = Ran::of(Command::new(script).env("RUNNEL", runnel()), "").rows();
    let [before, consumed @ .., after, one, other] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!([&before["LagRows"], &after["LagRows"]], [6, 0]);
    assert_eq!(consumed.len(), 6);
    assert_eq!(sorted([one, other].map(|row| row["temp"].to_string())), ["5.9", "83.5"]);
}

#[test]
fn the_quickstart_takes_a_loggers_file_a_pandas_export_and_an_apis_answer() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    for (file, latest) in
        [("logger-toa5.dat", "10:10"), ("pandas-index.csv", "09:00"), ("wrapped.json", "10:05")]
    {
        let mut script = Command::new(folder.join("../../docs/quickstart/run"));
        script.arg(folder.join("tests/inputs").join(file)).env("RUNNEL", runnel());
        let rows = Ran::of(&mut script, "").rows();
        assert_eq!(
            rows.last().unwrap()["event_time"],
            format!("2024-05-01T{latest}:00Z"),
            "{file}"
        );
    }
}

#[test]
fn serve_refuses_a_folder_that_it_must_not_open() {
    let mut node = TestNode::start();
    serve(node.folder(), &[]).fails_with("another node is using the data folder");

    node.terminate();
    serve(node.folder(), &["--regions", "3"]).fails_with("made with 8 regions");
    fs::write(node.folder().join("format"), "3").unwrap();
    serve(node.folder(), &[]).fails_with("has format 3, and this version reads up to format 2");
    serve(node.folder(), &["--listen", "0.0.0.0:0"]).fails_with("pass --insecure");
}

#[test]
fn serve_refuses_the_flags_of_a_client() {
    let folder = tempfile::tempdir().unwrap();
    serve(folder.path(), &["--password-file", "secret"]).fails_with("--root-password-file");
}

#[test]
fn serve_fails_if_it_cannot_print_its_address() {
    let folder = tempfile::tempdir().unwrap();
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut serve = Command::new(runnel());
    serve.args(["serve", "--listen=127.0.0.1:0", "--data"]).arg(folder.path()).stdout(writer);
    let output = serve.output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write to stdout"));
}

#[test]
fn a_reader_may_leave_rows_unread_but_not_a_backup() {
    let node = TestNode::start();
    let (reader, writer) = io::pipe().unwrap();
    node.sql("CREATE TOPIC t");
    drop(reader);
    let succeeds = |arguments: &[&str]| {
        node.command(arguments)
            .stdout(writer.try_clone().unwrap())
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(succeeds(&["sql", "SHOW TOPICS"]) && succeeds(&["completions", "bash"]));
    assert!(!succeeds(&["backup", "-"]));
}

#[test]
fn an_unreachable_node_is_named_with_the_way_to_change_it() {
    let node = TestNode::start();
    let mut command = node.command(&["sql", "SHOW TOPICS"]);
    let address = node.address.clone();
    drop(node);
    let ran = Ran::of(&mut command, "");
    assert!(ran.stderr.contains("--address"), "{ran:?}");
    ran.fails_with(&format!("cannot reach {address}"));
}

#[tokio::test]
async fn consume_commits_exactly_what_it_printed() {
    let node = TestNode::with_stream(1);
    node.write(tens(3)).await;
    node.sql("CREATE TOPIC t");
    let consume = |more: &[&str]| {
        column(
            &node.run(&[&["consume", "--topic", "t", "--group", "g"], more].concat(), "").rows(),
            "n",
        )
    };
    assert_eq!(consume(&["--no-commit"]), sorted(0..30));
    assert_eq!(consume(&["--max-rows", "13"]), sorted(0..13));
    assert_eq!(consume(&[]), sorted(13..30));
    assert!(consume(&[]).is_empty());
}

#[tokio::test]
async fn consume_commits_nothing_that_a_closed_pipe_refused() {
    let node = TestNode::with_stream(1);
    node.write([numbers(0..20_000)]).await;
    node.sql("CREATE TOPIC t");
    let mut consume = node
        .command(&["consume", "--topic", "t", "--group", "g"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert!(BufReader::new(consume.stdout.take().unwrap()).lines().next().is_some());
    assert!(consume.wait().unwrap().success());
    assert_eq!(node.subscription("g")["CommittedRows"], 0);
}

#[test]
fn a_slow_pipes_rows_are_written_while_it_is_open() {
    let node = TestNode::with_stream(1);
    let mut write = node
        .command(&["write", "db.rows"])
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut pipe = write.stdin.take().unwrap();
    pipe.write_all(b"device,n\na,1\n").unwrap();
    eventually(|| node.sql("(scan all from rows)").len() == 1);
    drop(pipe);
    assert!(write.wait().unwrap().success());
}

#[test]
fn every_type_prints_in_each_format_and_reads_back() {
    let node = TestNode::start();
    let kinds =
        ["boolean", "int32", "int64", "float", "double", "string", "blob", "date", "decimal(5,2)"];
    let columns =
        kinds.iter().zip('a'..).map(|(kind, name)| format!("{{name: {name}, type: '{kind}'}}"));
    node.apply(
        "Stream",
        "s",
        &format!("database: db, table: rows, columns: [{}]", itertools::join(columns, ",")),
    )
    .rows();
    let row = r#""event_time":"2024-02-29T12:00:00.5Z","a":true,"b":-1,"c":9007199254740993,"d":20.1,"e":3,"f":"\u001b[2J,é","g":"AP8=","h":"1969-12-31","i":1.50}"#;
    node.run(&["write", "db.rows"], format!("{{{row}")).rows();

    let scan = |format| node.run(&["sql", "-o", format, "(scan all from db.rows)"], "").stdout;
    assert_eq!(scan("jsonl"), format!("{{\"offset\":0,{row}\n"));
    let csv = "offset,event_time,a,b,c,d,e,f,g,h,i\n0,2024-02-29T12:00:00.5Z,true,-1,9007199254740993,20.1,3,\"\x1b[2J,é\",AP8=,1969-12-31,1.50\n";
    assert_eq!(scan("csv"), csv);
    assert!(scan("table").contains(r"|\u{1b}[2J,é|AP8=|1969-12-31|1.50|"), "{}", scan("table"));
}

#[test]
fn a_table_shows_what_would_turn_a_terminals_text_around() {
    let node = TestNode::start();
    node.run(&["write", "db.rows"], "file\nreport\u{202e}fdp.exe\n").rows();
    let table = node.run(&["sql", "-o", "table", "(scan all from db.rows)"], "").stdout;
    assert!(table.contains(r"report\u{202e}fdp.exe"), "{table}");
}

#[test]
fn bash_completes_the_flags_of_a_command() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(runnel write --res) COMP_CWORD=2
        _runnel runnel --res write && echo "${COMPREPLY[@]}""#;
    let ran = Ran::of(Command::new("bash").args(["-c", script]).arg(runnel()), "");
    assert_eq!(ran.stdout, "--resume\n", "{ran:?}");
}
