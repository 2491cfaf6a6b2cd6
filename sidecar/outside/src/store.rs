//! Opens the folder that an `s3://` or `file://` URL names.

use std::{fs, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use object_store::{
    ClientOptions, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    client::{HttpClient, HttpConnector},
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use url::Url;

use crate::{http::http_client, secret::Secret};

/// Long enough for a file of some tens of megabytes on a poor link.
const REQUEST_TIMEOUT: Duration = Duration::from_mins(5);
/// The caller reports a failure that lasts, and tries again.
const MAX_RETRIES: usize = 4;

/// S3's settings are AWS's variables, which the keys of `secret` with the same names override.
pub fn open_store(
    url: &str,
    endpoint: Option<&str>,
    secret: &Secret,
) -> Result<Arc<dyn ObjectStore>> {
    let url = Url::parse(url)?;
    match url.scheme() {
        "file" => {
            ensure!(endpoint.is_none(), "a file:// URL takes no endpoint");
            let folder = url
                .to_file_path()
                .ok()
                .context("a file URL has three slashes, like file:///archive")?;
            fs::create_dir_all(&folder).with_context(|| format!("cannot make {folder:?}"))?;
            Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true)))
        }
        "s3" => {
            let mut builder = AmazonS3Builder::from_env()
                .with_bucket_name(url.host_str().context("the URL names no bucket")?)
                .with_retry(RetryConfig { max_retries: MAX_RETRIES, ..RetryConfig::default() })
                .with_http_connector(Shared(http_client(secret, REQUEST_TIMEOUT)?));
            for (key, value) in secret.iter().filter(|(key, _)| key.starts_with("AWS_")) {
                builder = builder.with_config(key.to_lowercase().parse()?, value);
            }
            if let Some(endpoint) = endpoint {
                builder = builder.with_config(AmazonS3ConfigKey::Endpoint, endpoint);
            }
            Ok(Arc::new(PrefixStore::new(builder.build()?, Path::from_url_path(url.path())?)))
        }
        _ => bail!("the URL must start with s3:// or file://"),
    }
}

#[derive(Debug)]
struct Shared(reqwest::Client);

impl HttpConnector for Shared {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}
