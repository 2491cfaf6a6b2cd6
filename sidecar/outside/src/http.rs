//! The HTTP client.

use std::time::Duration;

use anyhow::Result;
use reqwest::{Client, redirect::Policy};

use crate::secret::Secret;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives up on a request after `timeout`. It follows no redirect, which could carry a secret header elsewhere.
pub fn http_client(secret: &Secret, timeout: Duration) -> Result<Client> {
    let client = Client::builder()
        .tls_backend_preconfigured(secret.tls()?)
        .redirect(Policy::none())
        .user_agent(concat!("runnel/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(timeout);
    Ok(client.build()?)
}
