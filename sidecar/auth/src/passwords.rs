//! Hashes and verifies passwords, and caches those that were right.

use std::{collections::HashMap, sync::Arc};

use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier},
};
use parking_lot::Mutex;
use ring::hmac;
use runnel_catalog::{Fingerprint, PasswordHash};
use runnel_env::Env;
use runnel_error::{Result, blocking, error};
use runnel_model::{Label, Password};
use tokio::sync::OnceCell;

/// Hashes a password with Argon2id and a new salt. Blocks.
pub(crate) fn hash_password(env: &Env, password: &Password) -> Result<PasswordHash> {
    hash_bytes(env, password.expose().as_bytes())
}

fn hash_bytes(env: &Env, password: &[u8]) -> Result<PasswordHash> {
    let hash = Argon2::default().hash_password_with_salt(password, &env.random_bytes::<16>());
    let hash = hash.map_err(|cause| error!(Internal, "cannot hash a password: {cause}"))?;
    Ok(PasswordHash::from_phc(hash.to_string()))
}

/// Whether `hash` is that of `password`. Blocks.
fn matches(hash: &PasswordHash, password: &Password) -> bool {
    Argon2::default().verify_password(password.expose().as_bytes(), hash.as_phc()).is_ok()
}

/// Runs the password hashing of a process.
pub(crate) struct Passwords {
    env: Env,
    /// A hash takes 19 MiB and a core for about 20 ms, so only one is computed at a time.
    hashing: Arc<tokio::sync::Mutex<()>>,
    /// An HMAC of each user's last right password, with the fingerprint of the hash that it
    /// matched.
    verified: Mutex<HashMap<Label, (Fingerprint, hmac::Tag)>>,
    /// The key of those HMACs. It is random, and never leaves the process.
    key: hmac::Key,
    /// The hash that is checked for an unknown user, so that timing does not reveal who exists.
    decoy: OnceCell<PasswordHash>,
}

impl Passwords {
    pub(crate) fn new(env: Env) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &env.random_bytes::<32>());
        Self {
            env,
            hashing: Arc::default(),
            verified: Mutex::default(),
            key,
            decoy: OnceCell::new(),
        }
    }

    /// Hashes a password, or returns `current` if that is a hash of it already.
    pub(crate) async fn hash(
        &self,
        user: &Label,
        password: Password,
        current: Option<&PasswordHash>,
    ) -> Result<PasswordHash> {
        if let Some(current) = current
            && (self.is_cached(user, &password, current)
                || self.verify(user, &password, Some(current)).await?)
        {
            return Ok(current.clone());
        }
        let given = password.clone();
        let hash = self.run_exclusively(move |env| hash_password(env, &given)).await?;
        self.remember(user, &password, &hash);
        Ok(hash)
    }

    /// Whether the password has matched this hash before. If not, it may still be right.
    pub(crate) fn is_cached(&self, user: &Label, password: &Password, hash: &PasswordHash) -> bool {
        self.verified.lock().get(user).is_some_and(|(fingerprint, tag)| {
            *fingerprint == hash.fingerprint()
                && hmac::verify(&self.key, password.expose().as_bytes(), tag.as_ref()).is_ok()
        })
    }

    /// Checks a password by hashing it. With no `hash`, it takes as long and returns false.
    pub(crate) async fn verify(
        &self,
        user: &Label,
        password: &Password,
        hash: Option<&PasswordHash>,
    ) -> Result<bool> {
        let make_decoy = || self.run_exclusively(|env| hash_bytes(env, &env.random_bytes::<32>()));
        let hash = hash.unwrap_or(self.decoy.get_or_try_init(make_decoy).await?);
        let given = password.clone();
        let expected = hash.clone();
        let is_right = self.run_exclusively(move |_| Ok(matches(&expected, &given))).await?;
        if is_right {
            self.remember(user, password, hash);
        }
        Ok(is_right)
    }

    fn remember(&self, user: &Label, password: &Password, hash: &PasswordHash) {
        let tag = hmac::sign(&self.key, password.expose().as_bytes());
        self.verified.lock().insert(user.clone(), (hash.fingerprint(), tag));
    }

    /// Runs `work` on a blocking thread, one at a time. The lock is held until the work ends, even
    /// if the caller goes away.
    async fn run_exclusively<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Env) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lock = self.hashing.clone().lock_owned().await;
        let env = self.env.clone();
        blocking(&self.env, move || {
            let _lock = lock;
            work(&env)
        })
        .await
    }
}
