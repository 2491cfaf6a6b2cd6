//! The format's primitives. Fixed-width numbers are big-endian, as [`BufMut`] writes them.

use bytes::BufMut;
use integer_encoding::VarInt;

pub(crate) trait Put: BufMut {
    /// LEB128, in zigzag form if the type is signed.
    fn put_varint(&mut self, number: impl VarInt) {
        let mut bytes = [0; 10];
        let length = number.encode_var(&mut bytes);
        self.put_slice(&bytes[..length]);
    }

    fn put_text(&mut self, text: impl AsRef<[u8]>) {
        self.put_varint(text.as_ref().len() as i32);
        self.put_slice(text.as_ref());
    }

    /// Text after a length of fixed width, as statistics and the footer's columns have it.
    fn put_wide_text(&mut self, text: impl AsRef<[u8]>) {
        self.put_i32(text.as_ref().len() as i32);
        self.put_slice(text.as_ref());
    }

    /// `width` bits of each number, the highest first, and then zeros to the end of the byte.
    fn put_packed(&mut self, numbers: impl Iterator<Item = u64>, width: u32) {
        let (mut waiting, mut waiting_bits) = (0_u128, 0);
        for number in numbers {
            (waiting, waiting_bits) = (waiting << width | u128::from(number), waiting_bits + width);
            while waiting_bits >= 8 {
                waiting_bits -= 8;
                self.put_u8((waiting >> waiting_bits) as u8);
            }
        }
        if waiting_bits > 0 {
            self.put_u8((waiting << (8 - waiting_bits)) as u8);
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
