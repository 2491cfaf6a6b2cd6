//! Computes the JSON Patch that adds the sidecar to a pod. Nothing here does I/O.

use anyhow::{Context, Result, ensure};
use json_patch::Patch;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Volume};
use kube::ResourceExt;
use runnel_crds::StorageClusterSpec;
use runnel_model::{credentials, limits::SMALLEST_BUFFER_BYTES};
use runnel_proto::{GRPC_PORT, HTTP_PORT};

use serde_json::{Value, json};

use crate::{
    names::SECRET_FOLDER,
    pod::{self, IMAGE_USER},
    quantity::bytes_in,
    settings::Settings,
};

const INJECT: &str = "runnel.dev/inject";
const CREDENTIALS: &str = "runnel.dev/credentials";
const VOLUME: &str = "runnel.dev/volume";
const ACKNOWLEDGE: &str = "runnel.dev/acknowledge";
const BUFFER_SIZE: &str = "runnel.dev/buffer-size";
const METRICS_PORT: &str = "runnel.dev/metrics-port";
const MQTT_PORT: &str = "runnel.dev/mqtt-port";

/// The init containers with which Istio, Linkerd, Kuma and Consul set up a pod's network.
const MESH_CONTAINERS: [&str; 11] = [
    "istio-init",
    "istio-validation",
    "istio-proxy",
    "linkerd-init",
    "linkerd-network-validator",
    "linkerd-proxy",
    "kuma-init",
    "kuma-validation",
    "kuma-sidecar",
    "consul-connect-inject-init",
    "consul-dataplane",
];

const CONTAINER: &str = "runnel";
const BUFFER_VOLUME: &str = "runnel-buffer";
const CREDENTIALS_VOLUME: &str = "runnel-sidecar-credentials";
const ADDRESS: &str = "RUNNEL_ADDRESS";
/// A placeholder image. A container that names it gets the sidecar's image, and so has the `runnel`
/// command.
const PLACEHOLDER_IMAGE: &str = "runnel.invalid/sidecar";
/// The sidecar stops draining this long before the pod's grace period ends, to log what it could
/// not send.
const SHUTDOWN_MARGIN_SECONDS: i64 = 2;
/// The `terminationGracePeriodSeconds` that Kubernetes gives a pod by default.
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// The sidecar does not run as root, so it cannot bind a lower port.
const FIRST_UNPRIVILEGED_PORT: u16 = 1_024;

/// Returns the StorageCluster that the pod wants a sidecar for. Returns `None` if it asks for no
/// sidecar, or already has one because it was copied from an injected pod.
pub(super) fn wanted_cluster(pod: &Pod) -> Result<Option<&str>> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let has_sidecar = volumes.map(|volume| &volume.name).any(|name| name == CREDENTIALS_VOLUME);
    let name = pod.labels().get(INJECT).filter(|_| !has_sidecar);
    // The name becomes part of a URL on the API server, so it is checked first.
    let is_a_name = |name: &String| {
        !name.is_empty() && name.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-'))
    };
    ensure!(name.is_none_or(is_a_name), "the label {INJECT} must be the name of a StorageCluster");
    Ok(name.map(String::as_str))
}

/// Builds the patch. It touches only the fields that it changes, so pod fields that this version
/// does not know are preserved.
pub(super) fn patch(
    pod: &Pod,
    cluster: Option<&StorageClusterSpec>,
    settings: &Settings,
) -> Result<Patch> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    let options = SidecarOptions::from_annotations(pod, spec)?;
    let mut edits = Edits::default();
    let sidecar = container(&options, spec, cluster, settings);

    let address = json!({ "name": ADDRESS, "value": format!("http://127.0.0.1:{GRPC_PORT}") });
    let init_containers = spec.init_containers.as_deref().unwrap_or_default();
    for (list, containers) in
        [("containers", &spec.containers[..]), ("initContainers", init_containers)]
    {
        for (index, Container { name, image, env, .. }) in containers.iter().enumerate() {
            ensure!(name != CONTAINER, "it needs the container name {CONTAINER:?}; rename yours");
            if image.as_deref() == Some(PLACEHOLDER_IMAGE) {
                edits.set(&format!("{list}/{index}/image"), sidecar["image"].clone());
                // The placeholder has no tag, so the policy was defaulted to Always. The sidecar
                // has already pulled the image.
                edits.set(&format!("{list}/{index}/imagePullPolicy"), "IfNotPresent".into());
            }
            if !env.iter().flatten().any(|variable| variable.name == ADDRESS) {
                edits.prepend(&format!("{list}/{index}/env"), env.as_deref(), [address.clone()]);
            }
        }
    }
    // Init containers stop in the reverse of their order. The sidecar goes before the pod's own, which may write to
    // it, and after a mesh's proxy, which it needs for as long as it drains.
    match init_containers.iter().rposition(|container| MESH_CONTAINERS.contains(&&*container.name))
    {
        Some(last) => edits.set(&format!("initContainers/{}", last + 1), sidecar),
        None => edits.prepend("initContainers", spec.init_containers.as_deref(), [sidecar]),
    }

    let credentials =
        json!({ "name": CREDENTIALS_VOLUME, "secret": { "secretName": options.credentials } });
    // The volume has no size limit, because the kubelet enforces one by evicting the pod, which
    // would lose the rows.
    let buffer = options.volume.is_none().then(|| json!({ "name": BUFFER_VOLUME, "emptyDir": {} }));
    edits.prepend("volumes", spec.volumes.as_deref(), buffer.into_iter().chain([credentials]));

    let known = spec.image_pull_secrets.as_deref();
    let missing = cluster
        .iter()
        .flat_map(|cluster| &cluster.image_pull_secrets)
        .filter(|secret| !known.unwrap_or_default().contains(secret));
    edits.prepend("imagePullSecrets", known, missing.map(|secret| json!(secret)));
    Ok(serde_json::from_value(edits.0.into())?)
}

