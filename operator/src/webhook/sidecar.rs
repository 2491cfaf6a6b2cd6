//! What is added to a pod. No I/O.

use anyhow::{Context, Result, ensure};
use json_patch::Patch;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;
use runnel_crds::StorageClusterSpec;
use runnel_model::{credentials, limits::SMALLEST_BUFFER_BYTES};
use runnel_proto::{GRPC_PORT, HTTP_PORT};
use runnel_telemetry::LogFormat;
use serde_json::{Value, json};

use crate::{
    Settings,
    names::{IMAGE_USER, SECRET_FOLDER},
    quantity::bytes_in,
};

const INJECT: &str = "runnel.dev/inject";
const CREDENTIALS: &str = "runnel.dev/credentials";
const VOLUME: &str = "runnel.dev/volume";
const BUFFER_SIZE: &str = "runnel.dev/buffer-size";
const METRICS_PORT: &str = "runnel.dev/metrics-port";

const CONTAINER: &str = "runnel";
const BUFFER_VOLUME: &str = "runnel-buffer";
const CREDENTIALS_VOLUME: &str = "runnel-sidecar-credentials";
const ADDRESS: &str = "RUNNEL_ADDRESS";
/// A container with this image gets the sidecar's, so that it has the `runnel` command.
const SAME_IMAGE: &str = "runnel.invalid/sidecar";
/// Left of the pod's grace period, for the sidecar to say what it could not send.
const LAST_WORDS_SECONDS: i64 = 2;

/// None for a pod that asks for no sidecar, or is a copy of one that has it.
pub(super) fn wanted_cluster(pod: &Pod) -> Result<Option<&str>> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let has_it = volumes.map(|volume| &volume.name).any(|name| name == CREDENTIALS_VOLUME);
    let name = pod.labels().get(INJECT).filter(|_| !has_it);
    // It becomes part of a path on the API server.
    let is_a_name = |name: &String| {
        !name.is_empty() && name.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '-'))
    };
    ensure!(name.is_none_or(is_a_name), "the label {INJECT} must be the name of a StorageCluster");
    Ok(name.map(String::as_str))
}

/// It names only what it changes, so what this version does not know of a pod is left as it is.
pub(super) fn patch(
    pod: &Pod,
    cluster: Option<&StorageClusterSpec>,
    settings: &Settings,
) -> Result<Patch> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    let asked = Asked::of(pod, spec)?;
    let mut edits = Edits::default();
    let sidecar = container(&asked, spec, cluster, settings);

    let address = json!({ "name": ADDRESS, "value": format!("http://127.0.0.1:{GRPC_PORT}") });
    let starters = spec.init_containers.as_deref().unwrap_or_default();
    for (list, containers) in [("containers", &spec.containers[..]), ("initContainers", starters)] {
        for (index, Container { name, image, env, .. }) in containers.iter().enumerate() {
            ensure!(name != CONTAINER, "it needs the container name {CONTAINER:?}; rename yours");
            if image.as_deref() == Some(SAME_IMAGE) {
                edits.set(&format!("{list}/{index}/image"), sidecar["image"].clone());
                // For want of a tag it has been given Always, and the sidecar has just pulled it.
                edits.set(&format!("{list}/{index}/imagePullPolicy"), "IfNotPresent".into());
            }
            if !env.iter().flatten().any(|variable| variable.name == ADDRESS) {
                edits.prepend(&format!("{list}/{index}/env"), env.as_deref(), [address.clone()]);
            }
        }
    }
    // First, so that the other init containers can write, and so that it is the last to be stopped.
    edits.prepend("initContainers", spec.init_containers.as_deref(), [sidecar]);

    let credentials =
        json!({ "name": CREDENTIALS_VOLUME, "secret": { "secretName": asked.credentials } });
    // With no size limit, since the kubelet would enforce that by evicting the pod, and the rows with it.
    let buffer = asked.volume.is_none().then(|| json!({ "name": BUFFER_VOLUME, "emptyDir": {} }));
    edits.prepend("volumes", spec.volumes.as_deref(), buffer.into_iter().chain([credentials]));

    let known = spec.image_pull_secrets.as_deref();
    let missing = cluster
        .iter()
        .flat_map(|it| &it.image_pull_secrets)
        .filter(|it| !known.unwrap_or_default().contains(it));
    edits.prepend("imagePullSecrets", known, missing.map(|secret| json!(secret)));
    Ok(serde_json::from_value(edits.0.into())?)
}

