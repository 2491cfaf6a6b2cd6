//! Clients that are slow or have stalled, and what becomes of the others.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::support::*;

/// A node with little memory, and the address of its HTTP port.
fn small_node() -> (TestNode, String) {
    let http = format!("127.0.0.1:{}", free_port());
    (TestNode::start_with(["--memory", "64Mi", "--http", &http].map(String::from).into()), http)
}

/// Sends the head of a request whose body has `length` bytes.
fn begin(http: &str, path: &str, length: usize) -> TcpStream {
    let mut socket = TcpStream::connect(http).unwrap();
    socket.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    let headers = format!(
        "host: node\r\nconnection: close\r\ncontent-type: text/csv\r\ncontent-length: {length}"
    );
    write!(socket, "POST {path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    socket
}

fn finish(mut socket: TcpStream, rest: &str) -> String {
    socket.write_all(rest.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn unfinished_uploads_keep_no_memory_from_other_writers_and_are_stored_when_they_end() {
    let (_node, http) = small_node();
    let body = format!("text\n{}", format!("{}\n", "x".repeat(999)).repeat(3_000));
    let (start, rest) = body.split_at(10_000);
    let begin_upload = || begin(&http, "/v1/write/db/rows", body.len());
    let mut slow = [(); 5].map(|()| begin_upload());
    slow.iter_mut().for_each(|socket| socket.write_all(start.as_bytes()).unwrap());

    assert!(finish(begin_upload(), &body).contains(r#""rows":3000"#));
    for socket in slow {
        assert!(finish(socket, rest).contains(r#""rows":3000"#));
    }
}

#[tokio::test]
async fn a_stalled_query_loses_its_connection_once_others_need_its_memory() {
    let (node, http) = small_node();
    node.write((0..20).map(|_| ballast(1 << 20))).await;
    let query = "(scan all from db.rows)";
    let mut stalled = [(); 2].map(|()| begin(&http, "/v1/sql", query.len()));
    for socket in &mut stalled {
        socket.write_all(query.as_bytes()).unwrap();
        socket.read_exact(&mut [0]).unwrap();
    }

    node.write([ballast(100_000)]).await;
    assert_eq!(node.sql("(scan all from rows) -> (project offset)").len(), 21);
    let is_whole = |socket: &mut TcpStream| {
        let mut response = Vec::new();
        socket.read_to_end(&mut response).is_ok() && response.ends_with(b"\r\n0\r\n\r\n")
    };
    assert!(!stalled.iter_mut().all(is_whole));
}
