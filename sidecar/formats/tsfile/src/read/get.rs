//! Reads the primitive types that [`Put`](crate::put::Put) writes. A length in the file is never
//! trusted for an allocation: memory grows only as the bytes are read.

use std::{
    fmt::Display,
    io::{self, BufRead, Read},
};

use integer_encoding::{VarInt, VarIntReader};
use runnel_model::{Invalid, invalid};

pub(super) trait Get: BufRead + Sized {
    fn get_array<const N: usize>(&mut self) -> Result<[u8; N], Invalid> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    fn get_u8(&mut self) -> Result<u8, Invalid> {
        self.get_array().map(u8::from_be_bytes)
    }

    fn get_u32(&mut self) -> Result<u32, Invalid> {
        self.get_array().map(u32::from_be_bytes)
    }

    fn get_u64(&mut self) -> Result<u64, Invalid> {
        self.get_array().map(u64::from_be_bytes)
    }

    fn get_i64(&mut self) -> Result<i64, Invalid> {
        self.get_array().map(i64::from_be_bytes)
    }

    fn get_varint<T: VarInt>(&mut self) -> Result<T, Invalid> {
        self.read_varint().map_err(unreadable)
    }

    fn get_bytes(&mut self, length: impl TryInto<u64>) -> Result<Vec<u8>, Invalid> {
        let length = length.try_into().map_err(|_| invalid!("a length is negative"))?;
        let mut bytes = Vec::new();
        match self.by_ref().take(length).read_to_end(&mut bytes).map_err(unreadable)? {
            count if count as u64 == length => Ok(bytes),
            _ => Err(unreadable(io::ErrorKind::UnexpectedEof.into())),
        }
    }

    fn get_blob(&mut self) -> Result<Vec<u8>, Invalid> {
        let length: i32 = self.get_varint()?;
        self.get_bytes(length)
    }

    fn get_text(&mut self) -> Result<String, Invalid> {
        utf8(self.get_blob()?)
    }

    fn get_wide_text(&mut self) -> Result<String, Invalid> {
        let length = self.get_u32()?;
        utf8(self.get_bytes(length)?)
    }

    /// Reads a device's id: the table's name, and then the tags without trailing nulls.
    fn get_device_id(&mut self, tag_count: usize) -> Result<Vec<Option<String>>, Invalid> {
        let count: usize = self.get_varint()?;
        require((1..=1 + tag_count).contains(&count), "a device has more tags than its table")?;
        let segment = |_| match self.get_varint::<i32>()? {
            -1 => Ok(None),
            length => utf8(self.get_bytes(length)?).map(Some),
        };
        (0..count).map(segment).collect()
    }

    /// Reads `count` bit-packed numbers of `width` bits each. `width` must be at most 64.
    fn get_packed(&mut self, count: u32, width: u32) -> Result<Vec<u64>, Invalid> {
        let mut pending = 0_u128;
        let mut pending_bits = 0;
        let number = |_| {
            while pending_bits < width {
                pending = pending << 8 | u128::from(self.get_u8()?);
                pending_bits += 8;
            }
            pending_bits -= width;
            Ok((pending >> pending_bits & ((1 << width) - 1)) as u64)
        };
        (0..count).map(number).collect()
    }

    fn peek(&mut self) -> Result<Option<u8>, Invalid> {
        Ok(self.fill_buf().map_err(unreadable)?.first().copied())
    }
}

impl<R: BufRead> Get for R {}

/// Fails with the message `otherwise` unless the condition holds.
pub(super) fn require(condition: bool, otherwise: impl Display) -> Result<(), Invalid> {
    if condition { Ok(()) } else { Err(Invalid(otherwise.to_string())) }
}

pub(super) fn unreadable(cause: io::Error) -> Invalid {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => invalid!("a part of it ends too soon"),
        _ => invalid!("{cause}"),
    }
}

fn utf8(bytes: Vec<u8>) -> Result<String, Invalid> {
    String::from_utf8(bytes).map_err(|_| invalid!("it has text that is not UTF-8"))
}
