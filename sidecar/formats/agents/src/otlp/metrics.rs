//! Makes a row of each data point.

use opentelemetry_proto::tonic::{
    common::v1::KeyValue,
    metrics::v1::{
        AggregationTemporality, DataPointFlags, Exemplar, ExponentialHistogramDataPoint,
        HistogramDataPoint, Metric, NumberDataPoint, ResourceMetrics, ScopeMetrics,
        SummaryDataPoint, exemplar, exponential_histogram_data_point::Buckets, metric::Data,
        number_data_point::Value as Number,
    },
};
use runnel_model::{ColumnType, Invalid, invalid};
use serde_json::{Value as Json, json};

use super::common::{self, ATTRIBUTE, Origin, RESOURCE, SCOPE};
use crate::{
    buckets::{self, Bucket},
    points::Points,
    table::Cell,
    values::Value,
    weight::Shape,
};

const NUMBERS: &str = "otel_metrics";
const HISTOGRAMS: &str = "otel_histograms";

static EXEMPLAR: Shape = Shape::Message(size_of::<Exemplar>(), &[(7, &ATTRIBUTE)]);
static QUANTILE: Shape = Shape::Message(2 * size_of::<f64>(), &[]);
static BUCKETS: Shape = Shape::Message(0, &[(2, &Shape::Varints)]);
static NUMBER: Shape =
    Shape::Message(size_of::<NumberDataPoint>(), &[(5, &EXEMPLAR), (7, &ATTRIBUTE)]);
static HISTOGRAM: Shape =
    Shape::Message(size_of::<HistogramDataPoint>(), &[(8, &EXEMPLAR), (9, &ATTRIBUTE)]);
static EXPONENTIAL: Shape = Shape::Message(
    size_of::<ExponentialHistogramDataPoint>(),
    &[(1, &ATTRIBUTE), (8, &BUCKETS), (9, &BUCKETS), (11, &EXEMPLAR)],
);
static SUMMARY: Shape =
    Shape::Message(size_of::<SummaryDataPoint>(), &[(6, &QUANTILE), (7, &ATTRIBUTE)]);
static ALL_NUMBERS: Shape = Shape::Message(0, &[(1, &NUMBER)]);
static ALL_HISTOGRAMS: Shape = Shape::Message(0, &[(1, &HISTOGRAM)]);
static ALL_EXPONENTIALS: Shape = Shape::Message(0, &[(1, &EXPONENTIAL)]);
static ALL_SUMMARIES: Shape = Shape::Message(0, &[(1, &SUMMARY)]);
static METRIC: Shape = Shape::Message(
    size_of::<Metric>(),
    &[
        (5, &ALL_NUMBERS),
        (7, &ALL_NUMBERS),
        (9, &ALL_HISTOGRAMS),
        (10, &ALL_EXPONENTIALS),
        (11, &ALL_SUMMARIES),
        (12, &ATTRIBUTE),
    ],
);
static OF_SCOPE: Shape = Shape::Message(size_of::<ScopeMetrics>(), &[(1, &SCOPE), (2, &METRIC)]);
static OF_RESOURCE: Shape =
    Shape::Message(size_of::<ResourceMetrics>(), &[(1, &RESOURCE), (2, &OF_SCOPE)]);
pub(super) static REQUEST: Shape = Shape::Message(0, &[(1, &OF_RESOURCE)]);

/// A data point of any kind.
#[derive(Default)]
struct Point<'a> {
    attributes: &'a [KeyValue],
    start_nanos: u64,
    time_nanos: u64,
    exemplars: &'a [Exemplar],
    values: Vec<Cell<'a>>,
    fault: Option<Invalid>,
}

pub(super) fn read(resources: &[ResourceMetrics], limit_bytes: usize) -> Option<Points> {
    let mut points = Points::default();
    for ResourceMetrics { resource, scope_metrics, .. } in resources {
        let origin = Origin::of(resource.as_ref());
        for ScopeMetrics { scope, metrics, .. } in scope_metrics {
            for metric in metrics {
                add(&mut points, &origin, common::scope_name(scope.as_ref()), metric, limit_bytes)?;
            }
        }
    }
    Some(points)
}

fn add(
    points: &mut Points,
    origin: &Origin<'_>,
    scope: &str,
    metric: &Metric,
    limit_bytes: usize,
) -> Option<()> {
    let mut push = |table, kind: &str, temporality: i32, point: Point<'_>| {
        let attributes = common::object(point.attributes).to_string();
        let temporality = match AggregationTemporality::try_from(temporality) {
            Ok(AggregationTemporality::Delta) => "delta",
            Ok(AggregationTemporality::Cumulative) => "cumulative",
            _ => "",
        };
        let tags = [
            Cell::tag("metric", &metric.name),
            Cell::tag("service", origin.service),
            Cell::tag("attributes", &attributes),
            Cell::tag("resource", &origin.resource),
            Cell::tag("scope", scope),
        ];
        let details = [
            Cell::field("unit", Value::text(&metric.unit)),
            Cell::field("type", Value::text(kind)),
            Cell::field("temporality", Value::text(temporality)),
            Cell::field("start_time", common::time_value(point.start_nanos)),
            Cell::field("exemplars", exemplars(point.exemplars)),
        ];
        let time_nanos = point.fault.map_or_else(|| common::time(point.time_nanos), Err);
        points.push_or_keep(table, time_nanos, &[&tags[..], &point.values, &details].concat());
        points.within(limit_bytes).map(drop)
    };
    match &metric.data {
        Some(Data::Gauge(gauge)) => {
            gauge.data_points.iter().try_for_each(|point| push(NUMBERS, "gauge", 0, number(point)))
        }
        Some(Data::Sum(sum)) => {
            let kind = if sum.is_monotonic { "counter" } else { "sum" };
            sum.data_points.iter().try_for_each(|point| {
                push(NUMBERS, kind, sum.aggregation_temporality, number(point))
            })
        }
        Some(Data::Histogram(all)) => all.data_points.iter().try_for_each(|point| {
            push(HISTOGRAMS, "histogram", all.aggregation_temporality, histogram(point))
        }),
        Some(Data::ExponentialHistogram(all)) => all.data_points.iter().try_for_each(|point| {
            push(
                HISTOGRAMS,
                "exponential_histogram",
                all.aggregation_temporality,
                exponential(point),
            )
        }),
        Some(Data::Summary(all)) => all
            .data_points
            .iter()
            .try_for_each(|point| push(HISTOGRAMS, "summary", 0, summary(point))),
        None => push(
            NUMBERS,
            "",
            0,
            Point {
                fault: Some(invalid!("the metric has no data that can be read")),
                ..Point::default()
            },
        ),
    }
}

