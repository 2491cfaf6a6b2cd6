//! Maintains a cluster's three Secrets: its certificate authority, root's credentials, and the
//! Secret that its nodes mount.
//!
//! Only validated values are copied into the nodes' Secret, so no edit by a user can keep a node
//! from starting.

use std::time::Duration;

use itertools::Itertools;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use runnel_certificates::{authority::Authority, key_pair::KeyPair};
use runnel_crds::{DeletionPolicy, StorageCluster, Tls};
use runnel_model::{Password, ROOT_USER, credentials, time::parse_duration};
use runnel_proto::{GRPC_PORT, peers::CERTIFICATE_NAME};
use serde_json::json;

use super::external::{Addresses, BROKERS_KEY};
use crate::{
    error::Failure,
    names::{self, ClusterName},
    secrets::{managed::ManagedSecret, reader::SecretReader},
    status::problem::{Problem, Reason},
};

/// Holds the resource version of the nodes' Secret, on the StatefulSet and on its pods.
pub(super) const SECRET_VERSION_ANNOTATION: &str = "runnel.dev/secret-version";
const DAY: Duration = Duration::from_hours(24);
const DEFAULT_LIFETIME: Duration = DAY.saturating_mul(365);
const MIN_LIFETIME_MINUTES: u64 = 1;
/// An authority has longer than this left when it is renewed, so no certificate outlives its
/// issuer.
const MAX_LIFETIME_DAYS: u32 = 1_095;

/// The state of a cluster's Secrets after [`ensure_secrets`].
pub(super) struct ClusterSecrets {
    pub(super) authority: Authority,
    /// The resource version of the Secret that the nodes mount.
    pub(super) version: String,
    pub(super) certificate_expiry: Timestamp,
    pub(super) next_renewal: Timestamp,
    /// A setting or a Secret that could not be used. The nodes keep its last good value.
    pub(super) problem: Option<Problem>,
}

/// The certificate that the nodes present to clients.
struct ServingCertificate {
    pair: KeyPair,
    /// The authorities that clients must trust for it, in addition to the cluster's own, in PEM.
    authorities: String,
}

/// The Secrets whose change must trigger a reconcile of `cluster`.
pub(super) fn secret_names(cluster: &StorageCluster) -> Vec<String> {
    let name = ClusterName::of(cluster);
    let own = [name.authority_secret(), name.nodes_secret(), name.root_secret()];
    own.into_iter()
        .chain(cluster.spec.tls.iter().filter_map(|tls| tls.secret_name.clone()))
        .collect()
}

/// Creates or updates the three Secrets, and renews the certificates that are due.
pub(super) async fn ensure_secrets(
    cluster: &StorageCluster,
    external: &Addresses,
    client: &Client,
) -> Result<ClusterSecrets, Failure> {
    let name = ClusterName::of(cluster);
    let now = Timestamp::now();
    let tls = cluster.spec.tls.clone().unwrap_or_default();
    let policy = cluster.spec.deletion_policy;
    let mut problems = Vec::new();
    let fetch = async |secret: String| ManagedSecret::fetch(client, &name, &secret, cluster).await;
    let authority = fetch(name.authority_secret())
        .await?
        .ensure_authority(tls.renew_authority.as_deref(), policy, now)
        .await?;

    let nodes_secret = fetch(name.nodes_secret()).await?;
    let last_peer = nodes_secret.current.key_pair("peer.crt", "peer.key");
    let lifetime = lifetime(&tls)
        .map_err(|problem| problems.push(problem))
        .unwrap_or_else(|()| last_peer.as_ref().map_or(DEFAULT_LIFETIME, KeyPair::lifetime));
    let names = node_names(&name).into_iter().chain(external.hosts.clone()).unique().collect_vec();
    let peer = match last_peer {
        Ok(pair) if authority.is_current(&pair, &names, lifetime, now) => pair,
        _ => authority.issue(&names, lifetime, now)?,
    };
    let supplied = match &tls.secret_name {
        Some(secret) => supplied(&SecretReader::fetch(client, &name.namespace, secret).await?, now)
            .map_err(|problem| problems.push(problem))
            .ok()
            .or_else(|| last_supplied(&nodes_secret.current)),
        None => None,
    };
    let serving = supplied
        .unwrap_or_else(|| ServingCertificate { pair: peer.clone(), authorities: String::new() });

    // Root's Secret is written before the nodes', so that clients can trust a new authority by the
    // time the nodes use it.
    let root = fetch(name.root_secret()).await?;
    let requested = root.password();
    let trusted = authority.trusted() + &serving.authorities;
    root.write_credentials(&name, ROOT_USER, requested.as_ref().ok(), &trusted, policy).await?;
    let password =
        requested.map_err(|problem| problems.push(problem)).or_else(|()| nodes_secret.password());
    let password = password.unwrap_or_else(|_| Password::generate());
    let values = [
        ("peer.crt", &*peer.chain.concat()),
        ("peer.key", &peer.key),
        ("peer-ca.crt", &authority.trusted()),
        ("tls.crt", &serving.pair.chain.concat()),
        ("tls.key", &serving.pair.key),
        ("tls-ca.crt", &serving.authorities),
        (BROKERS_KEY, &external.brokers),
        // These four keys let `kubectl exec ... runnel` log in as root.
        (credentials::ADDRESS, &format!("https://127.0.0.1:{GRPC_PORT}")),
        (credentials::USERNAME, ROOT_USER),
        (credentials::PASSWORD, password.expose()),
        (credentials::CA, &trusted),
    ];

    Ok(ClusterSecrets {
        version: nodes_secret.write(&values, DeletionPolicy::Delete).await?,
        certificate_expiry: peer.not_after.min(serving.pair.not_after),
        next_renewal: peer.renewal_time().min(authority.own.renewal_time()),
        authority,
        problem: problems.into_iter().reduce(|all, next| all.and(&next)),
    })
}

