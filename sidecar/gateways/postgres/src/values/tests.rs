use arrow::{array::RecordBatch, compute::cast};
use proptest::prelude::*;
use runnel_sql::PostgresType::{self, *};

use super::*;

const ZONE: &str = "Asia/Kolkata";

fn encoded(value: &arrow::array::ArrayRef, is_binary: bool) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([("value", value.clone())]).unwrap();
    encode_rows(&batch, &Formats::new(vec![is_binary.into()]), &ZONE.into()).unwrap()[0].data[4..]
        .to_vec()
}

#[test]
fn a_value_reads_back_from_both_formats() {
    let cases = [
        (Bool, "t"),
        (Bytea, "\\x00ff"),
        (Int8, "-9223372036854775808"),
        (Text, "é"),
        (Float4, "0.1"),
        (Float8, "-Infinity"),
        (Float8, "NaN"),
        (Float8, "3"),
        (Date, "1969-12-31"),
        (Time, "23:59:59.000001"),
        (Timestamp, "1969-12-31 23:59:59.999999"),
        (Timestamptz, "2026-03-01 05:30:00+05:30"),
        (Numeric, "-0.00001"),
        (Numeric, "10000"),
        (Numeric, "0.00"),
    ];
    for (kind, text) in cases {
        let value = decode_parameter(Some(text.as_bytes()), kind, false, ZONE).unwrap();
        let again = decode_parameter(Some(&encoded(&value, true)), kind, true, ZONE).unwrap();
        assert_eq!(String::from_utf8(encoded(&again, false)).unwrap(), text);
    }
}

proptest! {
    #[test]
    fn a_decimal_reads_back_from_its_binary_format(text in "-?[1-9][0-9]{0,17}(\\.[0-9]{1,20})?|0\\.0{0,12}[0-9]{1,9}") {
        let value = decode_parameter(Some(text.as_bytes()), Numeric, false, ZONE).unwrap();
        let again = decode_parameter(Some(&encoded(&value, true)), Numeric, true, ZONE).unwrap();
        prop_assert_eq!(&cast(&again, value.data_type()).unwrap(), &value);
        prop_assert_eq!(encoded(&again, false), text.as_bytes());
    }

    #[test]
    fn any_bytes_give_one_value_or_an_error(bytes in prop::collection::vec(any::<u8>(), 0..17), is_binary: bool) {
        for kind in (0..2_000).filter_map(PostgresType::with_oid) {
            prop_assert!(decode_parameter(Some(&bytes), kind, is_binary, ZONE).ok().is_none_or(|value| value.len() == 1));
        }
    }
}
