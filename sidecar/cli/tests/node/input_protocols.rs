//! The command, HTTP and Flight read input alike, on a node and through a forwarder.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use arrow::array::record_batch;

use crate::{
    flight::{frames, put},
    forwarding::forwarder,
    support::*,
};

/// 2024-05-01 10:00 in UTC.
const TEN_O_CLOCK_MS: &str = "1714557600000";
const EXPORT: &str = "Meter 7\nwhen;level;raw\n01/05/2024 12:00;1,234;x\n01/05/2024 12:00;off;y\n";

/// A node or a forwarder, with its HTTP address.
pub(crate) struct Target {
    pub(crate) node: TestNode,
    http: String,
}

impl Target {
    pub(crate) fn both() -> [Self; 2] {
        let http = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let node = TestNode::start_with(vec!["--http".into(), http[0].clone()]);
        let forwarder = forwarder(&node, &["--http", &http[1]]);
        let [first, second] = http;
        [Self { node, http: first }, Self { node: forwarder, http: second }]
    }

    /// Posts CSV, and returns the response's body.
    pub(crate) fn post(&self, table_and_parameters: &str, csv: &str) -> String {
        let mut connection = TcpStream::connect(&self.http).unwrap();
        let headers = format!("Content-Type: text/csv\r\nContent-Length: {}", csv.len());
        write!(
            connection,
            "POST /v1/write/db/{table_and_parameters} HTTP/1.0\r\n{headers}\r\n\r\n{csv}"
        )
        .unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).unwrap();
        response.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    #[track_caller]
    fn await_rows(&self, table: &str, levels: &[&str]) {
        let rows = levels
            .iter()
            .enumerate()
            .map(|(offset, level)| format!("{offset},{TEN_O_CLOCK_MS},{level}"));
        eventually(|| self.node.try_sql(&format!("(scan all from {table})")).succeeded);
        self.node
            .await_lines(&format!("(scan all from {table})"), &rows.collect::<Vec<_>>().join(" "));
    }
}

#[test]
fn each_flag_is_an_http_parameter() {
    let targets = Target::both();
    let parameters = "time-column=when&time-format=%25d/%25m/%25Y+%25H:%25M&time-zone=Europe/Berlin&null=off&decimal=,&header-line=2&drop=raw";
    for (target, table) in targets.iter().zip(["direct", "forwarded"]) {
        assert!(target.post(table, EXPORT).contains("--time-column"));
        assert!(
            target
                .post(&format!("{table}?decimal=x"), EXPORT)
                .contains("decimal: the decimal mark")
        );
        assert!(target.post(&format!("{table}?records=data"), EXPORT).contains("is for JSON only"));
        let response = target.post(&format!("{table}?{parameters}"), EXPORT);
        assert!(
            response.starts_with(r#"{"rows":2,"notes":["line 1 is above the header"#),
            "{response}"
        );
        targets[0].await_rows(table, &["1.234", "null"]);
    }
}

#[tokio::test]
async fn a_streams_settings_apply_over_every_protocol() {
    let targets = Target::both();
    let input = "input: {timeColumn: when, timeFormat: '%d/%m/%Y %H:%M', timeZone: Europe/Berlin, \
        nullWords: ['off'], decimal: ',', drop: [raw]}";
    for (target, table) in targets.iter().zip(["direct", "forwarded"]) {
        targets[0]
            .node
            .apply("Stream", table, &format!("database: db, table: {table}, {input}"))
            .rows();
        assert!(target.post(table, EXPORT).starts_with(r#"{"rows":2"#));
        target.node.run(&["write", &format!("db.{table}")], EXPORT).rows();
        let batch = record_batch!(
            ("when", Utf8, ["01/05/2024 12:00"]),
            ("level", Float64, [7.5]),
            ("raw", Int32, [1])
        );
        put(&target.node, frames(&["db", table], vec![batch.unwrap()]).await).await.unwrap();
        targets[0].await_rows(table, &["1.234", "null", "1.234", "null", "7.5"]);
    }
}

#[tokio::test]
async fn a_flight_batch_finds_its_time_or_is_refused() {
    let targets = Target::both();
    for (target, table) in targets.iter().zip(["direct", "forwarded"]) {
        let send = async |batch| put(&target.node, frames(&["db", table], vec![batch]).await).await;
        let unnamed = record_batch!(("valid", Utf8, ["2024-05-01"])).unwrap();
        assert!(send(unnamed).await.unwrap_err().to_string().contains("holds times"));
        let blank = record_batch!(("ts", Int64, [Some(1_714_557_600), None])).unwrap();
        assert!(send(blank).await.unwrap_err().to_string().contains("the time is blank"));
        send(record_batch!(("level", Float64, [7.5]), ("ts", Int64, [1_714_557_600])).unwrap())
            .await
            .unwrap();
        targets[0].await_rows(table, &["7.5"]);
    }
}
