//! A cluster's three Secrets: its authority, root's credentials, and the one that its nodes mount.
//!
//! The last has only what is known to be usable, so that no edit can keep a node from starting.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use runnel_crds::{DeletionPolicy, StorageCluster, Tls};
use runnel_model::{Password, ROOT_USER, credentials, time::parse_duration};
use runnel_proto::{GRPC_PORT, peers::CERTIFICATE_NAME};
use serde_json::json;

use crate::{
    certificates::{Authority, KeyPair},
    controller::Failure,
    names::{self, ClusterName},
    secrets::{Fate, Found, Kept},
    status::{Problem, Reason},
};

pub(super) const VERSION_ANNOTATION: &str = "runnel.dev/secret-version";
const DAY: Duration = Duration::from_hours(24);
const DEFAULT_LIFETIME: Duration = DAY.saturating_mul(365);
const SHORTEST_LIFETIME: Duration = Duration::from_mins(1);
/// Less than an authority has left when it is renewed, so that no certificate outlives its own.
const LONGEST_LIFETIME: Duration = DAY.saturating_mul(1_095);

pub(super) struct Secured {
    pub(super) authority: Authority,
    /// Of the Secret that the pods mount.
    pub(super) version: String,
    pub(super) certificate_expiry: Timestamp,
    pub(super) next_renewal: Timestamp,
    /// What was asked for and could not be done. The nodes go on with what they had.
    pub(super) problem: Option<Problem>,
}

/// What clients are shown, and whom they must trust for it beside the cluster's authority.
struct ForClients {
    pair: KeyPair,
    authorities: String,
}

pub(super) fn secret_names(cluster: &StorageCluster) -> Vec<String> {
    let name = ClusterName::of(cluster);
    let own = [name.authority_secret(), name.nodes_secret(), name.root_secret()];
    own.into_iter()
        .chain(cluster.spec.tls.iter().filter_map(|tls| tls.secret_name.clone()))
        .collect()
}

pub(super) async fn provide(cluster: &StorageCluster, client: &Client) -> Result<Secured, Failure> {
    let (name, now) = (ClusterName::of(cluster), Timestamp::now());
    let (tls, mut problems) = (cluster.spec.tls.clone().unwrap_or_default(), Vec::new());
    let kept = async |secret: String| Kept::read(client, &name, &secret, cluster).await;
    let fate = match cluster.spec.deletion_policy {
        DeletionPolicy::Retain => Fate::Stays,
        DeletionPolicy::Delete => Fate::GoesWithOwner,
    };
    let authority = kept(name.authority_secret())
        .await?
        .authority(tls.renew_authority.as_deref(), fate, now)
        .await?;

    let of_nodes = kept(name.nodes_secret()).await?;
    let last = of_nodes.found.key_pair("peer.crt", "peer.key");
    let lifetime = lifetime(&tls)
        .map_err(|it| problems.push(it))
        .unwrap_or_else(|()| last.as_ref().map_or(DEFAULT_LIFETIME, Authority::lifetime_of));
    let names = node_names(&name);
    let own = match last {
        Ok(pair) if authority.stands_by(&pair, &names, lifetime, now) => pair,
        _ => authority.issue(&names, lifetime, now)?,
    };
    let supplied = match &tls.secret_name {
        Some(secret) => supplied(&Found::read(client, &name.namespace, secret).await?, now)
            .map_err(|it| problems.push(it))
            .ok()
            .or_else(|| last_supplied(&of_nodes.found)),
        None => None,
    };
    let shown =
        supplied.unwrap_or_else(|| ForClients { pair: own.clone(), authorities: String::new() });

    // First, so that clients can come to trust a new authority no later than the nodes use it.
    let root = kept(name.root_secret()).await?;
    let (asked, trusted) = (root.password(), authority.trusted() + &shown.authorities);
    root.write_credentials(&name, ROOT_USER, asked.as_ref().ok(), &trusted, fate).await?;
    let password = asked.map_err(|it| problems.push(it)).or_else(|()| of_nodes.password());
    let password = password.unwrap_or_else(|_| Password::generate());
    let values = [
        ("peer.crt", &*own.chain.concat()),
        ("peer.key", &own.key),
        ("peer-ca.crt", &authority.trusted()),
        ("tls.crt", &shown.pair.chain.concat()),
        ("tls.key", &shown.pair.key),
        ("tls-ca.crt", &shown.authorities),
        // They are also the credentials of `kubectl exec`.
        (credentials::ADDRESS, &format!("https://127.0.0.1:{GRPC_PORT}")),
        (credentials::USERNAME, ROOT_USER),
        (credentials::PASSWORD, password.expose()),
        (credentials::CA, &trusted),
    ];

    Ok(Secured {
        version: of_nodes.write(&values, Fate::GoesWithOwner).await?,
        certificate_expiry: own.not_after.min(shown.pair.not_after),
        next_renewal: own.renewal_time().min(authority.own.renewal_time()),
        authority,
        problem: problems.into_iter().reduce(|all, next| all.and(&next)),
    })
}

