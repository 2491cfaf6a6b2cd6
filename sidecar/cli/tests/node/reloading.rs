//! Whatever Runnel outputs, `runnel write` reads back unchanged.

use std::fs;

use serde_json::Value;

use crate::support::*;

const COLUMNS: &str = "columns: [{name: site, type: string, category: tag}, {name: note, type: string}, \
    {name: code, type: string}, {name: level, type: double}, {name: count, type: int64}, \
    {name: open, type: boolean}, {name: due, type: timestamp}, {name: day, type: date}, \
    {name: amount, type: 'decimal(30,4)'}, {name: raw, type: blob}]";

/// Values that could each be mistaken for another type, or for a null.
const ROWS: &str = r##"
{"time":"2024-05-01T10:00:00.123Z","site":"#1","note":"=1+1","code":"007","level":NaN,"count":9007199254740993,"open":true,"due":"2030-01-01","day":"2024-02-29","amount":12345678901234567890.1234,"raw":"+A==","offset":-0.5}
{"time":"2024-05-01T10:00:01Z","site":"#1","note":" a, \"b\"\nc ","code":"1,5","level":-1e21,"count":-1,"offset":2}
{"time":"2024-05-01T10:00:02Z","site":"#1","note":"","code":"NA","level":0.1,"open":false}
{"time":"2024-05-01T10:00:03Z","site":"#1","note":"'=x","code":"2024-05-01","level":-Infinity}
{"time":"2024-05-01T10:00:04Z","site":"#1"}
"##;

fn source() -> TestNode {
    let node = TestNode::start();
    node.apply("Stream", "source", &format!("database: db, table: source, {COLUMNS}")).rows();
    node.run(&["write", "db.source"], ROWS).rows();
    node
}

/// Loads `output` into a new stream, and into one that is declared as the source is.
#[track_caller]
fn assert_reloads(node: &TestNode, output: &[u8], what: &str) {
    let scan = |table: &str| -> Vec<Value> { node.sql(&format!("(scan all from {table})")) };
    let declared = format!("database: db, table: {what}_declared, {COLUMNS}");
    node.apply("Stream", &what.replace('_', "-"), &declared).rows();
    for table in [format!("{what}_new"), format!("{what}_declared")] {
        node.run(&["write", &format!("db.{table}")], output).rows();
        assert_eq!(scan(&table), scan("source"), "{table}");
    }
}

fn stdout_of(node: &TestNode, arguments: &[&str]) -> Vec<u8> {
    let output = node.command(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

#[test]
fn a_scan_and_a_consumers_output_load_back_in_every_format() {
    let node = source();
    node.sql("CREATE TOPIC all WITH ('table' = 'source')");
    for format in ["csv", "jsonl", "parquet", "arrow"] {
        let scanned = stdout_of(&node, &["sql", "-o", format, "(scan all from db.source)"]);
        assert_reloads(&node, &scanned, &format!("scan_{format}"));
        let consume =
            ["consume", "--topic", "all", "--group", format, "--max-rows", "5", "-o", format];
        assert_reloads(&node, &stdout_of(&node, &consume), &format!("consumed_{format}"));
    }
}

#[test]
fn a_saved_tsfile_restores_its_rows() {
    let node = source();
    let folder = tempfile::tempdir().unwrap();
    node.sql("CREATE TOPIC files WITH ('table' = 'source', 'format' = 'SubscriptionTsFileHandler', 'mode' = 'snapshot')");
    let save = ["consume", "--topic", "files", "--group", "g", "--idle", "0s", "--save-dir"];
    node.run(&[&save[..], &[folder.path().to_str().unwrap()]].concat(), "").rows();
    let file = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    assert_reloads(&node, &fs::read(file).unwrap(), "tsfile");
}