/// What the pod's annotations say.
struct Asked<'a> {
    credentials: &'a str,
    volume: Option<&'a str>,
    buffer_bytes: Option<u64>,
    metrics_port: Option<u16>,
}

impl<'a> Asked<'a> {
    fn of(pod: &'a Pod, spec: &PodSpec) -> Result<Self> {
        ensure!(
            spec.host_network != Some(true),
            "with hostNetwork, everything on the machine could write as the pod's user"
        );
        let annotation = |key: &str| pod.annotations().get(key).map(String::as_str);
        let credentials = annotation(CREDENTIALS).filter(|it| !it.is_empty()).with_context(|| {
            format!("the annotation {CREDENTIALS} must name a User's Secret, like sensors-credentials")
        })?;
        let volume = annotation(VOLUME);
        if let Some(name) = volume {
            let is_there = spec.volumes.iter().flatten().any(|volume| volume.name == name);
            ensure!(is_there, "{VOLUME} names {name:?}, and the pod has no such volume");
        }
        let size = |text: &str| {
            let bytes = bytes_in(text).filter(|bytes| *bytes >= SMALLEST_BUFFER_BYTES);
            bytes.with_context(|| {
                format!("{BUFFER_SIZE} {text:?} must be a size from 1Mi, like 1Gi")
            })
        };
        let port = |text: &str| {
            let port = text
                .parse()
                .ok()
                .filter(|port| *port >= 1_024 && ![GRPC_PORT, HTTP_PORT].contains(port));
            port.with_context(|| {
                format!("{METRICS_PORT} {text:?} must be a port from 1024, other than {GRPC_PORT} and {HTTP_PORT}")
            })
        };
        Ok(Self {
            credentials,
            volume,
            buffer_bytes: annotation(BUFFER_SIZE).map(size).transpose()?,
            metrics_port: annotation(METRICS_PORT).map(port).transpose()?,
        })
    }
}

/// Meets the `restricted` Pod Security Standard, whatever the pod does.
fn container(
    asked: &Asked<'_>,
    pod: &PodSpec,
    cluster: Option<&StorageClusterSpec>,
    settings: &Settings,
) -> Value {
    let drain_seconds = pod
        .termination_grace_period_seconds
        .unwrap_or(30)
        .saturating_sub(LAST_WORDS_SECONDS)
        .max(0);
    let mut args = vec![
        json!("serve"),
        json!("--data=/data/runnel"),
        json!("--forward-to=$(FORWARD_TO)"),
        json!(format!("--credentials={SECRET_FOLDER}")),
        json!(format!("--listen=127.0.0.1:{GRPC_PORT}")),
        json!(format!("--drain-timeout={drain_seconds}s")),
    ];
    args.extend(asked.buffer_bytes.map(|bytes| json!(format!("--buffer-size={bytes}"))));
    args.extend(asked.metrics_port.map(|port| json!(format!("--metrics=0.0.0.0:{port}"))));
    args.extend(
        cluster
            .into_iter()
            .flat_map(|it| [json!("--timestamp-precision"), json!(it.timestamp_precision)]),
    );
    let ports =
        asked.metrics_port.map(|port| json!({ "name": "runnel-metrics", "containerPort": port }));
    // The pod's own user can write to the pod's volumes.
    let user =
        pod.security_context.as_ref().and_then(|it| it.run_as_user).filter(|user| *user != 0);
    json!({
        "name": CONTAINER,
        "image": cluster.and_then(|it| it.image.as_ref()).unwrap_or(&settings.node_image),
        "restartPolicy": "Always",
        "command": ["runnel"],
        "args": args,
        "env": [
            { "name": "FORWARD_TO", "valueFrom": { "secretKeyRef": { "name": asked.credentials, "key": credentials::ADDRESS } } },
            { "name": LogFormat::VARIABLE, "value": settings.log_format.name() },
        ],
        "ports": ports.as_slice(),
        "volumeMounts": [
            { "name": asked.volume.unwrap_or(BUFFER_VOLUME), "mountPath": "/data" },
            { "name": CREDENTIALS_VOLUME, "mountPath": SECRET_FOLDER, "readOnly": true },
        ],
        "resources": settings.sidecar_resources,
        // The kubelet cannot reach a pod's loopback.
        "startupProbe": {
            "exec": { "command": ["runnel", "buffer", "status"] },
            "periodSeconds": 1,
            "timeoutSeconds": 5,
            "failureThreshold": 600,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": user.unwrap_or(IMAGE_USER),
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
            "seccompProfile": { "type": "RuntimeDefault" },
        },
    })
}

