//! The encoding of records, commands and messages, which is MessagePack.
//!
//! Stored values have their fields by position and their enum variants by name. So a struct may
//! gain trailing `#[serde(default)]` fields, and an enum may gain variants, without a migration.
//! Reordering fields or renaming a variant changes the format. An older version cannot read a value
//! that has gained a field, so none may be written while such a node is still in the cluster:
//! `feature.rs` in `runnel-catalog` says how to hold one back.

use std::any::type_name;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Error, Result};

/// Encodes fields by position, as everything that is stored has them.
pub fn encode<T: Serialize>(value: &T) -> Result<Bytes> {
    Ok(rmp_serde::to_vec(value)?.into())
}

/// Encodes fields by name. The result is larger, but a version that lacks some of the fields can
/// still read it, which matters when two versions meet in an upgrade.
pub fn encode_with_names<T: Serialize>(value: &T) -> Result<Bytes> {
    Ok(rmp_serde::to_vec_named(value)?.into())
}

/// Decodes either encoding. Fails with [`Error::Damaged`].
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes)
        .map_err(|cause| Error::Damaged(format!("cannot read a {}: {cause}", type_name::<T>())))
}
