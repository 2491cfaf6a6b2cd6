//! Finds out who is calling, from a request's headers and before any of its body is read.

use std::sync::Arc;

use axum::{
    extract::{Extension, Request, State},
    http::{
        HeaderMap, HeaderValue,
        header::{AUTHORIZATION, ORIGIN},
    },
    middleware::Next,
    response::Response,
};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use tonic::Status;

use super::{link::Link, messages::meter};
use crate::{
    access::{Caller, Credentials, Door},
    error::{Result, error},
};

const LACKS_TLS: &str = "this node wants TLS; use an https:// address";

enum Audience {
    Anyone,
    /// What each may do is decided where the data is touched.
    Users,
    System,
    /// Users with SYSTEM stand in where there is no operator.
    Operator,
}

impl Audience {
    /// A service that is not named here is closed to clients.
    fn of(path: &str) -> Self {
        match path.trim_start_matches('/').split_once('/').unwrap_or_default() {
            ("grpc.health.v1.Health", _) => Self::Anyone,
            (
                "runnel.v1.Streams"
                | "runnel.v1.Consumers"
                | "arrow.flight.protocol.FlightService"
                | "grpc.reflection.v1.ServerReflection"
                | "grpc.reflection.v1alpha.ServerReflection",
                _,
            ) => Self::Users,
            ("runnel.v1.Cluster", "Survey" | "Backup" | "Restore") | ("runnel.v1.Buffer", _) => {
                Self::System
            }
            _ => Self::Operator,
        }
    }
}

pub(super) async fn guard_grpc(
    State(door): State<Door>,
    Extension(link): Extension<Arc<Link>>,
    mut request: Request,
    next: Next,
) -> Response {
    let audience = Audience::of(request.uri().path());
    match admit(&door, &link, audience, request.headers()).await {
        Ok(None) => next.run(request).await,
        Ok(Some(caller)) => {
            request.extensions_mut().insert(caller);
            next.run(meter(request, link)).await
        }
        Err(refusal) => Status::from(refusal).into_http(),
    }
}

pub(super) async fn guard_http(
    State(door): State<Door>,
    Extension(link): Extension<Arc<Link>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let audience = match request.uri().path() {
        "/healthz" | "/readyz" => Audience::Anyone,
        _ => Audience::Users,
    };
    let caller = admit(&door, &link, audience, request.headers()).await?;
    caller.map(|caller| request.extensions_mut().insert(caller));
    Ok(next.run(request).await)
}

async fn admit(
    door: &Door,
    link: &Link,
    audience: Audience,
    headers: &HeaderMap,
) -> Result<Option<Caller>> {
    if link.lacks_tls {
        return Err(error!(Invalid, "{LACKS_TLS}"));
    }
    if let Audience::Anyone = audience {
        return Ok(None);
    }
    // Browsers name the page behind each request that could change something, and no page is served from here.
    if headers.contains_key(ORIGIN) {
        return Err(error!(
            PermissionDenied,
            "requests from web pages are refused; this one has an Origin header"
        ));
    }
    let caller = identify(door, link, headers.get(AUTHORIZATION)).await?;
    match audience {
        Audience::Anyone | Audience::Users => {}
        Audience::Operator if door.is_managed() => {
            return Err(error!(
                PermissionDenied,
                "only this cluster's operator may do that; change its resources with kubectl"
            ));
        }
        Audience::System | Audience::Operator => door.recent_rights(&caller)?.require_system()?,
    }
    Ok(Some(caller))
}

async fn identify(door: &Door, link: &Link, authorization: Option<&HeaderValue>) -> Result<Caller> {
    // The comparison's timing is no secret from the connection that sent both.
    if let Some((proven, caller)) = &*link.login.lock()
        && proven.as_ref() == authorization
        && door.recent_rights(caller).is_ok()
    {
        return Ok(caller.clone());
    }
    let _held = link.hold_reading();
    let caller = door.log_in(link.source, authorization.map(credentials).transpose()?).await?;
    link.admit(authorization, &caller)?;
    Ok(caller)
}

/// `Bearer` is what Flight's clients send after their handshake. Some of them leave out the padding.
fn credentials(authorization: &HeaderValue) -> Result<Credentials> {
    let decode = || {
        let (scheme, encoded) = authorization.to_str().ok()?.split_once(' ')?;
        ["basic", "bearer"].into_iter().find(|it| scheme.eq_ignore_ascii_case(it))?;
        let bytes = BASE64_STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('=')).ok()?;
        String::from_utf8(bytes).ok()
    };
    match decode().as_deref().and_then(|text| text.split_once(':')) {
        Some((user, password)) => Credentials::new(user, password),
        None => Err(error!(
            Unauthenticated,
            "the authorization must be \"Basic\" and then user:password in Base64"
        )),
    }
}
