//! Errors, with the codes by which drivers tell them apart.

use pgwire::messages::{PgWireBackendMessage as Reply, response::ErrorResponse};
use runnel_error::{Error, Reason};
use runnel_model::Invalid;

/// An error that ends a statement, and not its connection.
#[derive(Debug)]
pub(crate) struct Failure {
    /// The SQLSTATE.
    code: &'static str,
    text: String,
}

impl Failure {
    pub(crate) fn new(code: &'static str, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    pub(crate) fn unsupported(text: impl Into<String>) -> Self {
        Self::new("0A000", text)
    }

    pub(crate) fn over_limit(text: impl Into<String>) -> Self {
        Self::new("54000", text)
    }

    pub(crate) fn message(self, severity: &str) -> Reply {
        // A NUL would end the field.
        let text = self.text.replace('\0', "\u{fffd}");
        Reply::ErrorResponse(ErrorResponse::new(vec![
            (b'S', severity.into()),
            (b'V', severity.into()),
            (b'C', self.code.into()),
            (b'M', text),
        ]))
    }
}

impl From<Error> for Failure {
    fn from(Error { reason, message }: Error) -> Self {
        let code = match reason {
            Reason::Invalid => "42000",
            Reason::NotFound => "42P01",
            Reason::NameConflict => "42710",
            Reason::InUse => "55006",
            Reason::Unauthenticated => "28P01",
            Reason::PermissionDenied => "42501",
            Reason::Unavailable | Reason::NotJoined | Reason::QuorumLost => "57P03",
            Reason::DiskFull => "53100",
            Reason::Damaged => "XX001",
            Reason::Internal => "XX000",
            _ => "55000",
        };
        Self::new(code, message)
    }
}

impl From<Invalid> for Failure {
    fn from(cause: Invalid) -> Self {
        Error::from(cause).into()
    }
}
