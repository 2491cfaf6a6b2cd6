//! The Services that reach a cluster from outside Kubernetes.
//!
//! One has all the client ports, and leads to any node. A Kafka client then calls each broker by itself, so each of
//! those has a Service too.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Service;
use kube::{Client, ResourceExt};
use runnel_crds::{External, ServiceType, StorageCluster};
use serde_json::{Value, from_value, json};

use super::children::{external_kafka_port, metadata, ports, selector};
use crate::{
    apply::{apply, delete_others},
    error::Failure,
    names,
    status::problem::{Problem, Reason},
};

/// The key of the nodes' Secret that lists the brokers' addresses.
pub(super) const BROKERS_KEY: &str = "external-brokers";
const EXTERNAL_LABEL: &str = "runnel.dev/external";
/// Such an annotation gives a Service a name, which the brokers' Services must not have too.
const DNS_ANNOTATIONS: &str = "external-dns.alpha.kubernetes.io/";

/// Where the cluster can be reached from outside.
#[derive(Default)]
pub(super) struct Addresses {
    /// Every name and IP address, for the certificate.
    pub(super) hosts: Vec<String>,
    /// The host and the port of each client port, by its name.
    pub(super) ports: BTreeMap<String, String>,
    /// As `--kafka-external-brokers` reads them.
    pub(super) brokers: String,
    pub(super) problem: Option<Problem>,
}

/// Makes the Services match the spec, for a cluster with so many `pods`.
pub(super) async fn reconcile(
    cluster: &StorageCluster,
    pods: i32,
    client: &Client,
) -> Result<Addresses, Failure> {
    let mut services = Vec::new();
    for service in build(cluster, pods)? {
        services.push(apply(service, client).await?);
    }
    let labels = format!("{},{EXTERNAL_LABEL}", names::selector(&cluster.name_any()));
    let names: Vec<_> = services.iter().map(ResourceExt::name_any).collect();
    delete_others::<Service>(&labels, &names, cluster, client).await?;
    Ok(cluster
        .spec
        .external
        .as_ref()
        .map(|external| addresses(external, &services))
        .unwrap_or_default())
}

/// The Service for all clients, and then those of the brokers.
fn build(cluster: &StorageCluster, pods: i32) -> serde_json::Result<Vec<Service>> {
    let Some(external) = &cluster.spec.external else { return Ok(Vec::new()) };
    let name = cluster.name_any();
    let kafka = external_kafka_port(cluster)
        .map(|(target, port)| json!({ "name": "kafka", "port": port, "targetPort": target }));
    let service = |name: &str,
                   annotations: &BTreeMap<String, String>,
                   selector: Value,
                   ports: Value| {
        let mut metadata = metadata(cluster, name);
        metadata["labels"][EXTERNAL_LABEL] = "true".into();
        metadata["annotations"] = json!(annotations);
        from_value(
            json!({ "metadata": metadata, "spec": { "type": external.r#type, "selector": selector, "ports": ports } }),
        )
    };

    let for_clients = ports(cluster).filter(|(name, _)| !["peers", "kafka"].contains(name));
    let for_clients =
        for_clients.map(|(name, port)| json!({ "name": name, "port": port, "targetPort": name }));
    let all = service(
        &format!("{name}-external"),
        &external.annotations,
        selector(cluster),
        for_clients.chain(kafka.clone()).collect(),
    );

    let mut annotations = external.annotations.clone();
    annotations.retain(|key, _| !key.starts_with(DNS_ANNOTATIONS));
    let brokers = (0..pods).filter(|_| kafka.is_some()).map(|ordinal| {
        let pod = json!({ "statefulset.kubernetes.io/pod-name": format!("{name}-{ordinal}") });
        service(&format!("{name}-kafka-{ordinal}"), &annotations, pod, json!([kafka]))
    });
    [all].into_iter().chain(brokers).collect()
}

/// `services` are in the order of [`build`].
fn addresses(external: &External, services: &[Service]) -> Addresses {
    let mut found = Addresses { hosts: external.hosts.clone(), ..Addresses::default() };
    let own_host = external.hosts.iter().find(|host| !host.starts_with('*'));
    for (index, service) in services.iter().enumerate() {
        let balancer = service.status.as_ref().and_then(|status| status.load_balancer.as_ref());
        let ingresses = balancer.into_iter().flat_map(|balancer| balancer.ingress.iter().flatten());
        let assigned: Vec<_> =
            ingresses.flat_map(|ingress| ingress.hostname.iter().chain(&ingress.ip)).collect();
        found.hosts.extend(assigned.iter().copied().cloned());

        let is_node_port = external.r#type == ServiceType::NodePort;
        let Some(host) = (if is_node_port { own_host } else { assigned.first().copied() }) else {
            found.problem = Some(match is_node_port {
                true => {
                    Reason::InvalidSpec.because("external.hosts needs a name that is no wildcard")
                }
                false => Reason::WaitingForLoadBalancer.because(format!(
                    "waiting for Service {} to get an address",
                    service.name_any()
                )),
            });
            continue;
        };
        for port in service.spec.iter().flat_map(|spec| spec.ports.iter().flatten()) {
            let number = port.node_port.filter(|_| is_node_port).unwrap_or(port.port);
            match index.checked_sub(1) {
                Some(ordinal) => found.brokers += &format!("{ordinal} {host} {number}\n"),
                None => {
                    let address = if host.contains(':') {
                        format!("[{host}]:{number}")
                    } else {
                        format!("{host}:{number}")
                    };
                    found.ports.insert(port.name.clone().unwrap_or_default(), address);
                }
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A cloud gives a balancer's `hostname`, as AWS does, or its `ip`, as the others do.
    #[test]
    fn load_balancers_give_their_addresses_and_never_lead_to_the_peer_port() {
        let annotations = json!({ "internal": "true", "external-dns.alpha.kubernetes.io/hostname": "plant.example.com" });
        let external = json!({ "type": "LoadBalancer", "annotations": annotations, "hosts": ["plant.example.com"] });
        let spec = json!({ "kafka": { "enabled": true }, "external": external });
        let cluster: StorageCluster =
            from_value(json!({ "metadata": { "name": "plant" }, "spec": spec })).unwrap();
        let mut services = build(&cluster, 2).unwrap();
        assert!(!json!(services).to_string().contains("peers"));
        assert_eq!(json!(services[1].annotations()), json!({ "internal": "true" }));

        for (service, ingress) in services
            .iter_mut()
            .zip([json!({ "hostname": "lb.example.com" }), json!({ "ip": "192.0.2.1" })])
        {
            service.status =
                from_value(json!({ "loadBalancer": { "ingress": [ingress] } })).unwrap();
        }
        let found = addresses(cluster.spec.external.as_ref().unwrap(), &services);
        assert_eq!(found.hosts, ["plant.example.com", "lb.example.com", "192.0.2.1"]);
        assert_eq!(
            (&*found.ports["grpc"], &*found.brokers),
            ("lb.example.com:7420", "0 192.0.2.1 9094\n")
        );
        assert_eq!(
            found.problem.unwrap().to_string(),
            "waiting for Service plant-kafka-1 to get an address"
        );
    }
}
