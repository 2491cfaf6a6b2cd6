//! Values in PostgreSQL's two formats, text and binary.

mod decode;
mod encode;
mod format;
mod numeric;
#[cfg(test)]
mod tests;

pub(crate) use decode::{declared_type, decode_parameter};
pub(crate) use encode::encode_rows;
pub(crate) use format::Formats;
