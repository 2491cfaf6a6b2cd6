//! What the Kafka Sink and the Kafka Source share: their clients' settings, and the causes of their failures.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, anyhow};
use rdkafka::{
    ClientConfig, ClientContext,
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode},
};
use runnel_crds::{KafkaBrokers, SaslMechanism};
use runnel_outside::Secret;

/// How long the brokers have to say what topics and offsets they have.
pub(crate) const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn config(cluster: KafkaBrokers<'_>, secret: &Secret) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    let user = secret.get("username");
    let protocol = match (user.is_some(), cluster.has_tls) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    config
        .set("bootstrap.servers", cluster.brokers.join(","))
        .set("client.id", "runnel-connect")
        .set("security.protocol", protocol)
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "2000");
    if let Some(user) = user {
        let mechanism = match cluster.sasl {
            SaslMechanism::Plain => "PLAIN",
            SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
            SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
        };
        let password = secret.get("password").unwrap_or_default();
        config
            .set("sasl.mechanism", mechanism)
            .set("sasl.username", user)
            .set("sasl.password", password);
    }
    if let Some(authorities) = secret.get("ca.crt") {
        config.set("ssl.ca.pem", authorities);
    }
    if let Some((chain, key)) = secret.identity()? {
        config.set("ssl.certificate.pem", chain).set("ssl.key.pem", key);
    }
    Ok(config)
}

/// The last failure of a connection. librdkafka retries in the background, so a call only times out, and
/// this has the cause.
#[derive(Clone, Default)]
pub(crate) struct LastFailure(Arc<Mutex<Option<String>>>);

impl LastFailure {
    pub(crate) fn explain(&self, error: KafkaError) -> anyhow::Error {
        match self.0.lock().ok().and_then(|mut cause| cause.take()) {
            Some(cause) => anyhow!("{error}: {cause}"),
            None => anyhow!("{error}"),
        }
    }
}

impl ClientContext for LastFailure {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown)
            && let Ok(mut last) = self.0.lock()
        {
            // What follows is a timing, which would make each repeat look like a new error.
            *last = reason.split(" (after ").next().map(Into::into);
        }
    }

    fn log(&self, _: rdkafka::config::RDKafkaLogLevel, _: &str, message: &str) {
        tracing::debug!(message);
    }
}

impl ConsumerContext for LastFailure {}
