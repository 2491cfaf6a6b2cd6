//! Records as bytes. MessagePack lets a struct gain trailing `#[serde(default)]` fields, and an
//! enum gain variants, without a migration.

use std::any::type_name;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Result};

pub fn encode<T: Serialize>(value: &T) -> Result<Bytes> {
    Ok(rmp_serde::to_vec(value)?.into())
}

/// Larger, but also readable by a version that lacks some of the fields.
pub fn encode_with_names<T: Serialize>(value: &T) -> Result<Bytes> {
    Ok(rmp_serde::to_vec_named(value)?.into())
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes)
        .map_err(|cause| Error::Damaged(format!("cannot read a {}: {cause}", type_name::<T>())))
}