/// Operations of a JSON Patch.
#[derive(Default)]
struct Edits(Vec<Value>);

impl Edits {
    fn set(&mut self, path: &str, value: Value) {
        self.0.push(json!({ "op": "add", "path": format!("/spec/{path}"), "value": value }));
    }

    /// `present` is the list at `/spec/{path}`, which a patch must make if there is none.
    fn prepend<T>(
        &mut self,
        path: &str,
        present: Option<&[T]>,
        items: impl IntoIterator<Item = Value>,
    ) {
        let mut is_there = present.is_some();
        for item in items {
            match is_there {
                true => self.set(&format!("{path}/0"), item),
                false => self.set(path, json!([item])),
            }
            is_there = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn pod(change: Value) -> Value {
        let mut pod = json!({
            "metadata": { "labels": { INJECT: "plant" }, "annotations": { CREDENTIALS: "app-credentials" } },
            "spec": { "containers": [{ "name": "app", "fromALaterKubernetes": true }] },
        });
        json_patch::merge(&mut pod, &change);
        pod
    }

    fn injected(mut pod: Value) -> Result<Value> {
        let settings = Settings::parse_from(["operator", "--node-image=runnel:1", "--identity=a"]);
        let cluster = json!({ "image": "runnel:2", "imagePullSecrets": [{ "name": "pull" }] });
        let (typed, cluster) =
            (serde_json::from_value(pod.clone())?, serde_json::from_value(cluster)?);
        if wanted_cluster(&typed)?.is_some() {
            json_patch::patch(&mut pod, &patch(&typed, Some(&cluster), &settings)?)?;
        }
        Ok(pod)
    }

    #[test]
    fn the_sidecar_starts_first_and_every_container_is_told_where_it_is() {
        let own = json!([{ "name": ADDRESS, "value": "elsewhere" }]);
        let starters =
            json!([{ "name": "migrate", "image": SAME_IMAGE }, { "name": "direct", "env": own }]);
        let pod = injected(pod(json!({ "spec": { "initContainers": starters } }))).unwrap();
        let spec = &pod["spec"];
        assert_eq!(spec["initContainers"][0]["image"], "runnel:2");
        assert_eq!(spec["initContainers"][1]["env"][0]["value"], "http://127.0.0.1:7420");
        assert_eq!(spec["initContainers"][1]["image"], "runnel:2");
        assert_eq!(spec["initContainers"][2]["env"], own);
        assert_eq!(spec["containers"][0]["env"][0]["name"], ADDRESS);
        assert_eq!(spec["containers"][0]["fromALaterKubernetes"], true);
        assert_eq!(spec["imagePullSecrets"], json!([{ "name": "pull" }]));
        assert_eq!(injected(pod.clone()).unwrap(), pod);
    }

    #[test]
    fn a_named_volume_takes_the_place_of_the_empty_dir() {
        let change = json!({ "metadata": { "annotations": { VOLUME: "disk" } }, "spec": { "volumes": [{ "name": "disk" }] } });
        let spec = &injected(pod(change)).unwrap()["spec"];
        assert_eq!(spec["initContainers"][0]["volumeMounts"][0]["name"], "disk");
        assert!(!spec["volumes"].to_string().contains("emptyDir"));
    }

    #[test]
    fn a_pod_that_cannot_have_one_is_told_why() {
        let annotated =
            |key: &str, value: Value| json!({ "metadata": { "annotations": { key: value } } });
        for (change, message) in [
            (json!({ "spec": { "hostNetwork": true } }), "hostNetwork"),
            (json!({ "spec": { "containers": [{ "name": "runnel" }] } }), "rename yours"),
            (
                json!({ "metadata": { "labels": { INJECT: "../secrets" } } }),
                "name of a StorageCluster",
            ),
            (annotated(CREDENTIALS, Value::Null), "must name a User's Secret"),
            (annotated(VOLUME, "disk".into()), "no such volume"),
            (annotated(BUFFER_SIZE, "100m".into()), "a size from 1Mi"),
            (annotated(METRICS_PORT, "7421".into()), "other than 7420 and 7421"),
        ] {
            let error = injected(pod(change)).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
