//! Builds the StatefulSet that runs a cluster's nodes.
//!
//! `spec.image` may pin a version as old as 0.1.0, so the pod template may use only the flags that
//! 0.1.0 knows. Any change to the template also restarts every cluster, pinned or not.

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use runnel_crds::StorageCluster;
use runnel_proto::{GRPC_PORT, KAFKA_PORT, MQTT_PORT, PEER_PORT, POSTGRES_PORT};

use serde_json::{Result, Value, from_value, json};

use super::{
    children::{external_kafka_port, headless_name, metadata, ports, selector},
    external::BROKERS_KEY,
    rollout::Rollout,
};
use crate::{
    names::{ClusterName, SECRET_FOLDER},
    pod,
    settings::Settings,
};

pub(super) const VOLUME: &str = "data";
const DATA: &str = "/data";

/// The pod template does not depend on `replicas`, so scaling restarts no pod.
pub(super) fn build(
    cluster: &StorageCluster,
    replicas: i32,
    rollout: Rollout,
    settings: &Settings,
) -> Result<StatefulSet> {
    let spec = &cluster.spec;
    from_value(json!({
        "metadata": metadata(cluster, &cluster.name_any()),
        "spec": {
            "replicas": replicas,
            "serviceName": headless_name(cluster),
            // `OrderedReady` would deadlock: the first pod needs a majority to become ready, and
            // the other pods would not start until it is.
            "podManagementPolicy": "Parallel",
            "updateStrategy": { "type": rollout.update_strategy() },
            "selector": { "matchLabels": selector(cluster) },
            "persistentVolumeClaimRetentionPolicy": { "whenDeleted": spec.deletion_policy, "whenScaled": "Retain" },
            "template": template(cluster, settings),
            "volumeClaimTemplates": [{
                "metadata": { "name": VOLUME },
                "spec": {
                    "accessModes": ["ReadWriteOnce"],
                    "storageClassName": spec.storage.class_name,
                    "resources": { "requests": { "storage": spec.storage.size } },
                },
            }],
        },
    }))
}

/// Copies the claim templates from `old`, because they are immutable. Volumes grow through their
/// claims instead.
pub(super) fn keep_claim_templates(new: &mut StatefulSet, old: &StatefulSet) {
    if let Some((new, old)) = new.spec.as_mut().zip(old.spec.as_ref()) {
        new.volume_claim_templates.clone_from(&old.volume_claim_templates);
    }
}

/// The number of pods that `set` asks for.
pub(super) fn replicas(set: &StatefulSet) -> i32 {
    set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0)
}

/// Whether every pod runs the current template, and is ready.
pub(super) fn is_rolled_out(set: &StatefulSet) -> bool {
    let wanted = Some(replicas(set));
    set.status.as_ref().is_some_and(|status| {
        status.observed_generation == set.metadata.generation
            && [Some(status.replicas), status.updated_replicas, status.ready_replicas]
                == [wanted; 3]
    })
}

fn template(cluster: &StorageCluster, settings: &Settings) -> Value {
    let spec = &cluster.spec;
    let siblings = json!({ "matchLabels": selector(cluster) });
    let secret =
        json!({ "secretName": ClusterName::of(cluster).nodes_secret(), "defaultMode": 0o440 });
    let pod = json!({
        "imagePullSecrets": spec.image_pull_secrets,
        "nodeSelector": spec.node_selector,
        "tolerations": spec.tolerations,
        "priorityClassName": spec.priority_class_name,
        // Spreading is preferred and not required, so that a cluster also runs on fewer machines
        // than it has nodes.
        "affinity": { "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [{
            "weight": 100,
            "podAffinityTerm": { "topologyKey": "kubernetes.io/hostname", "labelSelector": siblings },
        }] } },
        "topologySpreadConstraints": [{
            "topologyKey": "topology.kubernetes.io/zone",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": siblings,
        }],
        "containers": [pod::container(container(cluster, settings), settings)],
        "volumes": [{ "name": "secret", "secret": secret }],
    });
    pod::template(
        json!({ "labels": ClusterName::of(cluster).labels() }),
        pod,
        spec.pod.as_ref(),
        settings,
    )
}

