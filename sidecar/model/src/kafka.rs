//! The encoding of the fields inside a Kafka record.
//!
//! A number is a zigzag varint. A byte string follows its length, which is -1 for null. The column
//! `hdrs` holds a record's headers in this encoding: a count, and then each name and value.

use integer_encoding::VarInt;

/// The blob columns in which a record is stored: its key, its headers and its value.
pub const COLUMNS: [&str; 3] = ["key", "hdrs", "val"];

/// Reads a number, and advances `input`. Returns `None` if the input is malformed.
pub fn number(input: &mut &[u8]) -> Option<i64> {
    let (number, length) = i64::decode_var(input)?;
    input.split_off(..length).map(|_| number)
}

/// Reads a byte string, and advances `input`. Returns `Some(None)` for null, and `None` if the
/// input is malformed.
pub fn bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match number(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// Calls `visit` with each header's name and value. Returns `None` if the headers are malformed.
pub fn headers<'a>(
    mut input: &'a [u8],
    mut visit: impl FnMut(&str, Option<&'a [u8]>),
) -> Option<()> {
    for _ in 0..usize::try_from(number(&mut input)?).ok()? {
        visit(str::from_utf8(bytes(&mut input)??).ok()?, bytes(&mut input)?);
    }
    input.is_empty().then_some(())
}

/// Whether `input` is a well-formed list of headers.
pub fn are_headers(input: &[u8]) -> bool {
    headers(input, |_, _| ()).is_some()
}

/// Appends a number to `out`.
pub fn put_number(out: &mut Vec<u8>, number: i64) {
    let mut encoded = [0; 10];
    let length = number.encode_var(&mut encoded);
    out.extend_from_slice(&encoded[..length]);
}

/// Appends a byte string, or null, to `out`.
pub fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_number(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
