//! Weighs a protobuf message before it is decoded. Two bytes of it can become a struct of hundreds.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use runnel_model::{Invalid, invalid};

const MAX_DEPTH: usize = 64;

/// A kind of message, in just enough detail to tell what it takes in memory.
pub(crate) enum Shape {
    /// The size of its struct, and the numbers and shapes of the fields that are not scalars or strings.
    Message(usize, &'static [(u32, &'static Self)]),
    /// A list of varints, each of which takes eight bytes.
    Varints,
}

/// Decodes a message of this shape, unless that would take over `limit_bytes`.
pub(crate) fn decode<T: prost::Message + Default>(
    bytes: &[u8],
    shape: &Shape,
    limit_bytes: usize,
) -> Result<Option<T>, Invalid> {
    let weight = weigh(bytes, shape, 0)
        .ok_or_else(|| invalid!("the body is not valid protobuf, or is nested too deeply"))?;
    let decoded = (bytes.len() + weight <= limit_bytes).then(|| T::decode(bytes)).transpose();
    decoded.map_err(|cause| invalid!("{cause}"))
}

fn weigh(mut bytes: &[u8], shape: &Shape, depth: usize) -> Option<usize> {
    let &Shape::Message(mut weight, fields) = shape else {
        return Some(bytes.len() * size_of::<u64>());
    };
    while !bytes.is_empty() {
        let (number, kind) = decode_key(&mut bytes).ok().filter(|_| depth < MAX_DEPTH)?;
        match fields.iter().find(|(known, _)| *known == number) {
            Some((_, inner)) if kind == WireType::LengthDelimited => {
                let length = decode_varint(&mut bytes).ok()?.try_into().ok()?;
                weight += weigh(bytes.split_off(..length)?, inner, depth + 1)?;
            }
            _ => skip_field(kind, number, &mut bytes, DecodeContext::default()).ok()?,
        }
    }
    Some(weight)
}
