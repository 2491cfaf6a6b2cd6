//! A StorageCluster's `backup` and `restoreFrom`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    connector::check_url,
    status::{signed, whole_seconds},
    validation::{SECRET_PATTERN, volume_claim_rule},
};

/// Backups that run themselves.
#[derive(Debug, Clone, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = volume_claim_rule())]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// When to take one, as in a CronJob, like "0 3 * * *" or "@hourly". Times are in UTC.
    #[schemars(length(min = 1))]
    pub schedule: String,
    /// How many of this cluster's backups to keep.
    #[serde(default = "default_keep")]
    #[schemars(range(min = 1))]
    pub keep: i32,
    #[serde(flatten)]
    pub folder: BackupFolder,
}

fn default_keep() -> i32 {
    7
}

/// The backup from which a cluster is founded.
#[derive(Debug, Clone, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = volume_claim_rule())]
#[serde(rename_all = "camelCase")]
pub struct RestoreFrom {
    /// The backup's name, as in status.lastBackup.name. The default is the newest in the folder.
    pub backup: Option<String>,
    #[serde(flatten)]
    pub folder: BackupFolder,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupFolder {
    /// The folder, like s3://bucket/plant or file:///backups.
    #[schemars(length(max = 2_048))]
    pub url: String,
    /// The URL of an S3 server other than AWS.
    pub endpoint: Option<String>,
    /// A Secret in this namespace with any of AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and ca.crt. If it has a passphrase, the backups are encrypted.
    #[schemars(pattern(SECRET_PATTERN))]
    pub secret_name: Option<String>,
    /// For a file:// URL, the PersistentVolumeClaim to mount at its path.
    pub volume_claim: Option<String>,
}

impl BackupFolder {
    /// Checks what its schema cannot.
    pub fn check(&self) -> Result<(), String> {
        self.endpoint
            .iter()
            .try_for_each(|url| check_url("the backups' endpoint", url, &["https", "http"]))?;
        check_url("the backups' url", &self.url, &["s3", "file"])
    }
}

/// A backup that was stored whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupFigures {
    /// Its name in the folder.
    pub name: String,
    /// When it was finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// Its size.
    pub bytes: i64,
    /// How much of that no earlier backup had, and so was uploaded.
    pub new_bytes: i64,
}

impl From<runnel_proto::BackupFigures> for BackupFigures {
    fn from(
        runnel_proto::BackupFigures { name, bytes, new_bytes, nanos }: runnel_proto::BackupFigures,
    ) -> Self {
        Self {
            name,
            time: whole_seconds(Some(nanos)),
            bytes: signed(bytes),
            new_bytes: signed(new_bytes),
        }
    }
}
