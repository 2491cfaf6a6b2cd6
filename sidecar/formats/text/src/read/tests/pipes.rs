//! Input that is read once, as it arrives.

use std::io::{self, Read};

use super::*;

/// Stands in for a pipe that stays open: each read returns one part, and after the last part it
/// fails.
struct OpenPipe<'a>(std::slice::Iter<'a, &'a str>, &'a [u8]);

impl Read for OpenPipe<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_empty() {
            self.1 = self.0.next().ok_or(io::Error::other("would wait"))?.as_bytes();
        }
        self.1.read(buffer)
    }
}

/// Reads `parts` with each record as its own chunk. Returns the rows that became ready after each
/// record, and the error that ended the reading.
fn read_pipe(setup: &Setup, parts: &[&str]) -> (Vec<String>, String) {
    let rules = setup.rules();
    let mut chunker = Chunker::new(rules.clone());
    let mut lookahead = Lookahead::new(Converter::new(rules.clone()));
    let mut ready = Vec::new();
    let end = Parser::new(rules, None).live().records(
        &mut OpenPipe(parts.iter(), &[]),
        &drop,
        &mut |record| {
            chunker.push(record)?;
            lookahead.push(chunker.take().unwrap(), &drop)?;
            ready.push(
                std::iter::from_fn(|| lookahead.pop()).map(|(batch, _)| render(&batch)).join(" | "),
            );
            Ok(())
        },
    );
    (ready, end.unwrap_err().0)
}

#[test]
fn the_first_row_does_not_wait_for_the_second() {
    for parts in [
        &["\n", "a;b\n", "1;2\n"][..],
        &["Title\n", "a;b\n", "1;2\n"],
        &["\r\n", "{\"a\":1,\"b\":2}\n"],
        &["a,b\r", "\n1,2\r\n"],
    ] {
        assert_eq!(read_pipe(&with(""), parts).0, ["a=1 b=2"], "{parts:?}");
    }
    assert_eq!(read_pipe(&with(""), &["a,b\nx,y\n"]).0, ["a='x' b='y'"]);
    assert_eq!(read_pipe(&with(""), &["time,a\n", ",degC\n", "2024-05-01,1\n"]).0, ["00:00 a=1"]);
}

#[test]
fn rows_wait_while_later_ones_may_settle_them() {
    let dates = ["time,n\n01/05/2024,1\n", "13/05/2024,2\n"];
    assert_eq!(read_pipe(&with(""), &dates).0, ["", "00:00 n=1 | 2024-05-13T00:00 n=2"]);
    assert_eq!(
        read_pipe(&with(""), &["a;b\n1,234;1\n", "4,5;2\n"]).0,
        ["", "a=1.234 b=1 | a=4.5 b=2"]
    );
    let night = ["time\n2024-10-27T02:30\n", "2024-10-27T02:00\n"];
    assert_eq!(
        read_pipe(&with("time-zone=Europe/Berlin"), &night).0,
        ["", "2024-10-27T00:30 | 2024-10-27T01:00"]
    );
}

#[test]
fn a_late_row_that_contradicts_the_reading_is_refused() {
    for (first, late, cause) in [
        ("zip,n\n90210,1\n", "01234,2\n", "line 3, column \"zip\": \"01234\" has a leading zero"),
        ("time,n\n1714557600,1\n", "1714557600000,2\n", "those before it are in s"),
        ("time,n\n24/05/21,1\n", "24/05/22,2\n", "the year first"),
        ("time,n\n05/05/24,1\n", "05/06/24,2\n", "the day or the month first"),
        ("a;n\n4,5;1\n", "4.5;2\n", "--decimal"),
        ("{\"n\":1}\n", "{\"n\":2,\"ts\":1714557600}\n", "have their time in \"ts\""),
        ("a;b\n1.234;4\n", "1.234;4,5\n", "another decimal mark"),
        ("Logger,B2\nSite,North\n", "time,temp\n", "give --header-line 3"),
    ] {
        let (ready, end) = read_pipe(&with(""), &[first, late]);
        assert!(ready.len() == 1 && end.contains(cause), "{ready:?} {end}");
    }
}

#[test]
fn the_wait_for_a_decision_is_bounded() {
    let rules = with("").rules();
    let row = format!("01/05/2024,{}\n", "x".repeat(1 << 20));
    let mut lookahead = Lookahead::new(Converter::new(rules.clone()));
    let mut input = io::Cursor::new(format!("time,text\n{}13/05/2024,x\n", row.repeat(40)));
    let error = Parser::new(rules, None)
        .chunks(&mut input, &drop, &mut |chunk| lookahead.push(chunk, &drop));
    assert!(
        error.unwrap_err().0.contains("the day or the month first") && lookahead.pop().is_none()
    );
}

#[test]
fn a_quote_left_open_does_not_swallow_an_endless_input() {
    let mut endless = b"a,b\n1,\"".chain(io::repeat(b'x'));
    let error = Parser::new(with("").rules(), None)
        .live()
        .records(&mut endless, &drop, &mut |_| Ok(()))
        .unwrap_err();
    assert!(error.0.starts_with("cannot read line 2: it is over the limit"), "{error}");
}

#[test]
fn the_digest_tells_cells_and_columns_apart() {
    let digest = |input: &str| {
        let mut digest = 0;
        let mut keep = |chunk: Chunk| {
            digest = chunk.digest;
            Ok(())
        };
        Parser::new(with("").rules(), None)
            .chunks(&mut input.as_bytes(), &drop, &mut keep)
            .unwrap();
        digest
    };
    assert!(
        ["a,b\n1,23\n", "b,a\n1,23\n", "a,b\n12,3\n", "{\"a\":2,\"b\":34}", "{\"a\":23,\"b\":4}"]
            .map(digest)
            .iter()
            .all_unique()
    );
    assert_eq!(digest("a,b\r\n1,2"), digest("a,b\n1,2\n"));
}
