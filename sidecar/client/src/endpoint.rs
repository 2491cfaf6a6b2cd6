//! From one address to what a connection is made from.

use std::{error::Error as _, io, iter, net::IpAddr, time::Duration};

use runnel_model::{Invalid, invalid};
use runnel_proto::root_cause;
use rustls::{
    CertificateError,
    pki_types::{CertificateDer, pem::PemObject},
};
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint};

use crate::{ConnectOptions, Result, options::read_text};

/// A dead machine goes silent rather than refusing, so silence must be noticed. On a slow link a
/// ping waits behind rows, so it cannot be noticed much sooner.
pub(crate) const SILENCE: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// Short, since a Service may still lead to a dead pod, and the next attempt to another.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const WINDOW_BYTES: u32 = 4 << 20;
/// The default of 16 KiB would make 64 frames, and as many wake-ups, of each megabyte.
const FRAME_BYTES: u32 = 1 << 20;

pub(crate) fn endpoint(address: &str, options: &ConnectOptions) -> Result<Endpoint> {
    let not_a_url = || invalid!("the address {address:?} must be a URL like http://127.0.0.1:7420");
    // Not quoted, since it may hold one.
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
        .keep_alive_timeout(SILENCE)
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES))
}

fn tls(options: &ConnectOptions) -> Result<ClientTlsConfig> {
    let config = ClientTlsConfig::new().timeout(SILENCE);
    let Some(file) = &options.ca else { return Ok(config.with_native_roots()) };
    let pem = read_text(file)?;
    match CertificateDer::from_pem_slice(pem.as_bytes()) {
        Ok(_) => Ok(config.ca_certificate(Certificate::from_pem(pem))),
        Err(_) => Err(invalid!("the CA file {file:?} does not hold certificates in PEM").into()),
    }
}

fn check_plain(
    endpoint: &Endpoint,
    address: &str,
    options: &ConnectOptions,
) -> Result<(), Invalid> {
    let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    if options.ca.is_some() {
        Err(invalid!("a CA is given, but {address} has no TLS; use an https:// address"))
    } else if options.login.is_some() && !is_loopback {
        Err(invalid!("the password would go to {address} in the clear; use an https:// address"))
    } else {
        Ok(())
    }
}

/// Why a node that answered was not accepted, if that is why a connection failed.
pub(crate) fn mistrust(address: &str, error: &transport::Error) -> Option<Invalid> {
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    let cause =
        causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    Some(match cause? {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => invalid!(
            "the certificate of {address} is from an unknown authority; give its ca.crt as the CA"
        ),
        // What `openssl req -x509` makes by default. rustls has no variant for it.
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
