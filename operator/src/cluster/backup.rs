//! The CronJob that backs a cluster up, and the Job that restores one.
//!
//! They run `runnel backup` and `runnel restore` in pods of their own, so no node holds the store's keys.

use std::slice;

use k8s_openapi::api::{
    batch::v1::{CronJob, Job},
    core::v1::Pod,
};
use kube::{Api, ResourceExt, api::ListParams};
use runnel_crds::{BackupFolder, PodSettings, RestoreFrom, StorageCluster};
use runnel_proto::GRPC_PORT;
use serde_json::{Value, from_value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::children::metadata;
use crate::{
    apply::{apply, delete_others},
    context::Context,
    error::Failure,
    names::{self, ClusterName, SECRET_FOLDER},
    pod,
    settings::Settings,
};

/// On the pods. With the cluster's own label, its Services would send clients to them.
const BACKUP_LABEL: &str = "runnel.dev/backup-of";
const RESTORE_LABEL: &str = "runnel.dev/restore-of";
const STORE_SECRET_FOLDER: &str = "/etc/runnel-backup";
/// The pauses between attempts grow to minutes, so this many outlast a failover, or another command's lock.
const BACKUP_RETRIES: i32 = 8;
/// A finished Job must go, so that the cluster is restored again if it ever loses all its volumes.
const FINISHED_RESTORE_SECONDS: i32 = 60;

/// Makes the CronJob match `spec.backup`. It has the cluster's name, since its own may be no longer.
pub(super) async fn schedule(cluster: &StorageCluster, context: &Context) -> Result<(), Failure> {
    let name = cluster.name_any();
    let Some(backup) = &cluster.spec.backup else {
        return Ok(delete_others::<CronJob>(
            &names::selector(&name),
            &[],
            cluster,
            &context.client,
        )
        .await?);
    };
    let arguments = vec!["backup".into(), format!("--keep={}", backup.keep)];
    let template = template(cluster, BACKUP_LABEL, arguments, &backup.folder, &context.settings);
    let cron_job: CronJob = from_value(json!({
        "metadata": metadata(cluster, &name),
        "spec": {
            "schedule": backup.schedule,
            "timeZone": "Etc/UTC",
            "concurrencyPolicy": "Forbid",
            "successfulJobsHistoryLimit": 1,
            "jobTemplate": { "spec": { "backoffLimit": BACKUP_RETRIES, "template": template } },
        },
    }))?;
    apply(cron_job, &context.client).await.map(drop)
}

/// Runs the Job that restores the backup, and returns a message for the status.
pub(super) async fn restore(
    cluster: &StorageCluster,
    RestoreFrom { backup, folder }: &RestoreFrom,
    context: &Context,
) -> Result<String, Failure> {
    let client = &context.client;
    let own @ ClusterName { namespace, name } = &ClusterName::of(cluster);
    let first_node = format!(
        "--address=https://{name}-0.{}.{namespace}.svc:{GRPC_PORT}",
        own.headless_service()
    );
    let arguments = ["restore".into(), first_node]
        .into_iter()
        .chain(backup.iter().map(|name| format!("--backup={name}")));
    let template = template(cluster, RESTORE_LABEL, arguments.collect(), folder, &context.settings);
    // A Job cannot be edited, so another spec makes another Job.
    let job_name =
        format!("{name:.40}-restore-{:08x}", xxh3_64(template.to_string().as_bytes()) as u32);
    delete_others::<Job>(&names::selector(name), slice::from_ref(&job_name), cluster, client)
        .await?;
    let spec = json!({ "ttlSecondsAfterFinished": FINISHED_RESTORE_SECONDS, "template": template });
    apply::<Job>(
        from_value(json!({ "metadata": metadata(cluster, &job_name), "spec": spec }))?,
        client,
    )
    .await?;

    let of_job = ListParams::default().labels(&format!("batch.kubernetes.io/job-name={job_name}"));
    let pods = Api::<Pod>::namespaced(client.clone(), namespace).list(&of_job).await?;
    let containers = pods.into_iter().filter_map(|pod| pod.status?.container_statuses).flatten();
    let ends = containers
        .filter_map(|container| container.state?.terminated)
        .filter(|end| end.exit_code != 0);
    let failure = ends.max_by_key(|end| end.finished_at.clone()).and_then(|end| end.message);
    let failure = failure
        .map(|message| format!("; its last attempt ended with {}", message.trim()))
        .unwrap_or_default();
    Ok(format!("Job {job_name} is restoring the backup{failure}"))
}

fn template(
    cluster: &StorageCluster,
    label: &str,
    mut arguments: Vec<String>,
    BackupFolder { url, endpoint, secret_name, volume_claim }: &BackupFolder,
    settings: &Settings,
) -> Value {
    let spec = &cluster.spec;
    arguments.extend([url.clone(), format!("--credentials={SECRET_FOLDER}")]);
    arguments.extend(endpoint.iter().map(|url| format!("--endpoint={url}")));
    arguments.extend(secret_name.iter().map(|_| format!("--secret={STORE_SECRET_FOLDER}")));
    let root = pod::secret_volume("root", SECRET_FOLDER, &ClusterName::of(cluster).root_secret());
    let secret =
        secret_name.iter().map(|name| pod::secret_volume("store", STORE_SECRET_FOLDER, name));
    let files = volume_claim.iter().filter_map(|claim| pod::volume_at_url(claim, url));
    let (volumes, mounts): (Vec<_>, Vec<_>) = [root].into_iter().chain(secret).chain(files).unzip();
    let container = json!({
        "name": "runnel",
        "image": settings.image_for(Some(spec)),
        "command": ["runnel"],
        "args": arguments,
        "volumeMounts": mounts,
        "resources": { "requests": { "cpu": "100m", "memory": "128Mi" } },
    });
    // Where the nodes run says nothing of where this should.
    let wishes = spec.pod.clone().map(|pod| PodSettings {
        affinity: None,
        topology_spread_constraints: None,
        ..pod
    });
    pod::template(
        json!({ "labels": names::labels((label, &cluster.name_any())) }),
        json!({
            "restartPolicy": "Never",
            "imagePullSecrets": spec.image_pull_secrets,
            "tolerations": spec.tolerations,
            "containers": [pod::container(container, settings)],
            "volumes": volumes,
        }),
        wishes.as_ref(),
        settings,
    )
}
