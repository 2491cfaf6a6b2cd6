//! The values of a Secret, under the keys that every connector shares.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// Keys whose values may be shown.
const PUBLIC_KEYS: [&str; 5] =
    ["username", "ca.crt", "tls.crt", "AWS_REGION", "AWS_DEFAULT_REGION"];
/// Hiding a shorter value would garble a message more than it would protect the value.
const SHORTEST_HIDDEN: usize = 4;

/// It has no `Debug`, so that it cannot end up in a log. The default has no values.
#[derive(Clone, Default)]
pub struct Secret(BTreeMap<String, String>);

impl Secret {
    /// Leaves out the byte-order mark and the line ending that editors add, and the values that are not text.
    pub fn new<'a>(values: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Self {
        let text = |(key, value): (&str, &[u8])| {
            let value = str::from_utf8(value)
                .ok()?
                .trim_start_matches('\u{feff}')
                .trim_end_matches(['\r', '\n']);
            (!value.is_empty()).then(|| (key.into(), value.into()))
        };
        Self(values.into_iter().filter_map(text).collect())
    }

    /// Reads a folder with a file for each key, as Kubernetes mounts a Secret.
    pub fn read(folder: &Path) -> Result<Self> {
        let read = || {
            let mut files = Vec::new();
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                if entry.path().is_file() {
                    files.push((
                        entry.file_name().to_string_lossy().into_owned(),
                        fs::read(entry.path())?,
                    ));
                }
            }
            anyhow::Ok(Self::new(files.iter().map(|(key, value)| (&**key, &**value))))
        };
        read().with_context(|| format!("cannot read the Secret in {folder:?}"))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The value of HTTP's Basic authentication, if there is a user.
    pub fn basic_login(&self) -> Option<String> {
        let login =
            format!("{}:{}", self.get("username")?, self.get("password").unwrap_or_default());
        Some(BASE64_STANDARD.encode(login))
    }

    /// Takes the secret values out of a message, since another system may quote what it was sent.
    pub fn redact(&self, message: String) -> String {
        let login = self.basic_login();
        let hidden =
            self.iter().filter(|(key, _)| !PUBLIC_KEYS.contains(key)).map(|(_, value)| value);
        let hidden = login
            .as_deref()
            .into_iter()
            .chain(hidden)
            .filter(|value| value.len() >= SHORTEST_HIDDEN);
        hidden.fold(message, |message, value| message.replace(value, "***"))
    }

    /// The client's certificate and key in PEM, if there are both. Fails if there is only one.
    pub fn identity(&self) -> Result<Option<(&str, &str)>> {
        match (self.get("tls.crt"), self.get("tls.key")) {
            (None, None) => Ok(None),
            (Some(chain), Some(key)) => Ok(Some((chain, key))),
            _ => bail!("the Secret must have both tls.crt and tls.key, or neither"),
        }
    }

    /// Trusts `ca.crt`, or else the system's authorities.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is the project's one provider"
    )]
    pub fn tls(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.get("ca.crt") {
            Some(pem) => certificates("ca.crt", pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let config = ClientConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((chain, key)) = self.identity()? else { return Ok(config.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .ok()
            .context("the Secret's tls.key is not a key in PEM")?;
        Ok(config.with_client_auth_cert(certificates("tls.crt", chain)?, key)?)
    }
}

fn certificates(key: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    ensure!(!found.is_empty(), "the Secret's {key} does not hold certificates in PEM");
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_as_editors_save_it_and_is_never_quoted() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("..data")).unwrap();
        fs::write(folder.path().join("username"), "exporter\n").unwrap();
        fs::write(folder.path().join("password"), "\u{feff}open sesame\r\n").unwrap();
        let secret = Secret::read(folder.path()).unwrap();
        assert_eq!(secret.get("password"), Some("open sesame"));

        let echo = format!("exporter gave open sesame as {}", secret.basic_login().unwrap());
        assert_eq!(secret.redact(echo), "exporter gave *** as ***");
    }
}