fn lifetime(tls: &Tls) -> Result<Duration, Problem> {
    let Some(text) = &tls.certificate_lifetime else { return Ok(DEFAULT_LIFETIME) };
    let allowed = Duration::from_mins(MIN_LIFETIME_MINUTES)..=DAY * MAX_LIFETIME_DAYS;
    parse_duration(text).ok().filter(|lifetime| allowed.contains(lifetime)).ok_or_else(|| {
        Reason::InvalidSpec.because(format!(
            "tls.certificateLifetime {text:?} must be a duration from {MIN_LIFETIME_MINUTES}m to {MAX_LIFETIME_DAYS}d, like 90d"
        ))
    })
}

/// The names in the nodes' certificate. The loopback names are for `kubectl port-forward` and
/// `kubectl exec`.
fn node_names(cluster: &ClusterName) -> Vec<String> {
    let ClusterName { namespace, name } = cluster;
    let nodes = cluster.headless_service();
    let domains = [
        "",
        &format!(".{namespace}"),
        &format!(".{namespace}.svc"),
        &format!(".{namespace}.svc.cluster.local"),
    ];
    let of_service = domains.iter().map(|domain| format!("{name}{domain}"));
    // TLS clients reject a wildcard with fewer than two labels after it, so the first domain is
    // skipped.
    let of_pods = domains[1..].iter().map(|domain| format!("*.{nodes}{domain}"));
    let fixed = [CERTIFICATE_NAME, "localhost", "127.0.0.1", "::1"].map(String::from);
    fixed.into_iter().chain(of_service).chain(of_pods).collect()
}

/// Reads the user's own certificate from `spec.tls.secretName`. `kubectl create secret tls` writes
/// no `ca.crt`, and in that case clients trust the last certificate of the chain.
fn supplied(secret: &SecretReader, now: Timestamp) -> Result<ServingCertificate, Problem> {
    let pair = secret.key_pair("tls.crt", "tls.key")?;
    if pair.not_after < now {
        return Err(secret.unusable(format_args!("its certificate ended at {}", pair.not_after)));
    }
    let authorities = match secret.get("ca.crt") {
        Some(_) => secret.certificates("ca.crt")?,
        None => pair.chain.last().cloned().unwrap_or_default(),
    };
    Ok(ServingCertificate { pair, authorities })
}

/// The user's certificate as it was last copied into the nodes' Secret.
fn last_supplied(nodes_secret: &SecretReader) -> Option<ServingCertificate> {
    let authorities = nodes_secret.certificates("tls-ca.crt").ok()?;
    Some(ServingCertificate {
        pair: nodes_secret.key_pair("tls.crt", "tls.key").ok()?,
        authorities,
    })
}

/// Annotates the cluster's pods, so that they see a changed Secret at once. The kubelet refreshes a
/// mounted Secret when its pod changes, and otherwise only about once a minute.
pub(super) async fn refresh_mounts(
    cluster: &ClusterName,
    version: &str,
    client: &Client,
) -> kube::Result<()> {
    let api = Api::<Pod>::namespaced(client.clone(), &cluster.namespace);
    let of_cluster = ListParams::default().labels(&names::selector(&cluster.name));
    let patch = Patch::Merge(
        json!({ "metadata": { "annotations": { SECRET_VERSION_ANNOTATION: version } } }),
    );
    for pod in api.list_metadata(&of_cluster).await? {
        api.patch_metadata(&pod.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(())
}
