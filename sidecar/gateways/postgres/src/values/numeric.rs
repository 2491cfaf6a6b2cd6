//! The binary format of `numeric`: a header, and then digits in base 10,000.

use bytes::{Buf, BufMut, BytesMut};

const NEGATIVE: u16 = 0x4000;
/// A number with more digits on either side of its point fits no decimal type.
const MAX_GROUPS: i32 = 20;

/// `text` is a decimal number without an exponent.
pub(super) fn encode(text: &str, out: &mut BytesMut) {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let whole_width = whole.len().next_multiple_of(4);
    let fraction_width = fraction.len().next_multiple_of(4);
    let digits = format!("{whole:0>whole_width$}{fraction:0<fraction_width$}");
    let group =
        |digits: &[u8]| digits.iter().fold(0, |value, digit| value * 10 + u16::from(digit & 0xf));
    let groups: Vec<_> = digits.as_bytes().chunks(4).map(group).collect();
    let start = groups.iter().position(|group| *group != 0).unwrap_or(0);
    let end = groups.iter().rposition(|group| *group != 0).map_or(0, |last| last + 1);
    out.put_u16((end - start) as u16);
    out.put_i16((whole_width / 4) as i16 - 1 - start as i16);
    out.put_u16(if text.starts_with('-') { NEGATIVE } else { 0 });
    out.put_u16(fraction.len() as u16);
    groups[start..end].iter().for_each(|group| out.put_u16(*group));
}

/// The number as text. `None` for NaN, an infinity, or bytes that are no number.
pub(super) fn decode(mut bytes: &[u8]) -> Option<String> {
    let count = bytes.try_get_u16().ok()?;
    let weight = i32::from(bytes.try_get_i16().ok()?);
    let sign = bytes.try_get_u16().ok().filter(|sign| [0, NEGATIVE].contains(sign))?;
    let scale = i32::from(bytes.try_get_u16().ok()?);
    let groups: Vec<_> = (0..count)
        .map(|_| bytes.try_get_u16().ok().filter(|group| *group < 10_000))
        .collect::<Option<_>>()?;
    if weight > MAX_GROUPS || scale > 4 * MAX_GROUPS {
        return None;
    }
    let digits = |power: i32| {
        format!(
            "{:04}",
            usize::try_from(weight - power).ok().and_then(|index| groups.get(index)).unwrap_or(&0)
        )
    };
    let whole: String = (0..=weight.max(0)).rev().map(digits).collect();
    let fraction: String = (1..=MAX_GROUPS).map(|place| digits(-place)).collect();
    Some(format!(
        "{}{whole}.{}",
        if sign == NEGATIVE { "-" } else { "" },
        &fraction[..scale as usize]
    ))
}
