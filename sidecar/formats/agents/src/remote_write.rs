//! Version 1 of Prometheus remote write.

use std::{collections::BTreeMap, iter};

use prost::Message;
use runnel_model::Invalid;

use crate::{
    buckets::{self, Bucket},
    points::{Points, nanos},
    table::Cell,
    values::Value,
    weight::{self, Shape},
};

const SAMPLES: &str = "prometheus_samples";
const HISTOGRAMS: &str = "prometheus_histograms";
const EXEMPLARS: &str = "prometheus_exemplars";

/// The NaN by which Prometheus says that a series has ended.
const STALE: u64 = 0x7ff0_0000_0000_0002;
/// The schema of a histogram that lists its bounds.
const CUSTOM_BOUNDS: i32 = -53;

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    exemplars: Vec<Exemplar>,
    #[prost(message, repeated, tag = "4")]
    histograms: Vec<Histogram>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    millis: i64,
}

#[derive(Message)]
struct Exemplar {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(double, tag = "2")]
    value: f64,
    #[prost(int64, tag = "3")]
    millis: i64,
}

/// It has either whole counts, with each bucket as a difference from the one before, or fractional ones.
#[derive(Message)]
struct Histogram {
    #[prost(uint64, tag = "1")]
    whole_count: u64,
    #[prost(double, tag = "2")]
    count: f64,
    #[prost(double, tag = "3")]
    sum: f64,
    #[prost(sint32, tag = "4")]
    schema: i32,
    #[prost(double, tag = "5")]
    zero_threshold: f64,
    #[prost(uint64, tag = "6")]
    whole_zero_count: u64,
    #[prost(double, tag = "7")]
    zero_count: f64,
    #[prost(message, repeated, tag = "8")]
    negative_spans: Vec<Span>,
    #[prost(sint64, repeated, tag = "9")]
    negative_deltas: Vec<i64>,
    #[prost(double, repeated, tag = "10")]
    negative_counts: Vec<f64>,
    #[prost(message, repeated, tag = "11")]
    positive_spans: Vec<Span>,
    #[prost(sint64, repeated, tag = "12")]
    positive_deltas: Vec<i64>,
    #[prost(double, repeated, tag = "13")]
    positive_counts: Vec<f64>,
    #[prost(int64, tag = "15")]
    millis: i64,
    #[prost(double, repeated, tag = "16")]
    bounds: Vec<f64>,
}

/// Consecutive buckets, `offset` after the span before.
#[derive(Message)]
struct Span {
    #[prost(sint32, tag = "1")]
    offset: i32,
    #[prost(uint32, tag = "2")]
    length: u32,
}

static LABEL: Shape = Shape::Message(size_of::<Label>(), &[]);
static SMALL: Shape = Shape::Message(size_of::<Sample>(), &[]);
static EXEMPLAR: Shape = Shape::Message(size_of::<Exemplar>(), &[(1, &LABEL)]);
static HISTOGRAM: Shape = Shape::Message(
    size_of::<Histogram>(),
    &[(8, &SMALL), (9, &Shape::Varints), (11, &SMALL), (12, &Shape::Varints)],
);
static SERIES: Shape = Shape::Message(
    size_of::<Series>(),
    &[(1, &LABEL), (2, &SMALL), (3, &EXEMPLAR), (4, &HISTOGRAM)],
);
static REQUEST: Shape = Shape::Message(0, &[(1, &SERIES)]);

/// Reads a request's body, once that has been decompressed.
pub fn read(body: &[u8], limit_bytes: usize) -> Result<Option<Points>, Invalid> {
    let Some(WriteRequest { series }) = weight::decode(body, &REQUEST, limit_bytes)? else {
        return Ok(None);
    };
    let mut points = Points::default();
    Ok(series
        .iter()
        .try_for_each(|series| series.add_to(&mut points, limit_bytes))
        .map(|()| points))
}

impl Series {
    fn add_to(&self, points: &mut Points, limit_bytes: usize) -> Option<()> {
        let mut labels = by_name(&self.labels);
        let [metric, job, instance] =
            ["__name__", "job", "instance"].map(|name| labels.remove(name).unwrap_or_default());
        let labels = serde_json::json!(labels).to_string();
        let tags = [
            Cell::tag("metric", metric),
            Cell::tag("job", job),
            Cell::tag("instance", instance),
            Cell::tag("labels", &labels),
        ];
        let mut push = |table, time_nanos, fields: &[Cell<'_>]| {
            points.push_or_keep(table, time_nanos, &[&tags[..], fields].concat());
            points.within(limit_bytes).map(drop)
        };
        let time = |millis: i64| nanos(millis.into(), 1_000_000).map(Some);
        for Sample { value, millis } in &self.samples {
            push(SAMPLES, time(*millis), &[Cell::field("value", unless_stale(*value))])?;
        }
        for Exemplar { labels, value, millis } in &self.exemplars {
            let labels = Value::text(serde_json::json!(by_name(labels)).to_string());
            push(
                EXEMPLARS,
                time(*millis),
                &[Cell::field("value", Value::Double(*value)), Cell::field("exemplar", labels)],
            )?;
        }
        for histogram in &self.histograms {
            let buckets = buckets::to_json(histogram.buckets());
            let count = Some(histogram.whole_count as f64 + histogram.count)
                .filter(|_| histogram.sum.to_bits() != STALE);
            let fields = [
                Cell::field("count", Value::double(count)),
                Cell::field("sum", unless_stale(histogram.sum)),
                Cell::field("buckets", Value::text(buckets.clone().unwrap_or_default())),
            ];
            push(HISTOGRAMS, buckets.and(time(histogram.millis)), &fields)?;
        }
        Some(())
    }
}

