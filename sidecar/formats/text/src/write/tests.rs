use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int64Array,
    StringArray, TimestampNanosecondArray,
};
use proptest::prelude::*;
use runnel_csv::formula::unguard;
use runnel_model::{ColumnType, text, time::Precision};

use super::*;

fn cells_of(name: &str, column: ArrayRef) -> Cells {
    Cells::of(&RecordBatch::try_from_iter([(name, column)]).unwrap()).unwrap()
}

fn csv_of(text: &str, guard: FormulaGuard) -> String {
    let mut line = cells_of("a", Arc::new(StringArray::from(vec![text]))).csv_lines(false, guard);
    line.pop();
    line
}

#[test]
fn text_is_quoted_if_it_would_read_back_as_something_else() {
    let layout = ["", " a", "a\u{a0}", "#1", "a,b", "a;b", "a|b", "a\tb", "a\nb"];
    let numbers = ["007", "-1.5", "4107E21", "1,5", "1 234", "1'234.5", ".5", "\u{2212}3"];
    let not_finite = ["NaN", "inf", "-Infinity", "-nan(ind)", "1.#INF"];
    let words = ["true", "FALSE", "NA", "N/A", "n/a", "#N/A", "null", "NULL"];
    let times = ["2024-05-01", "1/2/24", "May 2024", "2024-05-01T10:00:00Z", "9:30 PM"];
    for text in [&layout[..], &numbers, &not_finite, &words, &times].concat() {
        assert_eq!(csv_of(text, FormulaGuard::Off), format!("\"{text}\""));
    }
    for text in ["north", "a b", "e1", "7th", "a#1", "nano", "May", "größe"] {
        assert_eq!(csv_of(text, FormulaGuard::On), text);
    }
}

#[test]
fn formulas_are_guarded_in_text_blobs_and_names_but_not_in_numbers() {
    let columns: [(&str, ArrayRef); 5] = [
        ("=name", Arc::new(StringArray::from(vec![Some("=1+1"), Some("-5"), None]))),
        ("2024", Arc::new(Int64Array::from(vec![Some(-5), None, None]))),
        ("a,b", Arc::new(Float64Array::from(vec![-0.5, f64::NEG_INFINITY, f64::NAN]))),
        ("blob", Arc::new(BinaryArray::from(vec![Some(&[0xf8][..]), Some(&[]), None]))),
        ("day", Arc::new(Date32Array::from(vec![Some(0), None, None]))),
    ];
    let cells = Cells::of(&RecordBatch::try_from_iter(columns).unwrap()).unwrap();
    assert_eq!(
        cells.csv_lines(true, FormulaGuard::On),
        "'=name,2024,\"a,b\",blob,day\n'=1+1,-5,-0.5,'+A==,1970-01-01\n\"'-5\",,-inf,\"\",\n,,NaN,,\n"
    );
    assert_eq!(
        cells.csv_lines(true, FormulaGuard::Off),
        "=name,2024,\"a,b\",blob,day\n=1+1,-5,-0.5,+A==,1970-01-01\n\"-5\",,-inf,\"\",\n,,NaN,,\n"
    );
}

#[test]
fn extreme_values_keep_every_digit_in_json_and_parse_back() {
    let doubles = vec![f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 3.0, 5e-324, f64::MAX];
    let decimals = Decimal128Array::from(vec![1 - 10_i128.pow(38), 10]);
    let times = TimestampNanosecondArray::from(vec![i64::MIN, i64::MAX]);
    let columns: [(ArrayRef, &str); 7] = [
        (
            Arc::new(Float64Array::from(doubles)),
            r#""NaN" "inf" "-inf" -0.0 3 5e-324 1.7976931348623157e308"#,
        ),
        (
            Arc::new(Float64Array::from(vec![9_007_199_254_740_994.0, 1e16])),
            "9007199254740994.0 1e16",
        ),
        (Arc::new(Float32Array::from(vec![20.1, 9.5e15])), "20.1 9500000000000000.0"),
        (
            Arc::new(Int64Array::from(vec![i64::MIN, i64::MAX])),
            "-9223372036854775808 9223372036854775807",
        ),
        (
            Arc::new(decimals.with_precision_and_scale(38, 2).unwrap()),
            "-999999999999999999999999999999999999.99 0.10",
        ),
        (Arc::new(BinaryArray::from(vec![&[0, 255][..]])), r#""AP8=""#),
        (
            Arc::new(times.with_timezone("UTC")),
            r#""1677-09-21T00:12:43.145224192Z" "2262-04-11T23:47:16.854775807Z""#,
        ),
    ];
    for (column, values) in columns {
        let cells = cells_of("a", column.clone());
        let lines: String = values.split(' ').map(|value| format!("{{\"a\":{value}}}\n")).collect();
        assert_eq!(cells.json_lines(), lines);

        let kind = ColumnType::from_arrow(column.data_type()).unwrap();
        let texts = cells.columns[0].iter().map(Cell::text);
        assert_eq!(&text::parse(texts, kind, Precision::default()).unwrap(), &column);
    }
}

proptest! {
    #[test]
    fn another_csv_reader_finds_the_same_text(texts: [String; 2], start in "['=\",\r\n #-]{0,3}") {
        let texts = texts.map(|text| format!("{start}{text}"));
        let column = Arc::new(StringArray::from_iter_values(&texts));
        let lines = cells_of("a", column).csv_lines(true, FormulaGuard::On);
        let records = ::csv::Reader::from_reader(lines.as_bytes()).into_records();
        let read: Vec<_> = records.map(|record| unguard(&record.unwrap()[0]).to_owned()).collect();
        prop_assert_eq!(read, texts);
    }
}
