//! Accepts connections.

use std::sync::Arc;

use futures::TryFutureExt;
use runnel_auth::Authenticator;
use runnel_cluster::Joined;
use runnel_error::{Result, error};
use runnel_listener::{Connection, Port, ResourceLimits, accept, serve_each};
use tokio::net::TcpListener;
use tracing::Instrument;

use crate::{
    conversation::Conversation,
    failure::Failure,
    services::Services,
    startup,
    wire::{self, Input, Output},
};

/// Serves PostgreSQL clients. It refuses those that come before the node has joined a cluster.
pub async fn serve(
    services: Joined<Services>,
    listener: TcpListener,
    authenticator: Authenticator,
    limits: Arc<ResourceLimits>,
) -> Result<()> {
    let port = Port::Negotiating { alpn: &["postgresql"], negotiate: startup::negotiate_tls };
    let connections = accept(listener, port, authenticator.security().clone(), limits);
    serve_each(connections, |connection| {
        let span = tracing::debug_span!("postgres", source = %connection.state.source);
        serve_connection(services.clone(), authenticator.clone(), connection)
            .inspect_err(|error| tracing::debug!(%error, "closed a PostgreSQL connection"))
            .instrument(span)
    })
    .await;
    Ok(())
}

/// Serves one connection until it closes, or the node stops. The client is told of any failure.
async fn serve_connection(
    services: Joined<Services>,
    authenticator: Authenticator,
    socket: Connection,
) -> Result<()> {
    let connection = socket.state.clone();
    let (mut input, mut output) = wire::split(socket);
    let converse = async |input: &mut Input, output: &mut Output| {
        let services = services.get()?;
        let Some((caller, session)) =
            startup::greet(&services, &authenticator, &connection, input, output).await?
        else {
            return Ok(());
        };
        tokio::select! {
            ended = Conversation::new(&services, caller, session, input, output).run() => ended,
            () = services.stopping.cancelled() => Err(error!(Unavailable, "the node is stopping")),
        }
    };
    let ended = converse(&mut input, &mut output).await;
    if let Err(error) = &ended {
        output.push(Failure::from(error.clone()).message("FATAL"))?;
    }
    ended.and(output.flush().await)
}
