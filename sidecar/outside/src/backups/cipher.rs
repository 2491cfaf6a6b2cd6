//! Names and encrypts what a folder of backups holds.
//!
//! Argon2id turns the passphrase into two keys. One is for AES-256-GCM, with an object's path as associated data. The
//! other keys the digests, so that a name does not confirm a guess at the contents.

use anyhow::{Context, Result, anyhow, bail, ensure};
use argon2::{Algorithm, Argon2, Params, Version};
use itertools::Itertools;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, path::Path};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
    rand::{SystemRandom, generate},
};
use serde::{Deserialize, Serialize};

const SETTINGS: &str = "encryption";
/// Argon2's costs: KiB of memory, passes and lanes. Stored backups depend on them.
const COSTS: (u32, u32, u32) = (32 << 10, 3, 1);

/// Without a passphrase, it leaves bytes as they are.
pub(super) struct Cipher {
    names: hmac::Key,
    contents: Option<LessSafeKey>,
}

#[derive(Serialize, Deserialize)]
struct Settings {
    salt: [u8; 16],
    /// The digest of nothing, which tells a wrong passphrase from damage.
    check: String,
}

impl Cipher {
    /// `is_new` says that the folder has no backup yet, and so may still get a passphrase.
    pub(super) async fn of(
        store: &dyn ObjectStore,
        passphrase: Option<&str>,
        is_new: bool,
    ) -> Result<Self> {
        let path = Path::from(SETTINGS);
        let settings: Option<Settings> = match store.get(&path).await {
            Ok(found) => Some(
                serde_json::from_slice(&found.bytes().await?)
                    .context("its encryption is damaged")?,
            ),
            Err(Error::NotFound { .. }) => None,
            Err(error) => return Err(error.into()),
        };
        match (settings, passphrase) {
            (None, None) => {
                Ok(Self { names: hmac::Key::new(hmac::HMAC_SHA256, &[]), contents: None })
            }
            (None, Some(_)) if !is_new => {
                bail!("its backups are not encrypted; start a new folder for a passphrase")
            }
            (None, Some(passphrase)) => {
                let salt = random()?;
                let cipher = Self::derive(passphrase, &salt)?;
                let settings = serde_json::to_vec(&Settings { salt, check: cipher.digest(&[]) })?;
                store.put_opts(&path, settings.into(), PutMode::Create.into()).await?;
                Ok(cipher)
            }
            (Some(_), None) => {
                bail!("its backups are encrypted; give the Secret with their passphrase")
            }
            (Some(Settings { salt, check }), Some(passphrase)) => {
                let cipher = Self::derive(passphrase, &salt)?;
                ensure!(cipher.digest(&[]) == check, "its backups have another passphrase");
                Ok(cipher)
            }
        }
    }

    pub(super) fn digest(&self, bytes: &[u8]) -> String {
        format!("{:02x}", hmac::sign(&self.names, bytes).as_ref().iter().format(""))
    }

    /// The nonce goes at the end.
    pub(super) fn seal(&self, path: &Path, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        if let Some(key) = &self.contents {
            let nonce: [u8; NONCE_LEN] = random()?;
            let sealed = key.seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(path.as_ref()),
                &mut bytes,
            );
            sealed.ok().context("cannot encrypt")?;
            bytes.extend(nonce);
        }
        Ok(bytes)
    }

    /// `None` unless these bytes were sealed for this `path`.
    pub(super) fn open(&self, path: &Path, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        if let Some(key) = &self.contents {
            let (sealed, nonce) = bytes.split_last_chunk_mut()?;
            let length = key
                .open_in_place(
                    Nonce::assume_unique_for_key(*nonce),
                    Aad::from(path.as_ref()),
                    sealed,
                )
                .ok()?
                .len();
            bytes.truncate(length);
        }
        Some(bytes)
    }

    fn derive(passphrase: &str, salt: &[u8]) -> Result<Self> {
        let mut keys = [0; 64];
        let (memory, passes, lanes) = COSTS;
        Params::new(memory, passes, lanes, None)
            .map(|costs| Argon2::new(Algorithm::Argon2id, Version::V0x13, costs))
            .and_then(|argon2| argon2.hash_password_into(passphrase.as_bytes(), salt, &mut keys))
            .map_err(|cause| anyhow!("cannot derive a key: {cause}"))?;
        let (names, contents) = keys.split_at(32);
        let contents = UnboundKey::new(&AES_256_GCM, contents).ok().context("cannot make a key")?;
        Ok(Self {
            names: hmac::Key::new(hmac::HMAC_SHA256, names),
            contents: Some(LessSafeKey::new(contents)),
        })
    }
}

fn random<const N: usize>() -> Result<[u8; N]>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    Ok(generate(&SystemRandom::new()).ok().context("the system gives no random bytes")?.expose())
}
