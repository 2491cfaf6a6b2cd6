//! The console at `/ui`: the files in the folder `console`, and the two routes that they call.
//!
//! The files hold no data, and need no login. The page sends the user's password with each call, so a browser has no
//! cookie or remembered login that another site could borrow.

use std::net::IpAddr;

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{
        HeaderMap,
        header::{
            CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, ORIGIN,
            X_CONTENT_TYPE_OPTIONS,
        },
        uri::Authority,
    },
    response::Redirect,
    routing::{get, post},
};
use runnel_catalog::Caller;
use runnel_cluster::Joined;
use runnel_error::{Result, error};
use runnel_query::Queries;
use runnel_status::Reporter;

use crate::{problem::Problem, sql};

const API: &str = "/ui/api/";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Each file's path, type and text.
macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/ui/", $name), concat!($kind, "; charset=utf-8"), include_str!(concat!("../console/", $name))),)+)+]
    };
}

pub(crate) fn routes(services: Joined<(Reporter, Queries)>) -> Router {
    let files = files! {
        "text/html": "index.html";
        "text/css": "style.css";
        "text/javascript": "api.js", "cluster.js", "dom.js", "flow.js", "format.js", "group.js", "history.js", "main.js",
            "plot.js", "query.js", "rejected.js", "stream.js";
    };
    let mut routes = Router::new().route("/ui", get(Redirect::temporary("ui/")));
    for (path, kind, text) in files {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        routes = routes.route(path.trim_end_matches("index.html"), get((headers, text)));
    }

    type Services = State<Joined<(Reporter, Queries)>>;
    let overview = async |State(services): Services, Extension(caller): Extension<Caller>| {
        let overview = services.get()?.0.overview(&caller).await?;
        let json = serde_json::to_string(&overview).map_err(|cause| error!(Internal, "{cause}"))?;
        Ok::<_, Problem>(([(CONTENT_TYPE, "application/json")], json))
    };
    let select = async |State(services): Services, request| {
        sql::for_console(services.get()?.1, request).await
    };
    routes
        .route("/ui/api/overview", post(overview))
        .route("/ui/api/select", post(select))
        .with_state(services)
}

pub(crate) fn is_file(path: &str) -> bool {
    path == "/ui" || path.starts_with("/ui/") && !path.starts_with(API)
}

/// Whether the console's own page is calling one of its routes. Any other page is refused by its `Origin`.
pub(crate) fn is_own_call(request: &Request, has_tls: bool) -> Result<bool> {
    let headers = request.headers();
    let Some(origin) =
        text(headers, ORIGIN.as_str()).filter(|_| request.uri().path().starts_with(API))
    else {
        return Ok(false);
    };
    let host = request
        .uri()
        .authority()
        .map(Authority::as_str)
        .or(text(headers, HOST.as_str()))
        .unwrap_or_default();
    // Another site can make its own name lead to this node. Only a certificate would tell the two apart.
    if !has_tls && !is_address(host) {
        return Err(error!(
            PermissionDenied,
            "a node without TLS serves its console only at localhost or an IP address"
        ));
    }
    // A proxy may have changed the host.
    Ok(text(headers, "sec-fetch-site") == Some("same-origin")
        || origin.split_once("://").is_some_and(|(_, own)| own == host))
}

fn is_address(authority: &str) -> bool {
    authority.parse::<Authority>().is_ok_and(|authority| {
        authority.host() == "localhost"
            || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
