//! What metrics and logs share: attributes, resources and times.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use opentelemetry_proto::tonic::{
    common::v1::{AnyValue, EntityRef, InstrumentationScope, KeyValue, any_value},
    resource::v1::Resource,
};
use runnel_model::{ColumnType, Invalid};
use serde_json::{Value as Json, json};

use crate::{points::nanos, values::Value, weight::Shape};

pub(super) static ANY: Shape = Shape::Message(size_of::<AnyValue>(), &[(5, &ARRAY), (6, &MAP)]);
static ARRAY: Shape = Shape::Message(0, &[(1, &ANY)]);
static MAP: Shape = Shape::Message(0, &[(1, &ATTRIBUTE)]);
pub(super) static ATTRIBUTE: Shape = Shape::Message(size_of::<KeyValue>(), &[(2, &ANY)]);
static KEY: Shape = Shape::Message(size_of::<String>(), &[]);
static ENTITY: Shape = Shape::Message(size_of::<EntityRef>(), &[(3, &KEY), (4, &KEY)]);
pub(super) static RESOURCE: Shape = Shape::Message(0, &[(1, &ATTRIBUTE), (3, &ENTITY)]);
pub(super) static SCOPE: Shape = Shape::Message(0, &[(3, &ATTRIBUTE)]);

/// Where rows come from.
pub(super) struct Origin<'a> {
    pub(super) service: &'a str,
    /// All its attributes, as JSON.
    pub(super) resource: String,
}

impl<'a> Origin<'a> {
    pub(super) fn of(resource: Option<&'a Resource>) -> Self {
        let attributes = resource.map_or(&[][..], |resource| &resource.attributes);
        let service = attributes.iter().find(|attribute| attribute.key == "service.name");
        Self {
            service: service
                .and_then(|service| as_text(service.value.as_ref()))
                .unwrap_or_default(),
            resource: object(attributes).to_string(),
        }
    }
}

pub(super) fn scope_name(scope: Option<&InstrumentationScope>) -> &str {
    scope.map_or("", |scope| &scope.name)
}

/// Its keys are sorted, so that a series always has the same text.
pub(super) fn object(attributes: &[KeyValue]) -> Json {
    let members =
        attributes.iter().map(|KeyValue { key, value, .. }| (key.clone(), to_json(value.as_ref())));
    Json::Object(members.collect::<BTreeMap<_, _>>().into_iter().collect())
}

pub(super) fn as_text(value: Option<&AnyValue>) -> Option<&str> {
    match value?.value.as_ref()? {
        any_value::Value::StringValue(text) => Some(text),
        _ => None,
    }
}

pub(super) fn to_json(value: Option<&AnyValue>) -> Json {
    use any_value::Value::*;
    match value.and_then(|value| value.value.as_ref()) {
        Some(StringValue(text)) => json!(text),
        Some(BoolValue(flag)) => json!(flag),
        Some(IntValue(number)) => json!(number),
        Some(DoubleValue(number)) if number.is_finite() => json!(number),
        Some(DoubleValue(number)) => json!(number.to_string()),
        Some(ArrayValue(array)) => array.values.iter().map(|value| to_json(Some(value))).collect(),
        Some(KvlistValue(map)) => object(&map.values),
        Some(BytesValue(bytes)) => json!(BASE64_STANDARD.encode(bytes)),
        // Only profiles refer to a table of strings.
        Some(StringValueStrindex(_)) | None => Json::Null,
    }
}

/// The time of a row. OTLP sends 0 for none.
pub(super) fn time(unix_nanos: u64) -> Result<Option<i64>, Invalid> {
    (unix_nanos > 0).then(|| nanos(unix_nanos.into(), 1)).transpose()
}

/// Any other time, which is null if it is out of range.
pub(super) fn time_value(unix_nanos: u64) -> Value<'static> {
    time(unix_nanos).ok().flatten().map_or(Value::Null(ColumnType::Timestamp), Value::Time)
}

pub(super) fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}
