//! What Sinks and Sources have in common.

use k8s_openapi::{api::core::v1::ResourceRequirements, apimachinery::pkg::apis::meta::v1::Time};
use kube::core::Rule;
use runnel_model::StreamName;
use runnel_proto::{self as proto, ConnectorReport, GroupDeclaration, SubscriptionFigures};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    attached::{Attached, ReaderRows},
    pod::PodSettings,
    status::{signed, whole_seconds},
};

/// On the manifest that a pod is given, a digest of that manifest and of its Secrets' versions.
pub const REVISION_ANNOTATION: &str = "runnel.dev/revision";

/// A kind that `runnel-connect` runs. In its cluster it is a consumer group, through which its replicas report.
pub trait Connector: Attached<Figures = ConnectorFigures> + Serialize {
    /// The group, without its user.
    fn group(&self) -> GroupDeclaration;

    /// The stream that it writes to, if it is a Source.
    fn written_stream(&self) -> Option<StreamName> {
        None
    }

    /// What its pods need.
    fn workload(&self) -> Workload<'_>;

    /// Checks what its schema cannot, or what no API server has checked.
    fn check(&self) -> Result<(), String>;
}

/// The parts of a connector's spec that shape its pods.
pub struct Workload<'a> {
    /// The Secret with its login to Runnel.
    pub credentials: &'a str,
    /// The Secret with its login to the other system.
    pub secret_name: Option<&'a str>,
    /// 0 while it is paused.
    pub replicas: i32,
    /// A PersistentVolumeClaim, and the `file://` URL at whose path it is mounted.
    pub volume: Option<(&'a str, &'a str)>,
    pub resources: Option<&'a ResourceRequirements>,
    pub pod: Option<&'a PodSettings>,
}

/// The status fields of a Sink or a Source.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectorFigures {
    /// The number of replicas that are in touch with the cluster.
    pub replicas: i32,
    /// The label selector of the pods.
    pub selector: String,
    /// The rows that a Sink has yet to deliver, or the records that a Kafka Source has yet to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag_rows: Option<i64>,
    /// The rows that were delivered. A Source's counts start again with its pod.
    pub rows: i64,
    /// The rows that retention removed before they were delivered.
    pub lost_rows: i64,
    /// The rows that could never be delivered, and went to _rejected.
    pub rejected_rows: i64,
    /// The rows that a Sink skipped because its user lacked SELECT on their stream.
    pub skipped_rows: i64,
    /// The most recent error. It stays after the connector has got over it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// When that error happened first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error_time: Option<Time>,
    /// When rows were last delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_delivery_time: Option<Time>,
}

impl From<proto::GroupFigures> for ConnectorFigures {
    /// A Sink's counts are those of its subscription, which outlast its pods.
    fn from(proto::GroupFigures { subscriptions, reports }: proto::GroupFigures) -> Self {
        let reported = |of: fn(&ConnectorReport) -> u64| {
            signed(reports.iter().map(of).fold(0, u64::saturating_add))
        };
        let failed = reports.iter().max_by_key(|report| report.last_error_nanos);
        let figures = Self {
            replicas: reports.len().try_into().unwrap_or(i32::MAX),
            lag_rows: reports.iter().find_map(|report| report.lag_rows).map(signed),
            rows: reported(|report| report.rows),
            lost_rows: reported(|report| report.lost_rows),
            rejected_rows: reported(|report| report.rejected_rows),
            last_error: failed.and_then(|report| report.last_error.clone()),
            last_error_time: whole_seconds(failed.and_then(|report| report.last_error_nanos)),
            last_delivery_time: whole_seconds(
                reports.iter().filter_map(|report| report.last_delivery_nanos).max(),
            ),
            ..Self::default()
        };
        let Some(subscription) = subscriptions.first() else { return figures };
        let SubscriptionFigures {
            lag_rows,
            committed_rows,
            lost_rows,
            rejected_rows,
            skipped_rows,
            ..
        } = *subscription;
        Self {
            lag_rows: Some(signed(lag_rows)),
            rows: signed(committed_rows),
            lost_rows: signed(lost_rows),
            rejected_rows: signed(rejected_rows),
            skipped_rows: signed(skipped_rows),
            last_delivery_time: whole_seconds(subscription.last_commit_nanos),
            ..figures
        }
    }
}

impl ConnectorFigures {
    pub(crate) fn counted(rows: i64) -> Vec<ReaderRows> {
        vec![ReaderRows { reader: "the connector".into(), rows }]
    }
}

/// A rule that exactly one of these fields is set.
pub(crate) fn one_of(fields: &[&str]) -> Rule {
    let present: Vec<_> = fields.iter().map(|field| format!("has(self.{field})")).collect();
    Rule::new(format!("[{}].exists_one(given, given)", present.join(", ")))
        .message(&*not_one_of(fields))
}

pub(crate) fn not_one_of(fields: &[&str]) -> String {
    format!("give exactly one of {}", fields.join(", "))
}

/// Checks a URL's scheme, and that it holds no password, which anyone who can read the resource would see.
/// The error does not quote it.
pub(crate) fn check_url(field: &str, url: &str, schemes: &[&str]) -> Result<(), String> {
    let parsed = url::Url::parse(url).map_err(|cause| format!("{field} is not a URL: {cause}"))?;
    if parsed.password().is_some() || parsed.query_pairs().any(|(key, _)| key == "password") {
        Err(format!("{field} holds a password; put that in the Secret of secretName"))
    } else if !schemes.contains(&parsed.scheme()) {
        Err(format!("{field} must start with {}://", schemes.join(":// or ")))
    } else {
        Ok(())
    }
}
