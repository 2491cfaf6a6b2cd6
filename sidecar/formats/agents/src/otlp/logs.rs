//! Makes a row of each log record.

use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};

use super::common::{self, ANY, ATTRIBUTE, Origin, RESOURCE, SCOPE};
use crate::{points::Points, table::Cell, values::Value, weight::Shape};

const LOGS: &str = "otel_logs";

static RECORD: Shape = Shape::Message(size_of::<LogRecord>(), &[(5, &ANY), (6, &ATTRIBUTE)]);
static OF_SCOPE: Shape = Shape::Message(size_of::<ScopeLogs>(), &[(1, &SCOPE), (2, &RECORD)]);
static OF_RESOURCE: Shape =
    Shape::Message(size_of::<ResourceLogs>(), &[(1, &RESOURCE), (2, &OF_SCOPE)]);
pub(super) static REQUEST: Shape = Shape::Message(0, &[(1, &OF_RESOURCE)]);

pub(super) fn read(resources: &[ResourceLogs], limit_bytes: usize) -> Option<Points> {
    let mut points = Points::default();
    for ResourceLogs { resource, scope_logs, .. } in resources {
        let origin = Origin::of(resource.as_ref());
        for ScopeLogs { scope, log_records, .. } in scope_logs {
            for record in log_records {
                add(&mut points, &origin, common::scope_name(scope.as_ref()), record);
                points.within(limit_bytes)?;
            }
        }
    }
    Some(points)
}

fn add(points: &mut Points, origin: &Origin<'_>, scope: &str, record: &LogRecord) {
    let body = match (&record.body, common::as_text(record.body.as_ref())) {
        (_, Some(text)) => Value::Text(text.into()),
        (Some(body), None) => Value::text(common::to_json(Some(body)).to_string()),
        (None, None) => Value::text(""),
    };
    let cells = [
        Cell::tag("service", origin.service),
        Cell::tag("resource", &origin.resource),
        Cell::field("severity", Value::text(&record.severity_text)),
        Cell::field("severity_number", Value::Integer(record.severity_number.into())),
        Cell::field("body", body),
        Cell::field("attributes", Value::text(common::object(&record.attributes).to_string())),
        Cell::field("event_name", Value::text(&record.event_name)),
        Cell::field("trace_id", Value::text(common::hex(&record.trace_id))),
        Cell::field("span_id", Value::text(common::hex(&record.span_id))),
        Cell::field("scope", Value::text(scope)),
        Cell::field("observed_time", common::time_value(record.observed_time_unix_nano)),
    ];
    let unix_nanos = if record.time_unix_nano > 0 {
        record.time_unix_nano
    } else {
        record.observed_time_unix_nano
    };
    points.push_or_keep(LOGS, common::time(unix_nanos), &cells);
}
