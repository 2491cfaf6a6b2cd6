//! The inside of a Kafka record: zigzag varints, and byte strings after their length, which is -1
//! for null. The column `hdrs` holds headers in that form: a count, and then each name and value.

use integer_encoding::VarInt;

/// The blobs that a record becomes: its key, its headers and its value.
pub const COLUMNS: [&str; 3] = ["key", "hdrs", "val"];

pub fn number(input: &mut &[u8]) -> Option<i64> {
    let (number, length) = i64::decode_var(input)?;
    input.split_off(..length).map(|_| number)
}

pub fn bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match number(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// Shows `visit` each header's name and value. None if the headers are malformed.
pub fn headers<'a>(
    mut input: &'a [u8],
    mut visit: impl FnMut(&str, Option<&'a [u8]>),
) -> Option<()> {
    for _ in 0..usize::try_from(number(&mut input)?).ok()? {
        visit(str::from_utf8(bytes(&mut input)??).ok()?, bytes(&mut input)?);
    }
    input.is_empty().then_some(())
}

pub fn are_headers(input: &[u8]) -> bool {
    headers(input, |_, _| ()).is_some()
}

pub fn put_number(out: &mut Vec<u8>, number: i64) {
    let mut encoded = [0; 10];
    let length = number.encode_var(&mut encoded);
    out.extend_from_slice(&encoded[..length]);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_number(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}
