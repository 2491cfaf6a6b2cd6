//! The CustomResourceDefinitions, as they are committed.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, JSON,
};
use kube::CustomResourceExt;
use serde_json::json;

use crate::{
    attached::Attached,
    kinds::{KindVisitor, visit_attached_kinds},
    storage_cluster::StorageCluster,
};

/// The definition of StorageCluster, followed by that of each attached kind.
pub(super) fn all() -> Vec<CustomResourceDefinition> {
    struct Definitions(Vec<CustomResourceDefinition>);

    impl KindVisitor for Definitions {
        fn visit<K: Attached>(&mut self) {
            self.0.push(K::crd());
        }
    }

    let mut definitions = Definitions(vec![StorageCluster::crd()]);
    visit_attached_kinds(&mut definitions);
    definitions.0.into_iter().map(with_common_parts).collect()
}

/// Adds the printer columns and the default status that every kind has.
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
            // Helm and Flux treat a resource that has no status as healthy.
            status.default = Some(JSON(json!({ "observedGeneration": -1 })));
        }
    }
    crd
}
