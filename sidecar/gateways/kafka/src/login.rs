//! Logins with SASL/PLAIN.

use itertools::Itertools;
use kafka_protocol::{
    ResponseError,
    messages::{
        SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
        SaslHandshakeResponse,
    },
};
use runnel_auth::{Authenticator, Credentials};
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_kafka::request::Request;
use runnel_listener::ConnectionState;
use runnel_proto::Reason;

use crate::frames::{Response, text};

const MECHANISM: &str = "PLAIN";

/// The state of one connection's login.
pub(crate) struct Login {
    authenticator: Authenticator,
    /// On a node without passwords, this is set from the start.
    caller: Option<Caller>,
    /// The version of the handshake, while its token has yet to come.
    handshake: Option<i16>,
}

impl Login {
    pub(crate) fn new(authenticator: Authenticator, connection: &ConnectionState) -> Result<Self> {
        let caller = authenticator.security().is_open().then(Caller::trusted);
        caller.iter().try_for_each(|caller| admit(connection, caller))?;
        Ok(Self { authenticator, caller, handshake: None })
    }

    pub(crate) fn caller(&self) -> Result<&Caller> {
        self.caller.as_ref().ok_or_else(|| error!(Unauthenticated, "this node wants a SASL login"))
    }

    /// After a handshake of version 0, the token comes as a frame of its own, and not in a request.
    pub(crate) fn expects_raw_token(&self) -> bool {
        self.handshake == Some(0)
    }

    pub(crate) fn handshake(&mut self, request: &Request) -> Result<Response> {
        let is_known = *request.message::<SaslHandshakeRequest>()?.mechanism == *MECHANISM;
        self.handshake = is_known.then_some(request.version);
        let code = if is_known { 0 } else { ResponseError::UnsupportedSaslMechanism.code() };
        Response::to(
            request,
            &SaslHandshakeResponse::default()
                .with_error_code(code)
                .with_mechanisms(vec![text(MECHANISM)]),
        )
    }

    pub(crate) async fn handle_raw_token(
        &mut self,
        token: &[u8],
        connection: &ConnectionState,
    ) -> Result<Response> {
        self.log_in(token, connection).await.map(|()| Response::empty())
    }

    /// Returns the response, and whether the connection may go on after it.
    ///
    /// Clients give up for good when a login is refused. So if it cannot be checked just now, this
    /// fails without a response, and the client reconnects.
    pub(crate) async fn authenticate(
        &mut self,
        request: &Request,
        connection: &ConnectionState,
    ) -> Result<(Response, Result<()>)> {
        let outcome = self
            .log_in(&request.message::<SaslAuthenticateRequest>()?.auth_bytes, connection)
            .await;
        let response = match &outcome {
            Ok(()) => SaslAuthenticateResponse::default().with_error_message(None),
            Err(error) if error.reason == Reason::Unavailable => return Err(error.clone()),
            Err(error) => SaslAuthenticateResponse::default()
                .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                .with_error_message(Some(text(&error.message))),
        };
        Ok((Response::to(request, &response)?, outcome))
    }

    async fn log_in(&mut self, token: &[u8], connection: &ConnectionState) -> Result<()> {
        self.handshake
            .take()
            .ok_or_else(|| error!(Unauthenticated, "the login came before its handshake"))?;
        let credentials =
            match str::from_utf8(token).ok().and_then(|token| token.split('\0').collect_tuple()) {
                Some((role, user, password)) if role.is_empty() || role == user => {
                    Credentials::new(user, password)?
                }
                _ => {
                    return Err(error!(
                        Unauthenticated,
                        "the login must be PLAIN, and in the user's own name"
                    ));
                }
            };
        let caller = self.authenticator.log_in(connection.source, Some(credentials)).await?;
        admit(connection, self.caller.insert(caller))
    }
}

/// Logs the reason for a refusal, since the protocol cannot tell the client.
fn admit(connection: &ConnectionState, caller: &Caller) -> Result<()> {
    connection.admit(caller).inspect_err(
        |error| tracing::warn!(source = %connection.source, %error, "refused a Kafka client"),
    )
}
