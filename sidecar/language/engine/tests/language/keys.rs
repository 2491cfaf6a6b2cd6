//! Checks a table's order and its lookups against the language's own comparisons, for keys of every
//! type.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int32Array, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use itertools::Itertools;
use proptest::prelude::*;
use runnel_language::{Layout, Rows};
use runnel_model::{Column, ColumnType, Schema, limits, time};

use crate::support::*;

/// A null and then distinct values, sorted by Rust's own comparison, each with its literal in the
/// language.
#[derive(Debug, Clone)]
struct Ordered {
    values: ArrayRef,
    literals: Vec<String>,
}

fn ordered<T: PartialOrd + Clone + std::fmt::Debug + 'static>(
    value: impl Strategy<Value = T> + 'static,
    array: fn(Vec<Option<T>>) -> ArrayRef,
    literal: fn(&T) -> String,
) -> BoxedStrategy<Ordered> {
    let build = move |values: Vec<T>| {
        let values = values
            .into_iter()
            .sorted_by(|one, other| one.partial_cmp(other).unwrap())
            .dedup()
            .collect_vec();
        let literals = ["null".into()].into_iter().chain(values.iter().map(literal)).collect();
        Ordered {
            values: array([None].into_iter().chain(values.into_iter().map(Some)).collect()),
            literals,
        }
    };
    prop::collection::vec(value, 1..5).prop_map(build).boxed()
}

fn any_type() -> impl Strategy<Value = Ordered> {
    use prop::num::{f32, f64};
    // Some texts are long enough to cross the blocks in which Arrow encodes them.
    let text = "[\\x00a\u{10ffff}]{0,3}|a{7,9}|a{31,33}\\x00?";
    prop_oneof![
        ordered(any::<bool>(), |values| Arc::new(BooleanArray::from(values)), bool::to_string),
        ordered(any::<i32>(), |values| Arc::new(Int32Array::from(values)), i32::to_string),
        ordered(
            prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX), -2..2_i64],
            |values| Arc::new(Int64Array::from(values)),
            i64::to_string
        ),
        ordered(
            f32::POSITIVE | f32::NEGATIVE | f32::NORMAL | f32::SUBNORMAL | f32::ZERO,
            |values| Arc::new(Float32Array::from(values)),
            |value| format!("{:e}", <core::primitive::f64>::from(*value))
        ),
        ordered(
            f64::POSITIVE
                | f64::NEGATIVE
                | f64::NORMAL
                | f64::SUBNORMAL
                | f64::ZERO
                | f64::INFINITE,
            |values| Arc::new(Float64Array::from(values)),
            |value| format!("to_float('{value:e}')")
        ),
        ordered(text, |values| Arc::new(StringArray::from(values)), |value| format!("'{value}'")),
        ordered(
            text,
            |values| Arc::new(BinaryArray::from_iter(values)),
            |value| format!("'{value}'")
        ),
        ordered(
            any::<i64>(),
            |values| Arc::new(TimestampNanosecondArray::from(values).with_timezone("UTC")),
            |nanos| format!("'{}'", time::format(*nanos))
        ),
        ordered(
            limits::DATE_DAYS,
            |values| Arc::new(Date32Array::from(values)),
            |days| format!("'{}'", arrow::datatypes::Date32Type::to_naive_date_opt(*days).unwrap())
        ),
        ordered(
            -(10_i128.pow(38) - 1)..10_i128.pow(38),
            |values| Arc::new(
                Decimal128Array::from(values).with_precision_and_scale(38, 2).unwrap()
            ),
            |cents| {
                format!(
                    "to_decimal('{}{}.{:02}', 38, 2)",
                    if *cents < 0 { "-" } else { "" },
                    cents.abs() / 100,
                    cents.abs() % 100
                )
            }
        ),
    ]
}

