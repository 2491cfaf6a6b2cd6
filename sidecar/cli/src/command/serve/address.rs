//! Resolves HOST:PORT flags, and binds listeners to them.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, lookup_host};

/// Resolves the address that was given. The default is `ports` ports after `grpc`, or any free port
/// if that is what `grpc` asks for.
pub(crate) async fn resolve_beside(
    grpc: SocketAddr,
    given: Option<&str>,
    ports: u16,
) -> Result<SocketAddr> {
    match given {
        Some(address) => resolve(address).await,
        None if grpc.port() == 0 => Ok(grpc),
        None => Ok(SocketAddr::new(grpc.ip(), grpc.port().wrapping_add(ports))),
    }
}

pub(crate) async fn resolve(text: &str) -> Result<SocketAddr> {
    let unusable = || format!("cannot listen on {text:?}; give it as HOST:PORT");
    lookup_host(text).await.with_context(unusable)?.next().with_context(unusable)
}

pub(crate) fn peer_address(text: &str) -> Result<String> {
    let is_valid = |(host, port): (&str, &str)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    };
    ensure!(
        text.rsplit_once(':').is_some_and(is_valid),
        "give it as HOST:PORT, like 10.0.0.1:7422"
    );
    Ok(text.into())
}

pub(crate) async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address} (see {flag})"))
}
