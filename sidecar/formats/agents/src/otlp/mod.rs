//! OpenTelemetry's protocol, for metrics and logs.

mod common;
mod logs;
mod metrics;

use opentelemetry_proto::tonic::collector::{
    logs::v1::{ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse},
    metrics::v1::{
        ExportMetricsPartialSuccess, ExportMetricsServiceRequest, ExportMetricsServiceResponse,
    },
};
use prost::Message;
use runnel_model::{Invalid, invalid};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    points::Points,
    weight::{self, Shape},
};

/// About how many times larger a request is once it is decoded.
pub const GROWTH_FACTOR: usize = 8;
/// About what an object of JSON takes once it is decoded.
const OBJECT_BYTES: usize = 256;
/// Likewise for a member of an object or an array.
const MEMBER_BYTES: usize = 32;

/// What a request holds.
#[derive(Debug, Clone, Copy)]
pub enum Signal {
    Metrics,
    Logs,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// `google.rpc.Status`, which is the body of an error over HTTP.
#[derive(Message, Serialize)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Signal {
    /// Reads a request's body, once that has been decompressed.
    pub fn read(
        self,
        body: &[u8],
        encoding: Encoding,
        limit_bytes: usize,
    ) -> Result<Option<Points>, Invalid> {
        Ok(match self {
            Self::Metrics => encoding.decode(body, &metrics::REQUEST, limit_bytes)?.and_then(
                |request: ExportMetricsServiceRequest| {
                    metrics::read(&request.resource_metrics, limit_bytes)
                },
            ),
            Self::Logs => encoding.decode(body, &logs::REQUEST, limit_bytes)?.and_then(
                |request: ExportLogsServiceRequest| logs::read(&request.resource_logs, limit_bytes),
            ),
        })
    }

    /// The response to a request. `rejected` is how many of its rows were not stored, and why.
    pub fn response(self, encoding: Encoding, rejected: Option<(usize, String)>) -> Vec<u8> {
        match self {
            Self::Metrics => {
                let partial = |(count, error_message)| ExportMetricsPartialSuccess {
                    rejected_data_points: count as i64,
                    error_message,
                };
                encoding.encode(&ExportMetricsServiceResponse {
                    partial_success: rejected.map(partial),
                })
            }
            Self::Logs => {
                let partial = |(count, error_message)| ExportLogsPartialSuccess {
                    rejected_log_records: count as i64,
                    error_message,
                };
                encoding
                    .encode(&ExportLogsServiceResponse { partial_success: rejected.map(partial) })
            }
        }
    }
}

impl Encoding {
    /// The body of an error over HTTP.
    pub fn failure(self, message: String) -> Vec<u8> {
        self.encode(&Status { message })
    }

    fn decode<T: Message + Default + DeserializeOwned>(
        self,
        body: &[u8],
        shape: &Shape,
        limit_bytes: usize,
    ) -> Result<Option<T>, Invalid> {
        if self == Self::Protobuf {
            return weight::decode(body, shape, limit_bytes);
        }
        let count = |byte| memchr::memchr_iter(byte, body).count();
        let fits =
            body.len() + count(b'{') * OBJECT_BYTES + count(b',') * MEMBER_BYTES <= limit_bytes;
        fits.then(|| serde_json::from_slice(body))
            .transpose()
            .map_err(|cause| invalid!("the body is not OTLP's JSON: {cause}"))
    }

    fn encode(self, message: &(impl Message + Serialize)) -> Vec<u8> {
        match self {
            Self::Protobuf => message.encode_to_vec(),
            Self::Json => serde_json::to_vec(message).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use runnel_model::Schema;

    use super::*;

    fn metrics(metrics: &str) -> Points {
        let resource =
            r#"{"attributes": [{"key": "service.name", "value": {"stringValue": "pump"}}]}"#;
        let json = format!(
            r#"{{"resourceMetrics": [{{"resource": {resource}, "scopeMetrics": [{{"metrics": [{metrics}]}}]}}]}}"#
        );
        Signal::Metrics.read(json.as_bytes(), Encoding::Json, 1 << 20).unwrap().unwrap()
    }

    #[test]
    fn an_integer_keeps_all_its_digits() {
        let points = metrics(
            r#"{"name": "n", "sum": {"isMonotonic": true, "aggregationTemporality": 2, "dataPoints": [{"asInt": "9007199254740993"}]}}"#,
        );
        let [row] = &points.into_lines(&Schema::default())[..] else { panic!() };
        assert!(
            row.contains("service:pump,")
                && row.contains("type:counter,temporality:cumulative")
                && row.contains("int_value:9007199254740993"),
            "{row}"
        );
    }

    #[test]
    fn both_kinds_of_histogram_get_the_bounds_of_their_buckets() {
        let points = metrics(
            r#"{"name": "a", "histogram": {"dataPoints": [{"count": "3", "bucketCounts": ["1", "0", "2"], "explicitBounds": [1, 5]}]}},
            {"name": "b", "exponentialHistogram": {"dataPoints": [{"count": "4", "scale": 0, "positive": {"offset": 1, "bucketCounts": ["4"]}}]}}"#,
        );
        let rows = points.into_lines(&Schema::default());
        assert!(
            rows[0].contains(
                "[{'lower':null,'upper':1.0,'count':1.0},{'lower':5.0,'upper':null,'count':2.0}]"
            ),
            "{rows:?}"
        );
        assert!(rows[1].contains("[{'lower':2.0,'upper':4.0,'count':4.0}]"), "{rows:?}");
    }

    #[test]
    fn a_histogram_that_has_ended_has_no_count() {
        let points = metrics(r#"{"name": "a", "histogram": {"dataPoints": [{"flags": 1}]}}"#);
        assert!(!points.into_lines(&Schema::default())[0].contains("count"));
    }

    #[test]
    fn a_metric_or_a_point_that_cannot_be_read_is_reported() {
        let points = metrics(
            r#"{"name": "a", "gauge": 7}, {"name": "b", "gauge": {"dataPoints": [{"asDouble": "many"}]}}"#,
        );
        assert_eq!((points.tables.len(), points.broken.len()), (0, 2));
    }
}
