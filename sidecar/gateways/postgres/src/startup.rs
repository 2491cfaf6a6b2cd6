//! The start of a connection: TLS, the login, and the first settings.

use std::{collections::BTreeMap, io, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use pgwire::messages::{
    PgWireBackendMessage as Reply, PgWireFrontendMessage as Request,
    startup::{
        Authentication, GssEncRequest, NegotiateProtocolVersion, SecretKey, SslRequest, Startup,
    },
};
use runnel_auth::{Authenticator, Credentials};
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_listener::ConnectionState;
use runnel_model::invalid;
use runnel_sql::Session;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

use crate::{
    cancel::Key,
    services::Services,
    wire::{Input, Output},
};

/// Peeking at a message of which only a part has come would be a busy loop without this.
const PAUSE_FOR_REST: Duration = Duration::from_millis(10);
/// The names that clients give when their user has chosen no database.
const USUAL_DATABASES: [&str; 2] = ["postgres", "runnel"];

/// Answers the client's offers of encryption.
pub(crate) fn negotiate_tls(
    socket: &mut TcpStream,
    has_tls: bool,
) -> BoxFuture<'_, io::Result<()>> {
    let negotiate = async move {
        let mut offer = [0; 8];
        loop {
            match socket.peek(&mut offer).await? {
                0 => return Ok(()),
                8 if SslRequest::is_ssl_request_packet(&offer) => {
                    socket.read_exact(&mut offer).await?;
                    return socket.write_u8(if has_tls { b'S' } else { b'N' }).await;
                }
                8 if GssEncRequest::is_gss_enc_request_packet(&offer) => {
                    socket.read_exact(&mut offer).await?;
                    socket.write_u8(b'N').await?;
                }
                8 => return Ok(()),
                _ => sleep(PAUSE_FOR_REST).await,
            }
        }
    };
    negotiate.boxed()
}

/// Logs the client in. `None` if it has left, or came only to cancel a query.
pub(crate) async fn greet(
    services: &Services,
    authenticator: &Authenticator,
    connection: &ConnectionState,
    input: &mut Input,
    output: &mut Output,
) -> Result<Option<(Caller, Session)>> {
    let Startup { protocol_number_minor, mut parameters, .. } = match input.next().await? {
        Some(Request::Startup(startup)) => startup,
        // Most clients send this without TLS. Its key is all that lets it in.
        Some(Request::CancelRequest(request)) => {
            if let SecretKey::I32(secret) = request.secret_key {
                services.cancellations.cancel(Key { process: request.pid, secret }).await;
            }
            return Ok(None);
        }
        _ => return Ok(None),
    };
    if connection.lacks_tls {
        return Err(error!(Unauthenticated, "this node wants TLS; set sslmode to verify-full"));
    }
    let extensions: Vec<_> = parameters
        .extract_if(.., |name, _| name.starts_with("_pq_."))
        .map(|(name, _)| name)
        .collect();
    if protocol_number_minor > 0 || !extensions.is_empty() {
        output.push(Reply::NegotiateProtocolVersion(NegotiateProtocolVersion::new(
            3 << 16,
            extensions,
        )))?;
    }

    let user = parameters.remove("user").unwrap_or_default();
    let mut credentials = None;
    if !authenticator.security().is_open() {
        // Stored hashes are Argon2's, which SCRAM cannot use.
        output.push(Reply::Authentication(Authentication::CleartextPassword))?;
        output.flush().await?;
        let Some(Request::PasswordMessageFamily(answer)) = input.next().await? else {
            return Ok(None);
        };
        let answer = answer
            .into_password()
            .map_err(|_| error!(Unauthenticated, "the password cannot be read"))?;
        credentials = Some(Credentials::new(&user, &answer.password)?);
    }
    let caller = authenticator.log_in(connection.source, credentials).await?;
    connection.admit(&caller)?;
    output.push(Reply::Authentication(Authentication::Ok))?;

    let database = parameters.remove("database").unwrap_or_else(|| user.clone());
    let mut session = first_session(services, &caller, &user, database).await?;
    apply_settings(&mut session, parameters)?;
    Ok(Some((caller, session)))
}

/// Names without a database are in the one that the client connects to. Clients make up its name from
/// the user's if they must, so such a name counts only if there is such a database.
async fn first_session(
    services: &Services,
    caller: &Caller,
    user: &str,
    database: String,
) -> Result<Session> {
    let is_made_up = database == user || USUAL_DATABASES.contains(&&*database);
    let is_meant = !is_made_up
        || services
            .queries
            .tables(caller)
            .await?
            .iter()
            .any(|table| table.name.database().eq_ignore_ascii_case(&database));
    let mut session = Session::default();
    if is_meant {
        session.set("search_path", &database)?;
    }
    session.catalog = database;
    Ok(session)
}

fn apply_settings(session: &mut Session, mut parameters: BTreeMap<String, String>) -> Result<()> {
    let options = parameters.remove("options").unwrap_or_default();
    for option in options.split_whitespace().filter(|word| *word != "-c") {
        let setting = option.strip_prefix("-c").or(option.strip_prefix("--")).unwrap_or(option);
        let (name, value) = setting
            .split_once('=')
            .ok_or_else(|| invalid!("the option {option:?} is not of the form -c name=value"))?;
        session.set(name, value)?;
    }
    Ok(parameters.iter().try_for_each(|(name, value)| session.set(name, value))?)
}
