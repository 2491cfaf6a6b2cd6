//! Hashing passwords, and remembering those that were right.

use std::{collections::HashMap, fmt, sync::Arc};

use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier},
};
use parking_lot::Mutex;
use ring::hmac;
use runnel_model::{Label, Password};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Result, blocking, error};

/// Argon2id in the PHC format, which names its salt and its costs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PasswordHash(Box<str>);

/// Tells one hash from another, and so a password from the one before it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp(u64);

impl PasswordHash {
    pub(super) fn new(password: &Password) -> Result<Self> {
        let hash = Argon2::default().hash_password(password.expose().as_bytes());
        let hash = hash.map_err(|cause| error!(Internal, "cannot hash a password: {cause}"))?;
        Ok(Self(hash.to_string().into()))
    }

    pub(super) fn stamp(&self) -> Stamp {
        Stamp(xxh3_64(self.0.as_bytes()))
    }

    fn is_of(&self, password: &Password) -> bool {
        Argon2::default().verify_password(password.expose().as_bytes(), &*self.0).is_ok()
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}

pub(crate) struct Passwords {
    /// A hash takes 19 MiB and a core for some 20 ms, so there is one at a time.
    hashing: Arc<tokio::sync::Mutex<()>>,
    /// Each user's last right password, under a key that lives and dies with the process.
    verified: Mutex<HashMap<Label, (Stamp, hmac::Tag)>>,
    key: hmac::Key,
    /// Checked for a user who does not exist, so that the answer takes as long.
    decoy: OnceCell<PasswordHash>,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            hashing: Arc::default(),
            verified: Mutex::default(),
            key: hmac::Key::new(hmac::HMAC_SHA256, Password::generate().expose().as_bytes()),
            decoy: OnceCell::new(),
        }
    }
}

impl Passwords {
    /// `current` if it is a hash of this password, so that declaring a user again cuts nobody off.
    pub(crate) async fn hash(
        &self,
        user: &Label,
        password: Password,
        current: Option<&PasswordHash>,
    ) -> Result<PasswordHash> {
        if let Some(current) = current
            && (self.is_known(user, &password, current)
                || self.verify(user, &password, Some(current)).await?)
        {
            return Ok(current.clone());
        }
        let given = password.clone();
        let hash = self.in_turn(move || PasswordHash::new(&given)).await?;
        self.remember(user, &password, &hash);
        Ok(hash)
    }

    /// Whether the password has been found right before. A no proves nothing.
    pub(super) fn is_known(&self, user: &Label, password: &Password, hash: &PasswordHash) -> bool {
        self.verified.lock().get(user).is_some_and(|(stamp, tag)| {
            *stamp == hash.stamp()
                && hmac::verify(&self.key, password.expose().as_bytes(), tag.as_ref()).is_ok()
        })
    }

    pub(super) async fn verify(
        &self,
        user: &Label,
        password: &Password,
        hash: Option<&PasswordHash>,
    ) -> Result<bool> {
        let make_decoy = || self.in_turn(|| PasswordHash::new(&Password::generate()));
        let hash = hash.unwrap_or(self.decoy.get_or_try_init(make_decoy).await?);
        let (given, expected) = (password.clone(), hash.clone());
        let is_right = self.in_turn(move || Ok(expected.is_of(&given))).await?;
        if is_right {
            self.remember(user, password, hash);
        }
        Ok(is_right)
    }

    fn remember(&self, user: &Label, password: &Password, hash: &PasswordHash) {
        let tag = hmac::sign(&self.key, password.expose().as_bytes());
        self.verified.lock().insert(user.clone(), (hash.stamp(), tag));
    }

    /// The work keeps its turn even if its caller goes away.
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.hashing.clone().lock_owned().await;
        blocking(move || {
            let _turn = turn;
            work()
        })
        .await
    }
}