fn lifetime(tls: &Tls) -> Result<Duration, Problem> {
    let Some(text) = &tls.certificate_lifetime else { return Ok(DEFAULT_LIFETIME) };
    parse_duration(text)
        .ok()
        .filter(|it| (SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(it))
        .ok_or_else(|| {
            Reason::InvalidSpec.because(format!(
                "tls.certificateLifetime {text:?} must be a duration from 1m to 1095d, like 90d"
            ))
        })
}

/// Loopback is for `kubectl port-forward` and `kubectl exec`.
fn node_names(cluster: &ClusterName) -> Vec<String> {
    let (ClusterName { namespace, name }, nodes) = (cluster, cluster.headless_service());
    let domains = [
        "",
        &format!(".{namespace}"),
        &format!(".{namespace}.svc"),
        &format!(".{namespace}.svc.cluster.local"),
    ];
    let of_service = domains.iter().map(|domain| format!("{name}{domain}"));
    // A wildcard needs two labels after it.
    let of_pods = domains[1..].iter().map(|domain| format!("*.{nodes}{domain}"));
    let fixed = [CERTIFICATE_NAME, "localhost", "127.0.0.1", "::1"].map(String::from);
    fixed.into_iter().chain(of_service).chain(of_pods).collect()
}

/// `kubectl create secret tls` gives no `ca.crt`, and then the top of the chain stands in.
fn supplied(secret: &Found, now: Timestamp) -> Result<ForClients, Problem> {
    let pair = secret.key_pair("tls.crt", "tls.key")?;
    if pair.not_after < now {
        return Err(secret.unusable(format_args!("its certificate ended at {}", pair.not_after)));
    }
    let authorities = match secret.get("ca.crt") {
        Some(_) => secret.certificates("ca.crt")?,
        None => pair.chain.last().cloned().unwrap_or_default(),
    };
    Ok(ForClients { pair, authorities })
}

fn last_supplied(of_nodes: &Found) -> Option<ForClients> {
    let authorities = of_nodes.certificates("tls-ca.crt").ok()?;
    Some(ForClients { pair: of_nodes.key_pair("tls.crt", "tls.key").ok()?, authorities })
}

/// A kubelet refreshes a pod's Secrets when the pod changes, and otherwise only once a minute.
pub(super) async fn hasten(
    cluster: &ClusterName,
    version: &str,
    client: &Client,
) -> kube::Result<()> {
    let api = Api::<Pod>::namespaced(client.clone(), &cluster.namespace);
    let of_cluster = ListParams::default().labels(&names::selector(&cluster.name));
    let patch =
        Patch::Merge(json!({ "metadata": { "annotations": { VERSION_ANNOTATION: version } } }));
    for pod in api.list_metadata(&of_cluster).await? {
        api.patch_metadata(&pod.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(())
}
