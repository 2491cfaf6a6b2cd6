//! The CustomResourceDefinitions, as they are committed.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, JSON, JSONSchemaProps, ValidationRule,
};
use kube::CustomResourceExt;
use serde_json::json;

use crate::{ConsumerGroup, Pipeline, StorageCluster, Stream, Topic, User};

/// Fields that this version lacks, by kind, with their types. Helm lets the API server prune an
/// unknown field, so a resource that asks for Kafka would otherwise be Ready without it.
const REFUSED_FIELDS: &[(&str, &[(&str, &str)])] = &[("StorageCluster", &[("kafka", "object")])];

pub(super) fn all() -> [CustomResourceDefinition; 6] {
    [
        StorageCluster::crd(),
        Stream::crd(),
        Pipeline::crd(),
        Topic::crd(),
        ConsumerGroup::crd(),
        User::crd(),
    ]
    .map(with_common_parts)
}

fn with_common_parts(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let column =
        |name: &str, type_: &str, json_path: &str, priority| CustomResourceColumnDefinition {
            name: name.into(),
            type_: type_.into(),
            json_path: json_path.into(),
            priority,
            ..CustomResourceColumnDefinition::default()
        };
    for version in &mut crd.spec.versions {
        version.additional_printer_columns.get_or_insert_default().extend([
            column("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#, None),
            column("Reason", "string", r#".status.conditions[?(@.type=="Ready")].reason"#, Some(1)),
            column("Age", "date", ".metadata.creationTimestamp", None),
        ]);
        let root = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut());
        let Some(parts) = root.and_then(|root| root.properties.as_mut()) else { continue };
        if let Some(status) = parts.get_mut("status") {
            // Helm and Flux take a resource without a status for a healthy one.
            status.default = Some(JSON(json!({ "observedGeneration": -1 })));
        }
        if let Some(spec) = parts.get_mut("spec") {
            let of_kind = REFUSED_FIELDS.iter().filter(|(kind, _)| *kind == crd.spec.names.kind);
            let fields = of_kind.flat_map(|(_, fields)| *fields);
            spec.properties
                .get_or_insert_default()
                .extend(fields.map(|(name, type_)| (name.to_string(), refused(type_))));
        }
    }
    crd
}

fn refused(type_: &str) -> JSONSchemaProps {
    let message = "this version of Runnel does not support this field";
    let rule = ValidationRule {
        rule: "false".into(),
        message: Some(message.into()),
        ..ValidationRule::default()
    };
    JSONSchemaProps {
        description: Some(format!("Reserved: {message}.")),
        type_: Some(type_.into()),
        x_kubernetes_preserve_unknown_fields: (type_ == "object").then_some(true),
        x_kubernetes_validations: Some(vec![rule]),
        ..JSONSchemaProps::default()
    }
}
