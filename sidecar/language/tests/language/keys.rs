//! A table's order and its lookups, for keys of every type, against the language's own comparisons.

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

/// Distinct values in their order by Rust's own comparison, after a null, each with its literal.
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
    // Long enough to cross the blocks in which Arrow encodes text.
    let text = "[\\x00a\u{10ffff}]{0,3}|a{7,9}|a{31,33}\\x00?";
    prop_oneof![
        ordered(any::<bool>(), |it| Arc::new(BooleanArray::from(it)), bool::to_string),
        ordered(any::<i32>(), |it| Arc::new(Int32Array::from(it)), i32::to_string),
        ordered(
            prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX), -2..2_i64],
            |it| Arc::new(Int64Array::from(it)),
            i64::to_string
        ),
        ordered(
            f32::POSITIVE | f32::NEGATIVE | f32::NORMAL | f32::SUBNORMAL | f32::ZERO,
            |it| Arc::new(Float32Array::from(it)),
            |it| format!("{:e}", <core::primitive::f64>::from(*it))
        ),
        ordered(
            f64::POSITIVE
                | f64::NEGATIVE
                | f64::NORMAL
                | f64::SUBNORMAL
                | f64::ZERO
                | f64::INFINITE,
            |it| Arc::new(Float64Array::from(it)),
            |it| format!("to_float('{it:e}')")
        ),
        ordered(text, |it| Arc::new(StringArray::from(it)), |it| format!("'{it}'")),
        ordered(text, |it| Arc::new(BinaryArray::from_iter(it)), |it| format!("'{it}'")),
        ordered(
            any::<i64>(),
            |it| Arc::new(TimestampNanosecondArray::from(it).with_timezone("UTC")),
            |it| format!("'{}'", time::format(*it))
        ),
        ordered(
            limits::DATE_DAYS,
            |it| Arc::new(Date32Array::from(it)),
            |it| format!("'{}'", arrow::datatypes::Date32Type::to_naive_date_opt(*it).unwrap())
        ),
        ordered(
            -(10_i128.pow(38) - 1)..10_i128.pow(38),
            |it| Arc::new(Decimal128Array::from(it).with_precision_and_scale(38, 2).unwrap()),
            |it| {
                format!(
                    "to_decimal('{}{}.{:02}', 38, 2)",
                    if *it < 0 { "-" } else { "" },
                    it.abs() / 100,
                    it.abs() % 100
                )
            }
        ),
    ]
}

/// A table by `a, b` of all pairs, written backwards. Each row's time is its place in the order.
fn table(a: &Ordered, b: &Ordered) -> Running {
    let column = |name: &str, it: &Ordered| {
        Column::parse(name, &ColumnType::holding(it.values.data_type()).unwrap().to_string(), "")
            .unwrap()
    };
    let schema = Schema::new([column("a", a), column("b", b)]).unwrap();
    let mut layout = Layout { schema: schema.clone(), has_offsets: false, ..source(1) };
    layout.partitioning.key.clear();
    let pairs =
        (0..a.literals.len()).cartesian_product(0..b.literals.len()).enumerate().collect_vec();
    let batches = pairs.into_iter().rev().map(|(place, (i, j))| {
        let time = Arc::new(
            TimestampNanosecondArray::from(vec![place as i64 * 1_000_000]).with_timezone("UTC"),
        );
        Rows::from(
            RecordBatch::try_new(
                schema.arrow().clone(),
                vec![time, a.values.slice(i, 1), b.values.slice(j, 1)],
            )
            .unwrap(),
        )
    });
    Running::on("t := src -> (store table by a, b)", &layout)
        .feed_from(0, Rows::concat(&schema, &batches.collect_vec()).unwrap())
}

fn places(running: &Running, query: &str) -> Vec<usize> {
    running
        .query(&format!("{query} -> (project time)"))
        .unwrap()
        .iter()
        .map(|line| line.parse().unwrap())
        .collect()
}

/// `column sign literal` as a filter, with null as the least value.
fn compared(column: &str, sign: &str, literal: &str) -> String {
    let [if_less, if_equal, if_greater] = ['<', '=', '>'].map(|it| sign.contains(it));
    match literal {
        "null" => format!("if(is_null({column}), {if_equal}, {if_greater})"),
        _ => format!("coalesce({column} {sign} {literal}, {if_less})"),
    }
}

/// The filter for keys that are on the side `sign` of a bound.
fn beside(bound: &[&String], sign: &str) -> String {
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
        let (running, all) = (table(&a, &b), (0..a.literals.len() * b.literals.len()).collect_vec());
        prop_assert_eq!(&places(&running, "(scan all from t)"), &all);
        prop_assert_eq!(&places(&running, "(scan all from t) -> (sort by time desc) -> (sort by a, b)"), &all);
    }

    #[test]
    fn gets_and_ranges_agree_with_a_filtered_scan(
        a in any_type(),
        b in any_type(),
        bounds in prop::array::uniform2((any::<[prop::sample::Index; 2]>(), 1..=2_usize, any::<bool>())),
    ) {
        let running = table(&a, &b);
        let [(start, has_start), (end, has_end)] = bounds.map(|([i, j], length, includes)| ([i.get(&a.literals), j.get(&b.literals)][..length].to_vec(), includes));
        let filtered = |condition: String| places(&running, &format!("(scan all from t) -> (filter by {condition})"));

        let got = places(&running, &format!("(get {} from t)", start.iter().join(", ")));
        prop_assert_eq!(got.len(), if start.len() == 2 { 1 } else { b.literals.len() });
        prop_assert_eq!(got, filtered(["a", "b"].iter().zip(&start).map(|(column, it)| compared(column, "=", it)).join(" && ")));

        let [(first, after), (last, before)] = [(has_start, ">=", ">"), (has_end, "<=", "<")].map(|(has, with, without)| if has { ("incl", with) } else { ("excl", without) });
        let range = format!("(scan {} {first} to {} {last} from t)", start.iter().join(", "), end.iter().join(", "));
        prop_assert_eq!(places(&running, &range), filtered(format!("{} && {}", beside(&start, after), beside(&end, before))));
    }
}
