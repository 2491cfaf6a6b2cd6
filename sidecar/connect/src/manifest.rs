//! The manifest, and the Secrets that it names.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use runnel_crds::{Document, Secrets, read_manifest};
use runnel_outside::Secret;

pub(crate) struct Manifest {
    pub(crate) file: PathBuf,
    /// Has a folder for each Secret.
    pub(crate) secrets: Option<PathBuf>,
}

impl Manifest {
    pub(crate) fn documents(&self) -> Result<Vec<Document>> {
        let read = || anyhow::Ok(read_manifest(&fs::read_to_string(&self.file)?)?);
        read().with_context(|| format!("cannot read {:?}", self.file))
    }

    /// Reads the Secret afresh, so that a changed one takes effect with the next connection.
    pub(crate) fn secret(&self, namespace: &str, name: &str) -> Result<Secret> {
        if let Some(folder) =
            self.secrets.as_ref().map(|all| all.join(name)).filter(|folder| folder.exists())
        {
            return Secret::read(&folder);
        }
        let mut secrets = Secrets::default();
        for document in self.documents()? {
            if let Document::Secret(secret) = document {
                secrets.add(*secret);
            }
        }
        let missing =
            || format!("there is no Secret {name}; add it to {:?}, or give --secrets", self.file);
        secrets.values(namespace, name).map(Secret::new).with_context(missing)
    }
}
