//! Sizes and durations that a spec gives as an integer, or as text with a unit.

use std::borrow::Cow;

use bytesize::ByteSize;
use runnel_model::time::parse_duration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A number of bytes, like `1048576` or `10Gi`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Given")]
pub struct Bytes(pub i64);

/// A number of milliseconds, like `60000` or `7d`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Given")]
pub struct Millis(pub i64);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an integer, or a number with a unit")]
enum Given {
    Integer(i64),
    Text(String),
}

impl Given {
    fn parse(self, example: &str, parse: impl Fn(&str) -> Option<u128>) -> Result<i64, String> {
        match self {
            Self::Integer(number) => Ok(number),
            Self::Text(text) => {
                parse(&text).and_then(|number| number.try_into().ok()).ok_or_else(|| {
                    format!("{text:?} must be an integer, or have a unit like {example}")
                })
            }
        }
    }
}

impl TryFrom<Given> for Bytes {
    type Error = String;

    fn try_from(given: Given) -> Result<Self, String> {
        // To Kubernetes, `m` means thousandths.
        let has_unit = |text: &&str| text.ends_with(['k', 'M', 'G', 'T', 'P', 'i']);
        let parse = |text: &str| {
            Some(text).filter(has_unit)?.parse().ok().map(|ByteSize(bytes)| bytes.into())
        };
        given.parse("10Gi", parse).map(Self)
    }
}

impl TryFrom<Given> for Millis {
    type Error = String;

    fn try_from(given: Given) -> Result<Self, String> {
        given
            .parse("7d", |text| parse_duration(text).ok().map(|duration| duration.as_millis()))
            .map(Self)
    }
}

impl JsonSchema for Bytes {
    fn schema_name() -> Cow<'static, str> {
        "Bytes".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        integer_or(r"^[0-9]{1,6}(\.[0-9]{1,3})?(k|Ki|[MGT]i?)$")
    }
}

impl JsonSchema for Millis {
    fn schema_name() -> Cow<'static, str> {
        "Millis".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        integer_or("^([0-9]{1,4}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?([0-9]{1,9}ms)?$")
    }
}

fn integer_or(pattern: &str) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true, "pattern": pattern, "minLength": 2, "maxLength": 40 })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn units_mean_what_they_do_in_kubernetes() {
        assert_eq!(from_value::<Bytes>(json!("10Gi")).unwrap(), Bytes(10 << 30));
        assert_eq!(from_value::<Bytes>(json!("1.5M")).unwrap(), Bytes(1_500_000));
        assert_eq!(from_value::<Bytes>(json!(-1)).unwrap(), Bytes(-1));
        assert!(from_value::<Bytes>(json!("10m")).is_err());
        assert_eq!(from_value::<Millis>(json!("7d")).unwrap(), Millis(604_800_000));
        assert!(from_value::<Millis>(json!("a week")).unwrap_err().to_string().contains("like 7d"));
    }
}