impl Histogram {
    fn buckets(&self) -> impl Iterator<Item = Bucket> {
        let bucket = |(index, count): (i64, f64)| match self.schema {
            CUSTOM_BOUNDS => Bucket::between(&self.bounds, index as usize, count),
            // Prometheus numbers a bucket by its upper bound.
            scale => Bucket::exponential(scale, index - 1, count),
        };
        let negative = counts(&self.negative_spans, &self.negative_deltas, &self.negative_counts);
        let positive = counts(&self.positive_spans, &self.positive_deltas, &self.positive_counts);
        let zero = Bucket::around_zero(
            self.zero_threshold,
            self.whole_zero_count as f64 + self.zero_count,
        );
        negative.map(bucket).map(Bucket::negated).chain([zero]).chain(positive.map(bucket))
    }
}

/// The index and the count of each bucket.
fn counts(spans: &[Span], deltas: &[i64], fractional: &[f64]) -> impl Iterator<Item = (i64, f64)> {
    let indexes = spans.iter().scan(0, |end: &mut i64, span| {
        let start = *end + i64::from(span.offset);
        *end = start + i64::from(span.length);
        Some(start..*end)
    });
    let whole = deltas.iter().scan(0.0, |count, delta| {
        *count += *delta as f64;
        Some(*count)
    });
    iter::zip(indexes.flatten(), whole.chain(fractional.iter().copied()))
}

fn by_name(labels: &[Label]) -> BTreeMap<&str, &str> {
    labels.iter().map(|Label { name, value }| (&**name, &**value)).collect()
}

fn unless_stale(value: f64) -> Value<'static> {
    Value::double(Some(value).filter(|value| value.to_bits() != STALE))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::{collection::vec, prelude::*};
    use runnel_model::Schema;

    use super::*;

    fn request(series: Series) -> Vec<u8> {
        let labels = [("z", "1"), ("__name__", "up"), ("job", "node"), ("a", "2")];
        let labels =
            labels.map(|(name, value)| Label { name: name.into(), value: value.into() }).into();
        WriteRequest { series: vec![Series { labels, ..series }] }.encode_to_vec()
    }

    #[test]
    fn a_stale_marker_is_null_and_a_time_out_of_range_is_kept_as_broken() {
        let samples = [(0.5, 1_000), (f64::from_bits(STALE), 2_000), (1.0, i64::MAX)]
            .map(|(value, millis)| Sample { value, millis });
        let points =
            read(&request(Series { samples: samples.into(), ..Series::default() }), 1 << 20)
                .unwrap()
                .unwrap();
        assert_eq!(points.broken.len(), 1);
        let tags = "metric:up,job:node,labels:{'a':'2','z':'1'}";
        let expected = [
            format!("{SAMPLES} {{event_time:1970-01-01T00:00:01Z,{tags},value:0.5}}"),
            format!("{SAMPLES} {{event_time:1970-01-01T00:00:02Z,{tags}}}"),
        ];
        assert_eq!(points.into_lines(&Schema::default()), expected);
    }

    #[test]
    fn a_native_histogram_gets_the_bounds_of_its_buckets() {
        let histogram = Histogram {
            positive_spans: vec![Span { offset: 0, length: 1 }, Span { offset: 1, length: 1 }],
            positive_deltas: vec![3, -1],
            negative_spans: vec![Span { offset: 1, length: 1 }],
            negative_deltas: vec![1],
            ..Histogram::default()
        };
        let buckets = histogram
            .buckets()
            .map(|Bucket { lower, upper, count }| [lower, upper, count])
            .collect_vec();
        assert_eq!(buckets, [[-2.0, -1.0, 1.0], [0.0, 0.0, 0.0], [0.5, 1.0, 3.0], [2.0, 4.0, 2.0]]);
    }

    #[test]
    fn many_empty_messages_are_refused_before_they_are_decoded() {
        assert!(read(&[0x0a, 0].repeat(20_000), 1 << 20).unwrap().is_none());
    }

    proptest! {
        #[test]
        fn a_damaged_request_is_refused_or_read(damage in vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
            let mut body = request(Series { samples: vec![Sample { value: 1.0, millis: 1 }], ..Series::default() });
            for (at, byte) in damage {
                *at.get_mut(&mut body) = byte;
            }
            prop_assert!(read(&body, 1 << 20).is_err() || WriteRequest::decode(&body[..]).is_ok());
        }
    }
}