fn number(point: &NumberDataPoint) -> Point<'_> {
    let has_ended = has_ended(point.flags);
    let no_integer = Value::Null(ColumnType::Int64);
    let (value, integer) = match point.value.filter(|_| !has_ended) {
        Some(Number::AsDouble(value)) => (Some(value), no_integer),
        Some(Number::AsInt(value)) => (Some(value as f64), Value::Integer(value)),
        None => (None, no_integer),
    };
    Point {
        attributes: &point.attributes,
        start_nanos: point.start_time_unix_nano,
        time_nanos: point.time_unix_nano,
        exemplars: &point.exemplars,
        values: vec![Cell::field("value", Value::double(value)), Cell::field("int_value", integer)],
        fault: (value.is_none() && !has_ended)
            .then(|| invalid!("the point has no value that can be read")),
    }
}

fn histogram(point: &HistogramDataPoint) -> Point<'_> {
    let bucket = |(index, count): (usize, &u64)| {
        Bucket::between(&point.explicit_bounds, index, *count as f64)
    };
    let buckets = buckets::to_json(point.bucket_counts.iter().enumerate().map(bucket));
    Point {
        attributes: &point.attributes,
        start_nanos: point.start_time_unix_nano,
        time_nanos: point.time_unix_nano,
        exemplars: &point.exemplars,
        ..distribution(
            point.flags,
            point.count,
            [point.sum, point.min, point.max],
            buckets,
            String::new(),
        )
    }
}

fn exponential<'a>(point: &'a ExponentialHistogramDataPoint) -> Point<'a> {
    let side = |side: &'a Option<Buckets>| {
        let counts =
            side.iter().flat_map(|side| (i64::from(side.offset)..).zip(&side.bucket_counts));
        counts.map(|(index, count)| Bucket::exponential(point.scale, index, *count as f64))
    };
    let zero = Bucket::around_zero(point.zero_threshold, point.zero_count as f64);
    let buckets = buckets::to_json(
        side(&point.negative).map(Bucket::negated).chain([zero]).chain(side(&point.positive)),
    );
    Point {
        attributes: &point.attributes,
        start_nanos: point.start_time_unix_nano,
        time_nanos: point.time_unix_nano,
        exemplars: &point.exemplars,
        ..distribution(
            point.flags,
            point.count,
            [point.sum, point.min, point.max],
            buckets,
            String::new(),
        )
    }
}

fn summary(point: &SummaryDataPoint) -> Point<'_> {
    let quantiles: Json =
        point.quantile_values.iter().map(|at| (at.quantile.to_string(), at.value)).collect();
    Point {
        attributes: &point.attributes,
        start_nanos: point.start_time_unix_nano,
        time_nanos: point.time_unix_nano,
        ..distribution(
            point.flags,
            point.count,
            [Some(point.sum), None, None],
            Ok(String::new()),
            quantiles.to_string(),
        )
    }
}

fn distribution(
    flags: u32,
    count: u64,
    [sum, min, max]: [Option<f64>; 3],
    buckets: Result<String, Invalid>,
    quantiles: String,
) -> Point<'static> {
    let fault = buckets.as_ref().err().cloned();
    let mut values = vec![
        Cell::field("count", Value::unsigned(count)),
        Cell::field("sum", Value::double(sum)),
        Cell::field("min", Value::double(min)),
        Cell::field("max", Value::double(max)),
        Cell::field("buckets", Value::text(buckets.unwrap_or_default())),
        Cell::field("quantiles", Value::text(quantiles)),
    ];
    if has_ended(flags) {
        values.iter_mut().for_each(|cell| cell.value = Value::Null(cell.value.kind()));
    }
    Point { values, fault, ..Point::default() }
}

/// Whether the point only says that its series has ended.
fn has_ended(flags: u32) -> bool {
    flags & DataPointFlags::NoRecordedValueMask as u32 != 0
}

fn exemplars(exemplars: &[Exemplar]) -> Value<'static> {
    let describe = |exemplar: &Exemplar| {
        let value = exemplar.value.map(|value| match value {
            exemplar::Value::AsDouble(value) => json!(value),
            exemplar::Value::AsInt(value) => json!(value),
        });
        let attributes = common::object(&exemplar.filtered_attributes);
        let trace_id = common::hex(&exemplar.trace_id);
        let span_id = common::hex(&exemplar.span_id);
        json!({ "time": exemplar.time_unix_nano, "value": value, "trace_id": trace_id, "span_id": span_id, "attributes": attributes }).to_string()
    };
    match exemplars {
        [] => Value::text(""),
        _ => Value::text(format!("[{}]", itertools::join(exemplars.iter().map(describe), ","))),
    }
}
