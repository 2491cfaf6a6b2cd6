//! How a connector reaches an outside Kafka.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A Kafka cluster, and the way to log in to it.
pub struct KafkaBrokers<'a> {
    pub brokers: &'a [String],
    pub has_tls: bool,
    pub sasl: SaslMechanism,
}

/// A SASL mechanism.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SaslMechanism {
    #[default]
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

/// Declares a struct with the fields that name a Kafka cluster, followed by its own. With serde's
/// `flatten`, a misspelt field would go unnoticed.
macro_rules! with_kafka_brokers {
    ($(#[$doc:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            /// The brokers to ask first, each as host:port.
            #[schemars(length(min = 1))]
            pub brokers: Vec<String>,
            /// Whether to use TLS. The default is true if there is a secretName.
            pub tls: Option<bool>,
            /// The SASL mechanism, which is used if the Secret has a username.
            #[serde(default)]
            pub sasl: $crate::kafka_brokers::SaslMechanism,
            /// A Secret in this namespace with any of username, password, ca.crt, tls.crt and tls.key.
            #[schemars(pattern(SECRET_PATTERN))]
            pub secret_name: Option<String>,
            $($fields)*
        }

        impl $name {
            pub fn cluster(&self) -> $crate::kafka_brokers::KafkaBrokers<'_> {
                let has_tls = self.tls.unwrap_or(self.secret_name.is_some());
                $crate::kafka_brokers::KafkaBrokers { brokers: &self.brokers, has_tls, sasl: self.sasl }
            }
        }
    };
}
pub(crate) use with_kafka_brokers;
