//! The `pod` field, by which users adjust the pods that the operator makes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, PodSecurityContext, TopologySpreadConstraint};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Settings of the pods.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// More labels. They cannot replace the operator's own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations, such as those of a service mesh.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// As in a Pod. Each of nodeAffinity, podAffinity and podAntiAffinity replaces the operator's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub affinity: Option<Value>,
    /// As in a Pod. They replace the operator's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_objects")]
    pub topology_spread_constraints: Option<Value>,
    /// As in a Pod. Each of its fields replaces the operator's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub security_context: Option<Value>,
    /// The pods' service account, as for a cloud's workload identity. Runnel itself needs no rights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
}

impl PodSettings {
    /// Checks the fields that the CRD leaves open. Their schemas would double its size.
    pub fn check(&self) -> Result<(), String> {
        fn check<T: serde::de::DeserializeOwned>(
            name: &str,
            value: &Option<Value>,
        ) -> Result<(), String> {
            let read = value.clone().map(crate::strict::from_value::<T>).transpose();
            read.map(drop).map_err(|cause| format!("pod.{name}: {cause}"))
        }
        check::<Affinity>("affinity", &self.affinity)?;
        check::<Vec<TopologySpreadConstraint>>(
            "topologySpreadConstraints",
            &self.topology_spread_constraints,
        )?;
        check::<PodSecurityContext>("securityContext", &self.security_context)
    }
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "array", "items": any_object(generator) })
}