fn container(cluster: &StorageCluster, settings: &Settings) -> Value {
    let spec = &cluster.spec;
    let default_resources = json!({ "requests": { "cpu": "100m", "memory": "384Mi" } });
    // The address omits the namespace, so that nodes which start from copies of the volumes in
    // another namespace never contact the original nodes.
    let nodes = format!("{}:{PEER_PORT}", headless_name(cluster));

    let probe = |path, period_seconds, failures| {
        json!({
            "httpGet": { "path": path, "port": "http", "scheme": "HTTPS" },
            "periodSeconds": period_seconds,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        })
    };
    let mut container = json!({
        "name": "runnel",
        "image": settings.image_for(Some(spec)),
        "command": ["runnel"],
        "args": [
            "serve", "--data", DATA, "--listen", settings.listen_address(GRPC_PORT), "--tls-cert", format!("{SECRET_FOLDER}/tls.crt"),
            "--tls-key", format!("{SECRET_FOLDER}/tls.key"),
            "--root-password-file", format!("{SECRET_FOLDER}/password"),
            "--peer-cert", format!("{SECRET_FOLDER}/peer.crt"),
            "--peer-key", format!("{SECRET_FOLDER}/peer.key"),
            "--peer-ca", format!("{SECRET_FOLDER}/peer-ca.crt"),
            "--managed",
            "--regions", spec.regions.to_string(), "--timestamp-precision", spec.timestamp_precision,
            "--ordinal", "$(POD_INDEX)", "--peer-advertise", format!("$(POD_NAME).{nodes}"), "--join", nodes,
        ],
        "env": [
            pod::variable_from("POD_NAME", "metadata.name"),
            pod::variable_from("POD_INDEX", "metadata.labels['apps.kubernetes.io/pod-index']"),
            // Even another order of the variables would restart pinned clusters.
            pod::log_format_variable(settings),
            // This lets `kubectl exec ... runnel` find its credentials.
            { "name": "RUNNEL_CREDENTIALS", "value": SECRET_FOLDER },
        ],
        "ports": ports(cluster).chain(external_kafka_port(cluster)).map(|(name, port)| json!({ "name": name, "containerPort": port })).collect::<Value>(),
        "volumeMounts": [
            { "name": VOLUME, "mountPath": DATA },
            { "name": "secret", "mountPath": SECRET_FOLDER, "readOnly": true },
        ],
        "resources": spec.resources.as_ref().map_or(default_resources, |resources| json!(resources)),
        "startupProbe": probe("/healthz", 1, 600),
        "readinessProbe": probe("/readyz", 2, 2),
        "livenessProbe": probe("/healthz", 10, 6),

    });
    if let Some(args) = container["args"].as_array_mut().filter(|_| spec.serves_kafka()) {
        let broker = format!(
            "$(POD_NAME).{}.{}.svc",
            headless_name(cluster),
            cluster.namespace().unwrap_or_default()
        );
        args.push(format!("--kafka={}", settings.listen_address(KAFKA_PORT)).into());
        args.push(format!("--kafka-advertise={broker}:{KAFKA_PORT}").into());
        if let Some((_, port)) = external_kafka_port(cluster) {
            args.push(format!("--kafka-external={}", settings.listen_address(port)).into());
            args.push(format!("--kafka-external-brokers={SECRET_FOLDER}/{BROKERS_KEY}").into());
        }
    }
    if let Some(args) = container["args"].as_array_mut().filter(|_| spec.serves_postgres()) {
        args.push(format!("--postgres={}", settings.listen_address(POSTGRES_PORT)).into());
    }
    if let Some(args) = container["args"].as_array_mut().filter(|_| spec.serves_mqtt()) {
        args.push(format!("--mqtt={}", settings.listen_address(MQTT_PORT)).into());
    }
    container
}

#[cfg(test)]
mod tests {

    use super::*;

    fn built(spec: Value) -> Value {
        let metadata =
            json!({ "name": "plant", "labels": { "app.kubernetes.io/instance": "tracked" } });
        json!(
            build(
                &from_value(json!({ "metadata": metadata, "spec": spec })).unwrap(),
                1,
                Rollout::Rolling,
                &Settings::for_tests()
            )
            .unwrap()
        )
    }

    #[test]
    fn an_empty_spec_keeps_its_volume_and_copies_no_label() {
        let nodes = built(json!({}));
        assert_eq!(nodes["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"], "Retain");
        assert_eq!(nodes["spec"]["template"]["spec"]["containers"][0]["image"], "runnel:1");
        assert!(!nodes.to_string().contains("tracked"));
    }

    #[test]
    fn on_ipv6_no_listener_is_of_ipv4() {
        let on = json!({ "enabled": true });
        let spec = json!({ "kafka": on, "postgres": on, "mqtt": on, "external": { "type": "LoadBalancer" } });
        let cluster = from_value(json!({ "metadata": {}, "spec": spec })).unwrap();
        let settings = Settings { pod_ip: "fd00::7".parse().ok(), ..Settings::for_tests() };
        let args = container(&cluster, &settings)["args"].to_string();
        assert_eq!((args.matches("[::]:").count(), args.contains("0.0.0.0")), (5, false));
    }

    #[test]
    fn a_node_gets_only_flags_that_0_1_0_knows() {
        let known = "data listen tls-cert tls-key root-password-file peer-cert peer-key peer-ca managed \
            regions timestamp-precision ordinal peer-advertise join kafka kafka-advertise";
        let set = built(json!({ "kafka": { "enabled": true } }));
        let args = set["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        for flag in
            args.iter().filter_map(|arg| arg.as_str()?.strip_prefix("--")?.split('=').next())
        {
            assert!(
                known.split(' ').any(|name| name == flag),
                "a pinned 0.1.0 image would refuse --{flag}"
            );
        }
    }

    #[test]
    fn the_variables_keep_their_order() {
        let set = built(json!({}));
        let variables = set["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
        let names: Vec<_> = variables.iter().map(|variable| &variable["name"]).collect();
        assert_eq!(names, ["POD_NAME", "POD_INDEX", "RUNNEL_LOG_FORMAT", "RUNNEL_CREDENTIALS"]);
    }

    #[test]
    fn every_field_of_the_spec_reaches_the_stateful_set() {
        let nodes = built(json!({
            "regions": 31,
            "timestampPrecision": "us",
            "storage": { "size": "7Gi", "className": "fast" },
            "deletionPolicy": "Delete",
            "image": "mine:2",
            "imagePullSecrets": [{ "name": "pull" }],
            "resources": { "limits": { "memory": "1Gi" } },
            "nodeSelector": { "disk": "ssd" },
            "tolerations": [{ "key": "storage-only" }],
            "priorityClassName": "high",
            "kafka": { "enabled": true },
            "postgres": { "enabled": true },
            "mqtt": { "enabled": true },
        }));
        for value in [
            "31",
            "us",
            "7Gi",
            "fast",
            "Delete",
            "mine:2",
            "pull",
            "1Gi",
            "ssd",
            "storage-only",
            "high",
            "kafka",
            "--kafka=0.0.0.0:9092",
            "--postgres=0.0.0.0:5432",
            "--mqtt=0.0.0.0:8883",
        ] {
            assert!(nodes.to_string().contains(&format!("{value:?}")), "{value}");
        }
    }
}
