//! Turns errors into responses, with a status code and a JSON body.

use axum::{
    http::{
        HeaderValue, StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use runnel_error::Error;
use runnel_listener::too_large;
use runnel_model::Invalid;
use runnel_proto::Reason;
use serde_json::json;

/// An error response.
#[derive(Clone)]
pub(crate) struct Problem(pub(crate) StatusCode, pub(crate) Error);

impl Problem {
    pub(crate) fn too_large() -> Self {
        Self(StatusCode::PAYLOAD_TOO_LARGE, too_large())
    }

    /// The response, for a protocol that has its own form of error.
    pub(crate) fn with_body(
        &self,
        content_type: &'static str,
        body: impl IntoResponse,
    ) -> Response {
        let mut response = (self.0, [(CONTENT_TYPE, content_type)], body).into_response();
        response.headers_mut().extend(match self.0 {
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"runnel\"")))
            }
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, HeaderValue::from(1))),
            _ => None,
        });
        response
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.reason {
            Reason::Invalid => StatusCode::BAD_REQUEST,
            Reason::Unauthenticated => StatusCode::UNAUTHORIZED,
            Reason::PermissionDenied => StatusCode::FORBIDDEN,
            Reason::NotFound => StatusCode::NOT_FOUND,
            Reason::NameConflict | Reason::IncompatibleChange | Reason::InUse => {
                StatusCode::CONFLICT
            }
            Reason::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Reason::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error)
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Error::from(invalid).into()
    }
}

pub(crate) fn json_line(Error { reason, message }: &Error) -> String {
    format!("{}\n", json!({ "error": message, "reason": format!("{reason:?}") }))
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.with_body("application/json", json_line(&self.1))
    }
}
