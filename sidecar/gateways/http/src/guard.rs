//! Decides who may call each route.

use std::sync::Arc;

use axum::{
    extract::{Extension, Request, State},
    http::header::{AUTHORIZATION, ORIGIN},
    middleware::Next,
    response::Response,
};
use runnel_listener::{Audience, ConnectionState, Guard};
use tracing::Instrument;

use crate::{
    agents::{PING, login_in_query},
    console,
    problem::Problem,
};

/// Refuses the request, or adds its `Caller` to its extensions.
pub(crate) async fn guard_http(
    State(guard): State<Guard>,
    Extension(connection): Extension<Arc<ConnectionState>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let audience = match request.uri().path() {
        "/healthz" | "/readyz" | PING => Audience::Anyone,
        path if console::is_file(path) => Audience::Anyone,
        _ => Audience::Users,
    };
    if console::is_own_call(&request, guard.authenticator.security().has_tls())? {
        request.headers_mut().remove(ORIGIN);
    }
    if let Some(login) = login_in_query(request.uri()) {
        request.headers_mut().entry(AUTHORIZATION).or_insert(login);
    }
    let caller = guard.admit(&connection, audience, request.headers()).await?;
    if let Some(caller) = caller {
        request.extensions_mut().insert(caller);
    }
    let span = tracing::debug_span!("http", path = request.uri().path());
    Ok(connection.metered(next.run(request).instrument(span).await))
}
