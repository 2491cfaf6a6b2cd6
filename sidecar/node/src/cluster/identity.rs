//! Whose data a folder holds.

use runnel_storage::Folder;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Settings,
    catalog::{Cluster, Member, NodeId},
    error::{Result, error},
};

const ADVICE: &str = "if other nodes have copies of its regions, give this one an empty folder";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) token: Uuid,
    /// None until the node has founded or joined a cluster. Until then its data counts for nothing.
    pub(super) membership: Option<Membership>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) cluster: Cluster,
    pub(crate) node: NodeId,
    pub(super) ordinal: u16,
}

impl Identity {
    pub(super) fn read(folder: &Folder) -> Result<Self> {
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
            None => Self::renew(folder),
        }
    }

    /// Makes the folder a stranger's, and so gives up its data.
    pub(super) fn renew(folder: &Folder) -> Result<Self> {
        let identity = Self { token: Uuid::new_v4(), membership: None };
        identity.write(folder).map(|()| identity)
    }

    pub(super) fn write(&self, folder: &Folder) -> Result<()> {
        write(self, folder)
    }

    pub(super) fn member(&self, settings: &Settings) -> Member {
        Member { token: self.token, ordinal: settings.ordinal, address: settings.address.clone() }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ForwarderIdentity {
    /// The one writer as which the cluster knows all its batches.
    pub(crate) writer: Uuid,
}

impl ForwarderIdentity {
    pub(crate) fn read(folder: &Folder) -> Result<Self> {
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
                let identity = Self { writer: Uuid::new_v4() };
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
