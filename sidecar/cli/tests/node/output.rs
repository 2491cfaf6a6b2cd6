//! What `sql` and `consume` write, and when a consumer commits it.

use std::{
    fs::{self, File},
    io::{Cursor, Read, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use arrow::{
    array::{AsArray, RecordBatch, RecordBatchReader, record_batch},
    compute::concat_batches,
    datatypes::Int64Type,
    ipc::reader::FileReader,
};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use runnel_client::Category;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::support::*;

const FORMATS: [&str; 2] = ["parquet", "arrow"];
const LIVE_TOPIC: &str = "CREATE TOPIC t WITH ('mode' = 'live')";

/// A command whose stdout is a file.
struct Export {
    process: Child,
    file: NamedTempFile,
    format: &'static str,
}

impl Export {
    fn start(node: &TestNode, format: &'static str, arguments: &[&str]) -> Self {
        let file = NamedTempFile::new().unwrap();
        let mut command = node.command(arguments);
        command.args(["-o", format]).stdout(file.reopen().unwrap()).stderr(Stdio::piped());
        Self { process: command.spawn().unwrap(), file, format }
    }

    /// Consumes the topic `t`, in a group that is named after the format.
    fn consume(node: &TestNode, format: &'static str, flags: &[&str]) -> Self {
        Self::start(
            node,
            format,
            &[&["consume", "--topic", "t", "--group", format], flags].concat(),
        )
    }

    fn signal(self, signal: Signal) -> Self {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
        self
    }

    /// Waits for the command to exit. Also returns the file's rows, if it can be read.
    fn wait(mut self) -> (Ran, Option<RecordBatch>) {
        eventually(|| self.process.try_wait().unwrap().is_some());
        let output = self.process.wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let ran = Ran { succeeded: output.status.success(), stdout: String::new(), stderr };
        (ran, decode(self.format, fs::read(&self.file).unwrap()))
    }

    #[track_caller]
    fn rows(self) -> RecordBatch {
        let (ran, rows) = self.wait();
        assert!(ran.succeeded, "{}", ran.stderr);
        rows.unwrap()
    }

    #[track_caller]
    fn fails_with(self, message: &str) {
        let (ran, rows) = self.wait();
        ran.fails_with(message);
        assert_eq!(rows, None);
    }
}

fn decode(format: &str, file: Vec<u8>) -> Option<RecordBatch> {
    let reader: Box<dyn RecordBatchReader> = match format {
        "parquet" => Box::new(ParquetRecordBatchReader::try_new(Bytes::from(file), 1_024).ok()?),
        _ => Box::new(FileReader::try_new(Cursor::new(file), None).ok()?),
    };
    let schema = reader.schema();
    Some(concat_batches(&schema, &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap())
}

fn numbers_of(rows: &RecordBatch) -> Vec<i64> {
    sorted(rows["n"].as_primitive::<Int64Type>().values().to_vec())
}

/// Reads the column `name` of the group's subscription, or 0 until the group has subscribed.
fn figure(node: &TestNode, group: &str, name: &str) -> u64 {
    let subscriptions = node.sql("SHOW SUBSCRIPTIONS DETAILS");
    let subscription = subscriptions.iter().find(|row| row["ConsumerGroupName"] == group);
    subscription.map_or(0, |row| row[name].as_u64().unwrap())
}

fn redeliver_soon(node: &TestNode, group: &str) {
    node.apply("ConsumerGroup", group, "topics: [t], redeliverAfter: 1s").rows();
}

#[tokio::test]
async fn csv_guards_formulas_unless_told_not_to_in_the_command_and_over_http() {
    let http = format!("127.0.0.1:{}", free_port());
    let node = TestNode::start_with(vec!["--http".into(), http.clone()]);
    let rows = record_batch!(
        ("time", Int64, [0, 0, 0, 0]),
        ("@note", Utf8, [Some("=1+1"), Some("007"), Some(""), None]),
        ("n", Int64, [-1, -2, -3, -4])
    );
    node.write([rows.unwrap()]).await;
    let expected = |mark: &str| {
        let time = "1970-01-01T00:00:00Z";
        format!(
            "offset,event_time,{mark}@note,n\n0,{time},{mark}=1+1,-1\n1,{time},\"007\",-2\n2,{time},\"\",-3\n3,{time},,-4\n"
        )
    };
    let query = "(scan all from db.rows)";
    assert_eq!(node.run(&["sql", "-o", "csv", query], "").stdout, expected("'"));
    assert_eq!(
        node.run(&["sql", "-o", "csv", "--no-formula-guard", query], "").stdout,
        expected("")
    );

    let post = |parameters: &str| {
        let mut connection = TcpStream::connect(&http).unwrap();
        let length = query.len();
        let headers = format!("Host: {http}\r\nAccept: text/csv\r\nContent-Length: {length}");
        write!(connection, "POST /v1/sql{parameters} HTTP/1.0\r\n{headers}\r\n\r\n{query}")
            .unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).unwrap();
        response.split_once("\r\n\r\n").unwrap().1.to_owned()
    };
    assert_eq!(post(""), expected("'"));
    assert_eq!(post("?formula-guard=false"), expected(""));
    assert!(post("?formula-guard=maybe").contains("formula-guard"));
}

#[tokio::test]
async fn a_query_makes_one_file_and_a_failure_leaves_it_unreadable() {
    let node = TestNode::with_stream(3);
    node.write(tens(5)).await;
    for format in FORMATS {
        let sql =
            |statements| Export::start(&node, format, &["sql", "--database", "db", statements]);
        let rows = sql("(scan all from rows)").rows();
        assert_eq!(numbers_of(&rows), Vec::from_iter(0..50));
        let device = rows.schema_ref().field_with_name("device").unwrap();
        assert_eq!(Category::stated_by(device), Ok(Some(Category::Tag)));

        let none = sql("(scan all from rows) -> (filter by n < 0)").rows();
        assert_eq!(none, rows.slice(0, 0));
        assert_eq!(sql("CREATE TOPIC IF NOT EXISTS t").rows().num_rows(), 0);

        let both = sql("(scan all from rows); (scan all from rows) -> (project n)").rows();
        assert_eq!((both.num_rows(), both["device"].null_count()), (100, 50));
        sql("(scan all from rows); (scan all from rows) -> (project device as n)")
            .fails_with(r#"their column "n" is string, but it is int64 in the first rows"#);
        sql("(scan all from rows); (scan all from missing)").fails_with("missing");
    }
}

#[test]
fn a_terminal_gets_no_file_and_the_group_is_not_subscribed() {
    let node = TestNode::with_stream(1);
    node.sql(LIVE_TOPIC);
    for arguments in [&["sql", "SHOW STREAMS"][..], &["consume", "--topic", "t", "--group", "g"]] {
        for format in FORMATS {
            let terminal = File::options().write(true).open("/dev/ptmx").unwrap();
            let output =
                node.command(arguments).args(["-o", format]).stdout(terminal).output().unwrap();
            assert!(!output.status.success());
            assert!(String::from_utf8(output.stderr).unwrap().contains("redirect it to a file"));
        }
    }
    assert!(node.sql("SHOW SUBSCRIPTIONS DETAILS").is_empty());
}

#[tokio::test]
async fn each_file_of_a_consumer_goes_on_from_the_last() {
    let node = TestNode::with_stream(1);
    node.write(tens(5)).await;
    node.sql("CREATE TOPIC t");
    for format in FORMATS {
        let consume = |flags| Export::consume(&node, format, flags).rows();
        assert_eq!(consume(&["--no-commit"]).num_rows(), 50);
        assert_eq!(numbers_of(&consume(&["--max-rows", "25"])), Vec::from_iter(0..25));
        let rest = consume(&[]);
        assert_eq!(numbers_of(&rest), Vec::from_iter(25..50));
        assert_eq!(rest["_stream"].as_string::<i32>().value(0), "db.rows");
        let device = rest.schema_ref().field_with_name("device").unwrap();
        assert_eq!(Category::stated_by(device), Ok(Some(Category::Tag)));

        let none = consume(&[]);
        assert_eq!((none.num_rows(), none.num_columns()), (0, 4));
        assert_eq!(node.subscription(format)["State"], "Completed");
    }
}

#[tokio::test]
async fn nothing_is_committed_unless_the_file_is_whole() {
    let node = TestNode::with_stream(1);
    node.write(tens(3)).await;
    node.sql(LIVE_TOPIC);
    for format in FORMATS {
        let flags = ["consume", "--topic", "t", "--group", format, "--idle", "0s", "-o", format];
        let full_disk = File::options().write(true).open("/dev/full").unwrap();
        let (reader, closed_pipe) = std::io::pipe().unwrap();
        drop(reader);
        for stdout in [Stdio::from(full_disk), closed_pipe.into()] {
            let output = node.command(&flags).stdout(stdout).output().unwrap();
            assert!(!output.status.success());
            assert!(String::from_utf8(output.stderr).unwrap().contains("nothing was committed"));
        }

        let export = Export::consume(&node, format, &[]);
        eventually(|| figure(&node, format, "InFlightRows") == 30);
        assert_eq!(export.signal(Signal::KILL).wait().1, None);
        assert_eq!(figure(&node, format, "CommittedRows"), 0);
    }
}

#[tokio::test]
async fn redelivered_rows_are_written_once_and_a_signal_ends_the_file() {
    let node = TestNode::with_stream(3);
    node.write(tens(3)).await;
    node.sql(LIVE_TOPIC);
    redeliver_soon(&node, "parquet");
    let export = Export::consume(&node, "parquet", &[]);
    eventually(|| figure(&node, "parquet", "RedeliveredRows") >= 30);
    node.write([numbers(30..40)]).await;
    // One redelivery may be under way, and the next may still start before the new rows arrive.
    let redelivered = figure(&node, "parquet", "RedeliveredRows");
    eventually(|| figure(&node, "parquet", "RedeliveredRows") >= redelivered + 100);
    assert_eq!(figure(&node, "parquet", "CommittedRows"), 0);

    assert_eq!(numbers_of(&export.signal(Signal::TERM).rows()), Vec::from_iter(0..40));
    assert_eq!(figure(&node, "parquet", "CommittedRows"), 40);
}

#[tokio::test]
async fn redelivered_rows_do_not_keep_an_idle_consumer_running() {
    let node = TestNode::with_stream(1);
    node.write(tens(3)).await;
    node.sql(LIVE_TOPIC);
    redeliver_soon(&node, "arrow");
    let rows = Export::consume(&node, "arrow", &["--idle", "3s"]).rows();
    assert_eq!(numbers_of(&rows), Vec::from_iter(0..30));
    assert!(figure(&node, "arrow", "RedeliveredRows") >= 30);
    assert_eq!(figure(&node, "arrow", "LagRows"), 0);
}

#[tokio::test]
async fn a_tables_changes_are_not_taken_for_repeats_of_its_rows() {
    let node = TestNode::with_stream(1);
    node.sql("latest := rows -> (store table by device)");
    node.write([numbers(0..7)]).await;
    node.await_pipelines();
    node.sql("CREATE TOPIC t WITH ('mode' = 'live', 'table' = 'latest')");
    let export = Export::consume(&node, "arrow", &["--max-rows", "14"]);
    eventually(|| figure(&node, "arrow", "InFlightRows") == 7);
    node.write([numbers(7..14)]).await;
    assert_eq!(numbers_of(&export.rows()), Vec::from_iter(0..14));
}

#[tokio::test]
async fn a_new_column_fails_the_file_and_the_next_one_has_every_row() {
    let node = TestNode::with_stream(1);
    node.write(tens(1)).await;
    node.sql(LIVE_TOPIC);
    let export = Export::consume(&node, "parquet", &[]);
    eventually(|| figure(&node, "parquet", "InFlightRows") == 10);
    node.write([record_batch!(("n", Int64, [10]), ("extra", Int64, [1])).unwrap()]).await;
    export.fails_with(r#"they have a column "extra", which the first rows lack"#);

    let rows = Export::consume(&node, "parquet", &["--idle", "0s"]).rows();
    assert_eq!(numbers_of(&rows), Vec::from_iter(0..11));
    assert_eq!(rows["extra"].null_count(), 10);
}

#[test]
fn a_url_is_refused_wherever_a_local_path_is_written_to() {
    let node = TestNode::start();
    let folder = tempfile::tempdir().unwrap();
    let run = |command: &mut Command| Ran::of(command.current_dir(&folder), "");
    let consume = ["consume", "--topic", "t", "--group", "g", "--save-dir"];
    for arguments in [&consume[..], &["serve", "--listen", "127.0.0.1:0", "--data"]] {
        run(node.command(arguments).arg("s3://bucket/x")).fails_with("it is a URL");
    }
    run(node.command(&consume).args(["out", "-o", "parquet"]))
        .fails_with("--save-dir saves TsFiles");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