/// The sidecar's settings, from the pod's annotations.
struct SidecarOptions<'a> {
    credentials: &'a str,
    volume: Option<&'a str>,
    /// `local` or `cluster`.
    acknowledge: &'a str,
    buffer_bytes: Option<u64>,
    metrics_port: Option<u16>,
    mqtt_port: Option<u16>,
}

impl<'a> SidecarOptions<'a> {
    fn from_annotations(pod: &'a Pod, spec: &PodSpec) -> Result<Self> {
        ensure!(
            spec.host_network != Some(true),
            "with hostNetwork, everything on the machine could write as the pod's user"
        );
        let annotation = |key: &str| pod.annotations().get(key).map(String::as_str);
        let credentials = annotation(CREDENTIALS).filter(|name| !name.is_empty()).with_context(|| {
            format!("the annotation {CREDENTIALS} must name a User's Secret, like sensors-credentials")
        })?;
        let volume = annotation(VOLUME);
        let find = |name: &str| {
            let found = spec.volumes.iter().flatten().find(|volume| volume.name == name);
            found
                .with_context(|| format!("{VOLUME} names {name:?}, and the pod has no such volume"))
        };
        let is_lasting = volume.map(find).transpose()?.is_some_and(outlives_its_pod);
        let acknowledge =
            annotation(ACKNOWLEDGE).unwrap_or(if is_lasting { "local" } else { "cluster" });
        ensure!(
            ["local", "cluster"].contains(&acknowledge),
            "{ACKNOWLEDGE} {acknowledge:?} must be local or cluster"
        );
        let size = |text: &str| {
            let bytes = bytes_in(text).filter(|bytes| *bytes >= SMALLEST_BUFFER_BYTES);
            bytes.with_context(|| {
                format!(
                    "{BUFFER_SIZE} {text:?} must be a size from {}Mi, like 1Gi",
                    SMALLEST_BUFFER_BYTES >> 20
                )
            })
        };
        let port = |key: &str, text: &str| {
            let port = text.parse().ok().filter(|port| {
                *port >= FIRST_UNPRIVILEGED_PORT && ![GRPC_PORT, HTTP_PORT].contains(port)
            });
            port.with_context(|| {
                format!("{key} {text:?} must be a port from {FIRST_UNPRIVILEGED_PORT}, other than {GRPC_PORT} and {HTTP_PORT}")
            })
        };
        Ok(Self {
            credentials,
            volume,
            acknowledge,
            buffer_bytes: annotation(BUFFER_SIZE).map(size).transpose()?,
            metrics_port: annotation(METRICS_PORT)
                .map(|text| port(METRICS_PORT, text))
                .transpose()?,
            mqtt_port: annotation(MQTT_PORT).map(|text| port(MQTT_PORT, text)).transpose()?,
        })
    }
}

/// Only the kinds of volume that are known to. One with no source at all is an `emptyDir`.
fn outlives_its_pod(volume: &Volume) -> bool {
    volume.persistent_volume_claim.is_some() || volume.host_path.is_some() || volume.nfs.is_some()
}

