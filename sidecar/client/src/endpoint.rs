//! Checks an address, and configures the TLS and HTTP/2 settings of a connection to it.

use std::{error::Error as _, io, iter, net::IpAddr, time::Duration};

use runnel_model::{Invalid, invalid};
use runnel_proto::root_cause;
use rustls::{
    CertificateError,
    pki_types::{CertificateDer, pem::PemObject},
};
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint};

use crate::{
    error::Result,
    options::{ConnectOptions, read_text},
};

/// How long a node may be silent before it is taken for dead. A dead machine does not refuse
/// connections, so only a timeout finds it. It cannot be much shorter, because on a slow link a
/// ping queues behind rows.
pub(crate) const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// The same two for a connection whose calls can all be sent again. They add up to less than an
/// election takes, so a writer is with another node by the time that there is a new leader.
const EAGER_SILENCE_TIMEOUT: Duration = Duration::from_millis(1_500);
const EAGER_PING_INTERVAL: Duration = Duration::from_millis(500);
/// This is short because a Kubernetes Service may still route to a dead pod, and the next attempt
/// may reach a live one.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const WINDOW_BYTES: u32 = 4 << 20;
/// With HTTP/2's default of 16 KiB, each megabyte would take 64 frames and as many wake-ups.
const FRAME_BYTES: u32 = 1 << 20;

pub(crate) fn endpoint(address: &str, options: &ConnectOptions) -> Result<Endpoint> {
    let not_a_url = || invalid!("the address {address:?} must be a URL like http://127.0.0.1:7420");
    // This error does not quote the address, since the address may hold a password.
    if address.contains('@') {
        return Err(invalid!("an address cannot hold a user or password; give them apart").into());
    }
    let endpoint = Endpoint::from_shared(address.to_owned()).map_err(|_| not_a_url())?;
    let endpoint = match endpoint.uri().scheme_str() {
        Some("https") => endpoint.tls_config(tls(options)?).map_err(|cause| {
            invalid!("cannot set up TLS for {address}: {}; give a CA file", root_cause(&cause))
        })?,
        Some("http") => check_plain(&endpoint, address, options).map(|()| endpoint)?,
        _ => return Err(not_a_url().into()),
    };
    Ok(endpoint
        .connect_timeout(RECONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(SILENCE_TIMEOUT)
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES))
}

/// Makes a connection give up on a silent node sooner.
pub(crate) fn eager(endpoint: &Endpoint) -> Endpoint {
    endpoint
        .clone()
        .http2_keep_alive_interval(EAGER_PING_INTERVAL)
        .keep_alive_timeout(EAGER_SILENCE_TIMEOUT)
}

fn tls(options: &ConnectOptions) -> Result<ClientTlsConfig> {
    let config = ClientTlsConfig::new().timeout(SILENCE_TIMEOUT);
    let Some(file) = &options.ca else { return Ok(config.with_native_roots()) };
    let pem = read_text(file)?;
    match CertificateDer::from_pem_slice(pem.as_bytes()) {
        Ok(_) => Ok(config.ca_certificate(Certificate::from_pem(pem))),
        Err(_) => Err(invalid!("the CA file {file:?} does not hold certificates in PEM").into()),
    }
}

/// Refuses settings that show that TLS was meant, or that would expose a password, for an address
/// without TLS.
fn check_plain(
    endpoint: &Endpoint,
    address: &str,
    options: &ConnectOptions,
) -> Result<(), Invalid> {
    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if options.ca.is_some() {
        Err(invalid!("a CA is given, but {address} has no TLS; use an https:// address"))
    } else if options.login.is_some() && !is_loopback {
        Err(invalid!("the password would go to {address} in the clear; use an https:// address"))
    } else {
        Ok(())
    }
}

/// If a connection failed in its TLS handshake, explains why and what to do.
pub(crate) fn explain_tls_failure(address: &str, error: &transport::Error) -> Option<Invalid> {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    let cause =
        causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    Some(match cause? {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => invalid!(
            "the certificate of {address} is from an unknown authority; give its ca.crt as the CA"
        ),
        // `openssl req -x509` makes such a certificate by default. rustls has no error variant for
        // it.
        rustls::Error::InvalidCertificate(other)
            if format!("{other:?}").contains("CaUsedAsEndEntity") =>
        {
            invalid!(
                "the certificate of {address} is an authority's; make it with basicConstraints=CA:FALSE"
            )
        }
        rustls::Error::InvalidMessage(_) => {
            invalid!("{address} has no TLS; use an http:// address")
        }
        other => invalid!("cannot trust {address}: {other}"),
    })
}
