//! Finds out who is calling, from a request's headers and before any of its body is read.

use axum::http::{
    HeaderMap, HeaderValue,
    header::{AUTHORIZATION, ORIGIN},
};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use runnel_auth::{Authenticator, Credentials};
use runnel_catalog::Caller;
use runnel_error::{Result, error};

use crate::state::ConnectionState;

const LACKS_TLS: &str = "this node wants TLS; use an https:// address";

/// Who may make a request.
pub enum Audience {
    /// No login is needed.
    Anyone,
    /// Any user. Each one's rights are checked where the data is used.
    Users,
    /// Users with the SYSTEM privilege.
    System,
    /// Only the operator. In a cluster without one, users with SYSTEM take its place.
    Operator,
}

/// Admits the requests that come over HTTP, gRPC included. Cheap to clone.
#[derive(Clone)]
pub struct Guard {
    pub authenticator: Authenticator,
    /// Whether an operator manages the cluster, so that no client may do the operator's work.
    pub is_managed: bool,
}

impl Guard {
    /// Returns the caller, or `None` for a request that is open to anyone.
    pub async fn admit(
        &self,
        connection: &ConnectionState,
        audience: Audience,
        headers: &HeaderMap,
    ) -> Result<Option<Caller>> {
        if connection.lacks_tls {
            return Err(error!(Invalid, "{LACKS_TLS}"));
        }
        if let Audience::Anyone = audience {
            return Ok(None);
        }
        // Browsers send Origin with every request that could change something, so this may be a
        // cross-site forgery. The console's own calls have had theirs removed.
        if headers.contains_key(ORIGIN) {
            return Err(error!(
                PermissionDenied,
                "requests from web pages are refused; this one has an Origin header"
            ));
        }
        let caller = identify(&self.authenticator, connection, headers.get(AUTHORIZATION)).await?;
        match audience {
            Audience::Anyone | Audience::Users => {}
            Audience::Operator if self.is_managed => {
                return Err(error!(
                    PermissionDenied,
                    "only this cluster's operator may do that; change its resources with kubectl"
                ));
            }
            Audience::System | Audience::Operator => {
                self.authenticator.recent_rights(&caller)?.require_system()?
            }
        }
        Ok(Some(caller))
    }
}

/// Logs the caller in, unless the connection's last login had the same header and is still valid.
async fn identify(
    authenticator: &Authenticator,
    connection: &ConnectionState,
    authorization: Option<&HeaderValue>,
) -> Result<Caller> {
    // Telegraf sends the scheme even if it has no token.
    let authorization = authorization.filter(|value| value.as_bytes().trim_ascii() != b"Token");
    let token = authorization.map(HeaderValue::as_bytes);
    if let Some(caller) = connection.caller_with_token(token)
        && authenticator.recent_rights(&caller).is_ok()
    {
        return Ok(caller);
    }
    let _paused = connection.pause_reading();
    let caller = authenticator
        .log_in(connection.source, authorization.map(credentials).transpose()?)
        .await?;
    connection.admit_with_token(token, &caller)?;
    Ok(caller)
}

/// Parses an `Authorization` header. `Bearer` has the same content as `Basic`, for the clients that
/// trade their password for a token first. Some clients leave out the Base64 padding. InfluxDB's clients
/// send their token as it is, after `Token` or `Bearer`.
fn credentials(authorization: &HeaderValue) -> Result<Credentials> {
    let decode = || {
        let (scheme, content) = str::from_utf8(authorization.as_bytes()).ok()?.split_once(' ')?;
        let scheme = ["basic", "bearer", "token"]
            .into_iter()
            .find(|known| scheme.eq_ignore_ascii_case(known))?;
        if scheme != "basic" && content.contains(':') {
            return Some(content.into());
        }
        let bytes = BASE64_STANDARD_NO_PAD.decode(content.trim().trim_end_matches('=')).ok()?;
        String::from_utf8(bytes).ok()
    };
    match decode().as_deref().and_then(|text| text.split_once(':')) {
        Some((user, password)) => Credentials::new(user, password),
        None => Err(error!(
            Unauthenticated,
            "the authorization must be \"Basic\" and then user:password in Base64, or \"Token user:password\""
        )),
    }
}
