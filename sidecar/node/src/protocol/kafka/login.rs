//! SASL/PLAIN.

use itertools::Itertools;
use kafka_protocol::{
    ResponseError,
    messages::{
        SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
        SaslHandshakeResponse,
    },
};
use runnel_kafka::request::Request;
use runnel_proto::Reason;

use super::{Answer, text};
use crate::{
    access::{Caller, Credentials, Door},
    error::{Result, error},
    protocol::link::Link,
};

const MECHANISM: &str = "PLAIN";

pub(super) struct Login {
    door: Door,
    /// A node without passwords has one from the start.
    caller: Option<Caller>,
    /// The version of the handshake that awaits its token. After version 0 that comes in no request.
    handshake: Option<i16>,
}

impl Login {
    pub(super) fn new(door: Door, link: &Link) -> Result<Self> {
        let caller = door.security().is_open().then(Caller::trusted);
        caller.iter().try_for_each(|caller| admit(link, caller))?;
        Ok(Self { door, caller, handshake: None })
    }

    pub(super) fn caller(&self) -> Result<&Caller> {
        self.caller.as_ref().ok_or_else(|| error!(Unauthenticated, "this node wants a SASL login"))
    }

    pub(super) fn awaits_bare_token(&self) -> bool {
        self.handshake == Some(0)
    }

    pub(super) fn shake_hands(&mut self, request: &Request) -> Result<Answer> {
        let is_known = *request.message::<SaslHandshakeRequest>()?.mechanism == *MECHANISM;
        self.handshake = is_known.then_some(request.version);
        let code = if is_known { 0 } else { ResponseError::UnsupportedSaslMechanism.code() };
        Answer::to(
            request,
            &SaslHandshakeResponse::default()
                .with_error_code(code)
                .with_mechanisms(vec![text(MECHANISM)]),
        )
    }

    pub(super) async fn take_bare_token(&mut self, token: &[u8], link: &Link) -> Result<Answer> {
        self.log_in(token, link).await.map(|()| Answer::empty())
    }

    /// The answer, and whether the connection may go on after it. Clients give up when they are
    /// refused, so one whose login cannot be checked just now is told nothing.
    pub(super) async fn authenticate(
        &mut self,
        request: &Request,
        link: &Link,
    ) -> Result<(Answer, Result<()>)> {
        let outcome =
            self.log_in(&request.message::<SaslAuthenticateRequest>()?.auth_bytes, link).await;
        let response = match &outcome {
            Ok(()) => SaslAuthenticateResponse::default().with_error_message(None),
            Err(error) if error.reason == Reason::Unavailable => return Err(error.clone()),
            Err(error) => SaslAuthenticateResponse::default()
                .with_error_code(ResponseError::SaslAuthenticationFailed.code())
                .with_error_message(Some(text(&error.message))),
        };
        Ok((Answer::to(request, &response)?, outcome))
    }

    async fn log_in(&mut self, token: &[u8], link: &Link) -> Result<()> {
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
        let caller = self.door.log_in(link.source, Some(credentials)).await?;
        admit(link, self.caller.insert(caller))
    }
}

/// The protocol has no way to say why.
fn admit(link: &Link, caller: &Caller) -> Result<()> {
    link.admit(None, caller).inspect_err(
        |error| tracing::warn!(source = %link.source, %error, "refused a Kafka client"),
    )
}
