//! The `identity` file, which says whose data a folder holds: a storage node's or a forwarder's.

use runnel_catalog::{ClusterInfo, FeatureVersion, Member, NodeId};
use runnel_env::Env;
use runnel_error::{Result, error};
use runnel_storage::Folder;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::settings::ClusterSettings;

const ADVICE: &str = "if other nodes have copies of its regions, give this one an empty folder";

/// The identity file of a storage node.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// A random id by which the cluster recognises this folder if it asks to be admitted twice.
    pub(crate) token: Uuid,
    /// `None` until the node has founded or joined a cluster. Until then, any data may be deleted.
    pub(crate) membership: Option<Membership>,
    /// Set once the node knows that its cluster has gone on without it, and may lack its rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_left_out: bool,
}

/// The cluster that a node belongs to, and who the node is in it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Membership {
    pub cluster: ClusterInfo,
    pub node: NodeId,
    pub ordinal: u16,
}

impl Identity {
    /// Reads the folder's identity. If the folder is empty, this first gives it a new one.
    pub(crate) fn read(env: &Env, folder: &Folder) -> Result<Self> {
        match folder.identity()? {
            Some(text) if serde_json::from_str::<ForwarderIdentity>(&text).is_ok() => Err(error!(
                Invalid,
                "the data folder is a forwarder's buffer; give --forward-to, or another folder"
            )),
            Some(text) => serde_json::from_str(&text).map_err(|cause| {
                error!(Damaged, "the data folder's identity file is damaged ({cause}); {ADVICE}")
            }),
            None if folder.has_data()? => {
                Err(error!(Damaged, "the data folder holds data but no identity file; {ADVICE}"))
            }
            None => Self::renew(env, folder),
        }
    }

    /// Gives the folder a new identity with no membership, which gives up its data.
    pub(crate) fn renew(env: &Env, folder: &Folder) -> Result<Self> {
        let identity = Self { token: env.new_uuid(), membership: None, is_left_out: false };
        identity.write(folder).map(|()| identity)
    }

    /// Records that the cluster has gone on without this node, and fails. The data stays, because
    /// it may be the only copy of some rows.
    pub(crate) fn leave_out(env: &Env, folder: &Folder) -> Result<()> {
        let identity = Self { is_left_out: true, ..Self::read(env, folder)? };
        identity.write(folder)?;
        identity.check_not_left_out()
    }

    pub(crate) fn check_not_left_out(&self) -> Result<()> {
        match self.is_left_out {
            false => Ok(()),
            true => Err(error!(
                Stale,
                "the cluster has gone on without this node, whose data folder may hold rows that the cluster lacks; give it an empty folder to join again"
            )),
        }
    }

    pub(crate) fn write(&self, folder: &Folder) -> Result<()> {
        write(self, folder)
    }

    /// The record that the catalog is to keep of this node.
    pub(crate) fn member(&self, settings: &ClusterSettings) -> Member {
        Member {
            token: self.token,
            ordinal: settings.ordinal,
            address: settings.address.clone(),
            supported_version: FeatureVersion::SUPPORTED,
        }
    }
}

/// The identity file of a forwarder.
#[derive(Serialize, Deserialize)]
pub struct ForwarderIdentity {
    /// The writer id of the batches that format 1 queued. Later batches name their own.
    pub writer: Uuid,
}

impl ForwarderIdentity {
    /// Reads the folder's identity. If the folder is empty, this first gives it a new one.
    pub fn read(env: &Env, folder: &Folder) -> Result<Self> {
        match folder.identity()? {
            Some(text) if serde_json::from_str::<Identity>(&text).is_ok() => Err(error!(
                Invalid,
                "the data folder is a storage node's; give the forwarder another"
            )),
            Some(text) => serde_json::from_str(&text).map_err(|cause| {
                error!(Damaged, "the data folder's identity file is damaged ({cause})")
            }),
            None if folder.has_data()? => {
                Err(error!(Damaged, "the data folder holds data but no identity file"))
            }
            None => {
                let identity = Self { writer: env.new_uuid() };
                write(&identity, folder).map(|()| identity)
            }
        }
    }
}

fn write(identity: &impl Serialize, folder: &Folder) -> Result<()> {
    let text =
        serde_json::to_string_pretty(identity).map_err(|cause| error!(Internal, "{cause}"))?;
    Ok(folder.set_identity(&text)?)
}
