//! `runnel write --resume`.

use std::{
    io::Write,
    ops::Range,
    process::{Command, Stdio},
};

use crate::support::*;

fn lines(numbers: Range<i64>) -> String {
    itertools::join(numbers.map(|n| format!("d{},{n}\n", n % 7)), "")
}

fn token_in(stderr: &str) -> &str {
    stderr.rsplit_once("--resume ").unwrap_or_else(|| panic!("no token in {stderr:?}")).1.trim()
}

#[test]
fn a_mended_file_goes_on_where_it_failed_and_another_is_refused() {
    let node = TestNode::with_stream(3);
    let file = |last: &str| format!("device,n\n{}{last}\n", lines(0..20_000));
    let failed = node.run(&["write", "db.rows"], file("a,many"));
    let resume =
        |stream, input| node.run(&["write", stream, "--resume", token_in(&failed.stderr)], input);

    resume("db.other", file("a,20000")).fails_with("token is not for db.other");
    resume("db.rows", file("a,20000").replacen("d1,1\n", "d1,2\n", 1)).fails_with("are not those");
    resume("db.rows", "device,n\nd0,0\n".into()).fails_with("are not those");
    resume("db.rows", file("a,20000")).rows();
    assert_eq!(sorted(node.stored()), sorted(0..=20_000));

    // A second use of the token must not be taken for a repeat of the first.
    resume("db.rows", file("a,20000\na,20001")).rows();
    assert!(node.stored().contains(&20_001));
}

#[test]
fn batches_that_were_stored_but_never_acknowledged_are_not_stored_again() {
    let node = TestNode::with_stream(3);
    let signal = |name: &str, pid: u32| {
        let kill = format!("kill -{name} {pid}");
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    };
    let mut write = node.command(&["write", "db.rows"]);
    let mut write = write.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = write.stdin.take().unwrap();
    write!(pipe, "device,n\n{}", lines(0..10)).unwrap();
    eventually(|| node.stored().len() == 10);

    // The pipe and the reader's queue hold less than this, so some of it has been sent.
    signal("STOP", node.pid());
    pipe.write_all(lines(10..60_000).as_bytes()).unwrap();
    signal("INT", write.id());
    let stderr = String::from_utf8(write.wait_with_output().unwrap().stderr).unwrap();
    signal("CONT", node.pid());
    assert!(stderr.contains("interrupted\nthe first 10 rows were written"), "{stderr}");

    let whole = format!("device,n\n{}", lines(0..70_000));
    let resume = |input| node.run(&["write", "db.rows", "--resume", token_in(&stderr)], input);
    resume(whole.replacen(",11\n", ",-1\n", 1)).fails_with("are not those");
    resume(whole).rows();
    assert_eq!(sorted(node.stored()), sorted(0..70_000));
}
