//! What has changed between format 1 and format 2.
//!
//! A struct is stored as an array of its fields, and an enum as a map from its variant's name to
//! that variant's contents. Each function returns `None` if the value needs no change.

use bytes::Bytes;
use rmpv::Value;
use runnel_storage::{Error, Result};

/// The feature version of a cluster, and of each of its nodes, that has only ever run 0.1.0.
const FEATURE_VERSION: u32 = 1;

/// The old and the new name of each kind of catalog record that was renamed.
const RENAMED_RECORDS: [(&str, &str); 2] = [("Roster", "GroupMembers"), ("Tenancy", "GroupUser")];

/// The same for a region's commands.
const RENAMED_COMMANDS: [(&str, &str); 4] = [
    ("Advance", "AdvanceClocks"),
    ("Bookmark", "CommitOffsets"),
    ("ForgetClients", "ForgetProducers"),
    ("Sweep", "DeleteExpiredRows"),
];

// The number of fields that these structs had in format 1. Each has gained one at its end.
const TOPOLOGY_FIELDS: usize = 5;
const MEMBER_FIELDS: usize = 3;
const KNOWN_STREAM_FIELDS: usize = 2;

/// The position of a flag that every stream now has. Its input settings take that place.
const STREAM_SERVES_KAFKA: usize = 9;
// The positions of the fields that lead to a stream's `advanceWhenIdle`, whose default is now true.
const STREAM_WATERMARK: usize = 8;
const WATERMARK_ADVANCES_WHEN_IDLE: usize = 2;

/// The prefix of the keys under which a forwarder remembers its cluster's streams.
pub(crate) const KNOWN_STREAMS: &[u8] = b"s";

/// Rewrites a value in the catalog's state: the topology, or a record.
pub(crate) fn catalog_value(key: &[u8], value: &[u8]) -> Result<Option<Bytes>> {
    match key {
        b"t" => rewrite(value, topology),
        // A record is stored as a pair of its id and itself.
        [b'r', ..] => rewrite(value, |pair| record(field(pair, 1)?)),
        _ => Ok(None),
    }
}

/// Rewrites a transaction in the catalog's Raft log, which has a header, the changed records and
/// perhaps a topology.
pub(crate) fn catalog_command(command: &[u8]) -> Result<Option<Bytes>> {
    rewrite(command, |transaction| {
        for change in fields(field(transaction, 1)?)? {
            if_present(field(change, 1)?, record)?;
        }
        if_present(field(transaction, 2)?, topology)
    })
}

/// Rewrites an entry of a region's Raft log, which is a pair of a catalog version and a command. A
/// region's state needs no change.
pub(crate) fn region_command(command: &[u8]) -> Result<Option<Bytes>> {
    rewrite(command, |versioned| {
        let (name, _) = variant(field(versioned, 1)?)?;
        rename(name, &RENAMED_COMMANDS);
        Ok(())
    })
}

/// Rewrites what a forwarder remembers of one stream, which is nil if the stream does not exist.
pub(crate) fn known_stream(value: &[u8]) -> Result<Option<Bytes>> {
    rewrite(value, |stream| {
        if_present(stream, |stream| append_field(stream, KNOWN_STREAM_FIELDS, no_input_settings()))
    })
}

fn record(record: &mut Value) -> Result<()> {
    let (kind, contents) = variant(record)?;
    rename(kind, &RENAMED_RECORDS);
    if kind.as_str() == Some("Stream") && field(contents, STREAM_SERVES_KAFKA)?.is_bool() {
        // 0.1.0 stored its default like a choice. A Stream that really says false is declared again.
        *field(field(contents, STREAM_WATERMARK)?, WATERMARK_ADVANCES_WHEN_IDLE)? = true.into();
        *field(contents, STREAM_SERVES_KAFKA)? = no_input_settings();
    }
    Ok(())
}

fn topology(topology: &mut Value) -> Result<()> {
    let Value::Map(members) = field(topology, 2)? else { return Err(unexpected("a map of nodes")) };
    for (_, member) in members {
        append_field(member, MEMBER_FIELDS, FEATURE_VERSION.into())?;
    }
    append_field(topology, TOPOLOGY_FIELDS, FEATURE_VERSION.into())
}

/// Empty input settings as format 2 stores them: the time's column, format and zone, the null
/// words, the decimal mark, the key of the records, the columns to drop, and the choice for bad rows.
fn no_input_settings() -> Value {
    use Value::Nil;
    let empty_list = || Value::Array(Vec::new());
    Value::Array(vec![Nil, Nil, Nil, empty_list(), Nil, Nil, empty_list(), Nil])
}

/// Decodes `bytes` and applies `change`. Returns the new bytes if the value has changed.
fn rewrite(bytes: &[u8], change: impl FnOnce(&mut Value) -> Result<()>) -> Result<Option<Bytes>> {
    let old = decode(bytes)?;
    let mut new = old.clone();
    change(&mut new)?;
    if new == old {
        return Ok(None);
    }
    let mut encoded = Vec::new();
    rmpv::encode::write_value(&mut encoded, &new).map_err(std::io::Error::from)?;
    Ok(Some(encoded.into()))
}

fn decode(mut bytes: &[u8]) -> Result<Value> {
    rmpv::decode::read_value(&mut bytes).map_err(|_| unexpected("MessagePack"))
}

fn if_present(option: &mut Value, change: impl FnOnce(&mut Value) -> Result<()>) -> Result<()> {
    if option.is_nil() { Ok(()) } else { change(option) }
}

fn fields(value: &mut Value) -> Result<&mut Vec<Value>> {
    match value {
        Value::Array(fields) => Ok(fields),
        _ => Err(unexpected("an array")),
    }
}

fn field(value: &mut Value, index: usize) -> Result<&mut Value> {
    fields(value)?.get_mut(index).ok_or_else(|| unexpected("a longer array"))
}

/// Appends `added` to a struct that still has only its `old_count` fields.
fn append_field(value: &mut Value, old_count: usize, added: Value) -> Result<()> {
    let fields = fields(value)?;
    if fields.len() == old_count {
        fields.push(added);
    }
    Ok(())
}

/// The name and the contents of an enum's variant.
fn variant(value: &mut Value) -> Result<(&mut Value, &mut Value)> {
    let Value::Map(entries) = value else { return Err(unexpected("an enum")) };
    let (name, contents) = entries.first_mut().ok_or_else(|| unexpected("an enum"))?;
    Ok((name, contents))
}

fn rename(name: &mut Value, renamed: &[(&str, &str)]) {
    if let Some((_, new)) = renamed.iter().find(|(old, _)| name.as_str() == Some(old)) {
        *name = (*new).into();
    }
}

fn unexpected(expected: &str) -> Error {
    Error::Damaged(format!("a value of format 1 cannot be migrated: expected {expected}"))
}
