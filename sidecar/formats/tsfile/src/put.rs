//! Writes the format's primitive types. Fixed-width numbers are big-endian, as [`BufMut`] writes
//! them.

use bytes::BufMut;
use integer_encoding::VarInt;

pub(crate) trait Put: BufMut {
    /// Writes LEB128, in zigzag form if the type is signed.
    fn put_varint(&mut self, number: impl VarInt) {
        let mut bytes = [0; 10];
        let length = number.encode_var(&mut bytes);
        self.put_slice(&bytes[..length]);
    }

    fn put_text(&mut self, text: impl AsRef<[u8]>) {
        self.put_varint(text.as_ref().len() as i32);
        self.put_slice(text.as_ref());
    }

    /// Writes text after a 32-bit length, which is its form in statistics and in the footer's
    /// columns.
    fn put_wide_text(&mut self, text: impl AsRef<[u8]>) {
        self.put_i32(text.as_ref().len() as i32);
        self.put_slice(text.as_ref());
    }

    /// Bit-packs the numbers in `width` bits each, most significant bit first. The last byte is
    /// padded with zeros.
    fn put_packed(&mut self, numbers: impl Iterator<Item = u64>, width: u32) {
        let mut pending = 0_u128;
        let mut pending_bits = 0;
        for number in numbers {
            pending = pending << width | u128::from(number);
            pending_bits += width;
            while pending_bits >= 8 {
                pending_bits -= 8;
                self.put_u8((pending >> pending_bits) as u8);
            }
        }
        if pending_bits > 0 {
            self.put_u8((pending << (8 - pending_bits)) as u8);
        }
    }
}

impl Put for Vec<u8> {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn packed_numbers_are_their_binary_digits_in_a_row(numbers: Vec<u64>, width in 1..=64_usize) {
            let numbers = numbers.iter().map(|number| number >> (64 - width));
            let mut packed = Vec::new();
            packed.put_packed(numbers.clone(), width as u32);

            let expected: String = numbers.map(|number| format!("{number:0width$b}")).collect();
            let padded = expected.len().next_multiple_of(8);
            let bits: String = packed.iter().map(|byte| format!("{byte:08b}")).collect();
            prop_assert_eq!(bits, format!("{expected:0<padded$}"));
        }
    }
}