/// Builds the sidecar container. It meets the `restricted` Pod Security Standard, whatever the
/// pod's own settings are.
fn container(
    options: &SidecarOptions<'_>,
    pod: &PodSpec,
    cluster: Option<&StorageClusterSpec>,
    settings: &Settings,
) -> Value {
    let drain_seconds = pod
        .termination_grace_period_seconds
        .unwrap_or(DEFAULT_GRACE_SECONDS)
        .saturating_sub(SHUTDOWN_MARGIN_SECONDS)
        .max(0);
    let mut args = vec![
        json!("serve"),
        json!("--data=/data/runnel"),
        json!("--forward-to=$(FORWARD_TO)"),
        json!(format!("--credentials={SECRET_FOLDER}")),
        json!(format!("--listen=127.0.0.1:{GRPC_PORT}")),
        json!(format!("--drain-timeout={drain_seconds}s")),
    ];
    args.extend(options.buffer_bytes.map(|bytes| json!(format!("--buffer-size={bytes}"))));
    args.extend(
        options
            .metrics_port
            .map(|port| json!(format!("--metrics={}", settings.listen_address(port)))),
    );
    args.extend(options.mqtt_port.map(|port| json!(format!("--mqtt=127.0.0.1:{port}"))));
    args.extend(
        cluster.into_iter().flat_map(|cluster| {
            [json!("--timestamp-precision"), json!(cluster.timestamp_precision)]
        }),
    );
    let ports =
        options.metrics_port.map(|port| json!({ "name": "runnel-metrics", "containerPort": port }));
    // The sidecar runs as the pod's user, who can write to the pod's volumes, unless that is root.
    let user = pod
        .security_context
        .as_ref()
        .and_then(|security| security.run_as_user)
        .filter(|user| *user != 0);
    let container = json!({
    "name": CONTAINER,
    "image": settings.image_for(cluster),
    "restartPolicy": "Always",
    "command": ["runnel"],
    "args": args,
    "env": [
        { "name": "FORWARD_TO", "valueFrom": { "secretKeyRef": { "name": options.credentials, "key": credentials::ADDRESS } } },

        // A variable, because an older image would refuse a flag that it does not know.
        { "name": "RUNNEL_ACKNOWLEDGE", "value": options.acknowledge },
    ],
    "ports": ports.as_slice(),
    "volumeMounts": [
        { "name": options.volume.unwrap_or(BUFFER_VOLUME), "mountPath": "/data" },
        { "name": CREDENTIALS_VOLUME, "mountPath": SECRET_FOLDER, "readOnly": true },
    ],
    "resources": settings.sidecar_resources,
    // The probe runs a command, because the kubelet cannot reach the pod's loopback address.
    "startupProbe": {
        "exec": { "command": ["runnel", "buffer", "status"] },
        "periodSeconds": 1,
        "timeoutSeconds": 5,
        "failureThreshold": 600,
    },
    });
    let mut container = pod::container(container, settings);
    let security = &mut container["securityContext"];
    security["runAsNonRoot"] = true.into();
    security["seccompProfile"] = json!({ "type": "RuntimeDefault" });
    security["runAsUser"] = json!(user.or((!settings.is_openshift).then_some(IMAGE_USER)));
    container
}

/// Operations of a JSON Patch.
#[derive(Default)]
struct Edits(Vec<Value>);

impl Edits {
    fn set(&mut self, path: &str, value: Value) {
        self.0.push(json!({ "op": "add", "path": format!("/spec/{path}"), "value": value }));
    }

    /// Inserts `items` at the front of the list at `/spec/{path}`. `present` is that list as the
    /// pod has it, and if it is `None` the patch creates it.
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
        let settings = Settings::for_tests();
        let cluster = json!({ "image": "runnel:2", "imagePullSecrets": [{ "name": "pull" }] });
        let cluster = serde_json::from_value(cluster)?;
        let typed = serde_json::from_value(pod.clone())?;
        if wanted_cluster(&typed)?.is_some() {
            json_patch::patch(&mut pod, &patch(&typed, Some(&cluster), &settings)?)?;
        }
        Ok(pod)
    }

    #[test]
    fn the_sidecar_starts_first_and_every_container_is_told_where_it_is() {
        let own = json!([{ "name": ADDRESS, "value": "elsewhere" }]);
        let init_containers = json!([{ "name": "migrate", "image": PLACEHOLDER_IMAGE }, { "name": "direct", "env": own }]);
        let pod = injected(pod(json!({ "spec": { "initContainers": init_containers } }))).unwrap();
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
    fn the_sidecar_stops_before_the_proxy_of_a_mesh() {
        let names =
            ["istio-validation", "istio-proxy", "migrate"].map(|name| json!({ "name": name }));
        let pod = injected(pod(json!({ "spec": { "initContainers": names } }))).unwrap();
        let names =
            (0..4).map(|index| pod["spec"]["initContainers"][index]["name"].as_str().unwrap());
        assert_eq!(Vec::from_iter(names), ["istio-validation", "istio-proxy", "runnel", "migrate"]);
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
            (annotated(ACKNOWLEDGE, "true".into()), "must be local or cluster"),
            (annotated(BUFFER_SIZE, "100m".into()), "a size from 1Mi"),
            (annotated(METRICS_PORT, "7421".into()), "other than 7420 and 7421"),
        ] {
            let error = injected(pod(change)).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn only_a_volume_that_outlives_the_pod_acknowledges_by_default() {
        let acknowledge = |annotations: Value, source: &str| {
            let volumes = json!([{ "name": "disk", source: { "claimName": "disk" } }]);
            let change = json!({ "metadata": { "annotations": annotations }, "spec": { "volumes": volumes } });
            injected(pod(change)).unwrap()["spec"]["initContainers"][0]["env"][1]["value"].clone()
        };
        assert_eq!(acknowledge(json!({}), "persistentVolumeClaim"), "cluster");
        assert_eq!(acknowledge(json!({ VOLUME: "disk" }), "emptyDir"), "cluster");
        assert_eq!(acknowledge(json!({ VOLUME: "disk" }), "ephemeral"), "cluster");
        assert_eq!(acknowledge(json!({ VOLUME: "disk" }), "persistentVolumeClaim"), "local");
        assert_eq!(acknowledge(json!({ ACKNOWLEDGE: "local" }), "emptyDir"), "local");
    }
}
