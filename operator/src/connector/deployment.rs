//! Builds the Deployment that runs a Sink or a Source.

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use runnel_crds::{API_VERSION, Connector, REVISION_ANNOTATION, StorageClusterSpec, Workload};
use serde_json::{Result, Value, from_value, json};

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    names::{self, CONNECTOR_LABEL, SECRET_FOLDER},
    pod,
    settings::Settings,
};

/// The pod reads its manifest from this annotation, so that a change replaces the pod and needs no ConfigMap.
const MANIFEST_ANNOTATION: &str = "runnel.dev/manifest";
const MANIFEST_FOLDER: &str = "/etc/runnel-connect/manifest";
const SECRETS_FOLDER: &str = "/etc/runnel-connect/secrets";
/// The operator acts on these fields, so a running pod need not know of them.
const OPERATORS_FIELDS: [&str; 5] = ["replicas", "paused", "reset", "resources", "pod"];

/// What a connector's pods are given to run.
pub(crate) struct Manifest {
    text: String,
    /// Changes with the text, and with the Secrets that it names.
    pub(crate) revision: String,
}

impl Manifest {
    pub(crate) fn of<K: Connector>(connector: &K, secret_versions: &[String]) -> Self {
        let mut spec = json!(connector)["spec"].take();
        if let Some(fields) = spec.as_object_mut() {
            fields.retain(|name, value| !value.is_null() && !OPERATORS_FIELDS.contains(&&**name));
        }
        let revision =
            format!("{:016x}", xxh3_64(json!([spec, secret_versions]).to_string().as_bytes()));
        let metadata = json!({
            "name": connector.name_any(),
            "namespace": connector.namespace(),
            "annotations": { REVISION_ANNOTATION: revision },
        });
        let whole = json!({ "apiVersion": API_VERSION, "kind": K::kind(&()), "metadata": metadata, "spec": spec });
        Self { text: whole.to_string(), revision }
    }
}

/// The label selector of the connector's pods.
pub(crate) fn selector(connector: &impl Connector) -> String {
    format!("{CONNECTOR_LABEL}={}", connector.group().name)
}

pub(crate) fn build(
    connector: &impl Connector,
    manifest: &Manifest,
    replicas: i32,
    cluster: Option<&StorageClusterSpec>,
    settings: &Settings,
) -> Result<Deployment> {
    let name = connector.group().name;
    let labels = names::labels((CONNECTOR_LABEL, &name));
    let workload = connector.workload();
    let (volumes, mounts): (Vec<_>, Vec<_>) = volumes(&workload).into_iter().unzip();
    let default_resources = json!({ "requests": { "cpu": "50m", "memory": "128Mi" } });
    let container = json!({
        "name": "connect",
        "image": settings.image_for(cluster),
        "command": ["runnel-connect"],
        "args": [
            format!("--filename={MANIFEST_FOLDER}/manifest.json"),
            format!("--secrets={SECRETS_FOLDER}"),
            format!("--credentials={SECRET_FOLDER}"),
        ],
        "env": [pod::variable_from("RUNNEL_REPLICA", "metadata.name")],
        "volumeMounts": mounts,
        "resources": workload.resources.map_or(default_resources, |resources| json!(resources)),
    });
    let template = pod::template(
        json!({ "labels": labels, "annotations": { MANIFEST_ANNOTATION: manifest.text } }),
        json!({
            "imagePullSecrets": cluster.map(|cluster| &cluster.image_pull_secrets),
            "containers": [pod::container(container, settings)],
            "volumes": volumes,
        }),
        workload.pod,
        settings,
    );
    from_value(json!({
        "metadata": {
            "name": name,
            "namespace": connector.namespace(),
            "labels": labels,
            "ownerReferences": connector.controller_owner_ref(&()).as_slice(),
        },
        "spec": {
            "replicas": replicas,
            // An old pod beside a new one would send rows to the old target, or fight over an MQTT session.
            "strategy": { "type": "Recreate" },
            "revisionHistoryLimit": 0,
            "selector": { "matchLabels": { CONNECTOR_LABEL: name } },
            "template": template,
        },
    }))
}

/// Each volume, and its mount.
fn volumes(workload: &Workload<'_>) -> Vec<(Value, Value)> {
    let field_path = format!("metadata.annotations['{MANIFEST_ANNOTATION}']");
    let manifest =
        json!({ "items": [{ "path": "manifest.json", "fieldRef": { "fieldPath": field_path } }] });
    let login = workload
        .secret_name
        .map(|name| pod::secret_volume("login", &format!("{SECRETS_FOLDER}/{name}"), name));
    let files = workload.volume.and_then(|(claim, url)| pod::volume_at_url(claim, url));
    let always = [
        pod::volume("manifest", MANIFEST_FOLDER, "downwardAPI", manifest),
        pod::secret_volume("credentials", SECRET_FOLDER, workload.credentials),
    ];
    always.into_iter().chain(login).chain(files).collect()
}

#[cfg(test)]
mod tests {
    use runnel_crds::{Document, Sink, read_manifest};

    use super::*;

    fn sink(change: Value) -> Sink {
        let store = json!({ "url": "file:///old%20rows", "volumeClaim": "archive" });
        let mut spec =
            json!({ "cluster": "plant", "topic": "all", "credentials": "c", "objectStore": store });
        json_patch::merge(&mut spec, &change);
        from_value(json!({ "metadata": { "name": "archive", "namespace": "iot" }, "spec": spec }))
            .unwrap()
    }

    #[test]
    fn only_what_a_pod_must_know_replaces_it() {
        let revision =
            |change, version: &str| Manifest::of(&sink(change), &[version.into()]).revision;
        let first = revision(json!({}), "1");
        assert_eq!(
            revision(json!({ "replicas": 3, "reset": { "id": "a", "to": "earliest" } }), "1"),
            first
        );
        assert_ne!(revision(json!({ "topic": "other" }), "1"), first);
        assert_ne!(revision(json!({}), "2"), first);
    }

    #[test]
    fn a_pod_can_read_its_manifest_and_has_its_volume_at_the_urls_path() {
        let sink = sink(json!({}));
        let manifest = Manifest::of(&sink, &[]);
        assert!(matches!(read_manifest(&manifest.text).unwrap()[..], [Document::Sink(_)]));
        let built = json!(build(&sink, &manifest, 1, None, &Settings::for_tests()).unwrap());
        let mounts = &built["spec"]["template"]["spec"]["containers"][0]["volumeMounts"];
        assert_eq!(mounts[2], json!({ "name": "files", "mountPath": "/old rows" }));
    }
}