/// Builds a table keyed by `a, b` from every pair of values, written in reverse order. Each row's
/// time is its rank in key order.
fn table(a: &Ordered, b: &Ordered) -> TestPipeline {
    let column = |name: &str, ordered: &Ordered| {
        Column::parse(
            name,
            &ColumnType::from_arrow(ordered.values.data_type()).unwrap().to_string(),
            "",
        )
        .unwrap()
    };
    let schema = Schema::new([column("a", a), column("b", b)]).unwrap();
    let mut layout = Layout { schema: schema.clone(), has_offsets: false, ..source(1) };
    layout.partitioning.key.clear();
    let pairs =
        (0..a.literals.len()).cartesian_product(0..b.literals.len()).enumerate().collect_vec();
    let batches = pairs.into_iter().rev().map(|(rank, (i, j))| {
        let time = Arc::new(
            TimestampNanosecondArray::from(vec![rank as i64 * 1_000_000]).with_timezone("UTC"),
        );
        Rows::from(
            RecordBatch::try_new(
                schema.arrow().clone(),
                vec![time, a.values.slice(i, 1), b.values.slice(j, 1)],
            )
            .unwrap(),
        )
    });
    TestPipeline::on("t := src -> (store table by a, b)", &layout)
        .feed_from(0, Rows::concat(&schema, &batches.collect_vec()).unwrap())
}

fn ranks(pipeline: &TestPipeline, query: &str) -> Vec<usize> {
    pipeline
        .query(&format!("{query} -> (project time)"))
        .unwrap()
        .iter()
        .map(|line| line.parse().unwrap())
        .collect()
}

/// Returns a filter for `column sign literal` that treats null as the least value.
fn compared(column: &str, sign: &str, literal: &str) -> String {
    let [if_less, if_equal, if_greater] = ['<', '=', '>'].map(|symbol| sign.contains(symbol));
    match literal {
        "null" => format!("if(is_null({column}), {if_equal}, {if_greater})"),
        _ => format!("coalesce({column} {sign} {literal}, {if_less})"),
    }
}

/// Returns a filter for the keys that compare with `bound` as `sign` says.
fn compared_with_bound(bound: &[&String], sign: &str) -> String {
    match bound {
        [a, b] => format!(
            "({} || {} && {})",
            compared("a", &sign[..1], a),
            compared("a", "=", a),
            compared("b", sign, b)
        ),
        _ => compared("a", sign, bound[0]),
    }
}

proptest! {
    #[test]
    fn keys_are_stored_in_the_order_of_their_values(a in any_type(), b in any_type()) {
        let pipeline = table(&a, &b);
        let all = (0..a.literals.len() * b.literals.len()).collect_vec();
        prop_assert_eq!(&ranks(&pipeline, "(scan all from t)"), &all);
        prop_assert_eq!(&ranks(&pipeline, "(scan all from t) -> (sort by time desc) -> (sort by a, b)"), &all);
    }

    #[test]
    fn gets_and_ranges_agree_with_a_filtered_scan(
        a in any_type(),
        b in any_type(),
        bounds in prop::array::uniform2((any::<[prop::sample::Index; 2]>(), 1..=2_usize, any::<bool>())),
    ) {
        let pipeline = table(&a, &b);
        let [(start, has_start), (end, has_end)] = bounds.map(|([i, j], length, includes)| ([i.get(&a.literals), j.get(&b.literals)][..length].to_vec(), includes));
        let filtered = |condition: String| ranks(&pipeline, &format!("(scan all from t) -> (filter by {condition})"));

        let got = ranks(&pipeline, &format!("(get {} from t)", start.iter().join(", ")));
        prop_assert_eq!(got.len(), if start.len() == 2 { 1 } else { b.literals.len() });
        prop_assert_eq!(got, filtered(["a", "b"].iter().zip(&start).map(|(column, literal)| compared(column, "=", literal)).join(" && ")));

        let [(first, after), (last, before)] = [(has_start, ">=", ">"), (has_end, "<=", "<")].map(|(has, with, without)| if has { ("incl", with) } else { ("excl", without) });
        let range = format!("(scan {} {first} to {} {last} from t)", start.iter().join(", "), end.iter().join(", "));
        prop_assert_eq!(ranks(&pipeline, &range), filtered(format!("{} && {}", compared_with_bound(&start, after), compared_with_bound(&end, before))));
    }
}
