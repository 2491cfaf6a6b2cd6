//! Accepts connections, logs their clients in, and stores the will of one that is lost.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::BytesMut;
use futures::TryFutureExt;
use parking_lot::Mutex;
use runnel_auth::{Authenticator, Credentials};
use runnel_catalog::Caller;
use runnel_cluster::Joined;
use runnel_error::{Reason, Result, error};
use runnel_listener::{
    Connection, ConnectionState, Port, Reservation, ResourceLimits, accept, serve_each, stalled,
};
use runnel_text::read::Message;
use runnel_write::Destination;
use tokio::{
    io::{AsyncWrite, BufReader},
    net::TcpListener,
    time::timeout,
};
use tracing::Instrument;

use crate::{
    batcher::Batcher,
    connection::{Client, flush},
    sessions::Sessions,
    wire::{self, Codec, Connect, Reply, Will},
};

/// It is small, because most connections are idle most of the time.
const READ_BUFFER_BYTES: usize = 1 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

struct Gateway<D> {
    destination: Joined<D>,
    authenticator: Authenticator,
    batcher: Batcher,
    sessions: Mutex<Sessions>,
}

/// Serves MQTT clients. It refuses those that come before the node has joined a cluster.
pub async fn serve(
    destination: Joined<impl Destination>,
    listener: TcpListener,
    authenticator: Authenticator,
    limits: Arc<ResourceLimits>,
) -> Result<()> {
    let security = authenticator.security().clone();
    let connections = accept(listener, Port::Clients { alpn: &[] }, security, limits.clone());
    let gateway = Arc::new(Gateway {
        destination,
        authenticator,
        batcher: Batcher::new(limits),
        sessions: Mutex::default(),
    });
    serve_each(connections, |connection| {
        let span = tracing::debug_span!("mqtt", source = %connection.state.source);
        gateway
            .clone()
            .serve_connection(connection)
            .inspect_err(|error| tracing::debug!(%error, "closed an MQTT connection"))
            .instrument(span)
    })
    .await;
    Ok(())
}

impl<D: Destination> Gateway<D> {
    async fn serve_connection(self: Arc<Self>, socket: Connection) -> Result<()> {
        let connection = socket.state.clone();
        let (input, mut output) = tokio::io::split(socket);
        let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, input);
        let first = timeout(CONNECT_TIMEOUT, wire::read_frame(&mut input, &connection)).await;
        let Some((frame, _)) = first.map_err(|_| stalled())?? else { return Ok(()) };
        let (mut codec, connect) = match Codec::open(frame) {
            Ok(opened) => opened,
            Err((cause, mut refusal)) => {
                return flush(&mut output, &mut refusal).await.and(Err(cause));
            }
        };
        let (destination, caller) = match Box::pin(self.log_in(&connection, &connect)).await {
            Ok(admitted) => admitted,
            Err(cause) => {
                return send(&mut output, &mut codec, Reply::NotConnected(cause.clone()))
                    .await
                    .and(Err(cause));
            }
        };

        let Connect { client_id, keep_alive, starts_clean, session_expiry, will, .. } = connect;
        let env = destination.env().clone();
        let assigned_id = client_id.is_empty().then(|| env.new_uuid().to_string());
        let id = (caller.user.clone(), assigned_id.clone().unwrap_or(client_id));
        let (session, has_session) =
            self.sessions.lock().attach(id.clone(), starts_clean, env.now());
        let client = Client {
            destination,
            batcher: self.batcher.clone(),
            authenticator: self.authenticator.clone(),
            connection,
            caller,
            id,
            session,
            has_failed: Arc::default(),
            heard_nanos: env.unix_nanos().into(),
        };
        let converse = async {
            send(&mut output, &mut codec, Reply::Connected { has_session, assigned_id }).await?;
            client.serve(&mut input, &mut output, &mut codec, keep_alive).await
        };
        let ended = converse.await;
        self.sessions.lock().detach(&client.id, &client.session, session_expiry, env.now());
        if let Err(cause) = &ended {
            // Version 3.1.1 cannot tell the device, so this is the only place where anyone can see why.
            if matches!(
                cause.reason,
                Reason::Invalid | Reason::NameConflict | Reason::PermissionDenied
            ) {
                tracing::warn!(source = %client.connection.source, user = %client.caller.user, %cause, "refused an MQTT packet");
            }
            let _ = send(&mut output, &mut codec, Reply::Closing(cause.clone())).await;
        }
        drop((input, output));
        if let Some(will) = will.filter(|_| !matches!(ended, Ok(true))) {
            Box::pin(store_will(client, will, session_expiry)).await?;
        }
        ended.map(drop)
    }

    async fn log_in(&self, connection: &ConnectionState, connect: &Connect) -> Result<(D, Caller)> {
        if connection.lacks_tls {
            return Err(error!(Invalid, "this node wants TLS"));
        }
        if connect.has_other_login {
            return Err(error!(
                Unauthenticated,
                "the only way to log in is with a user and a password"
            ));
        }
        let password = String::from_utf8_lossy(&connect.password);
        let user = connect.user.as_ref().filter(|user| !user.is_empty());
        let credentials = user.map(|user| Credentials::new(user, &password)).transpose()?;
        let caller = self.authenticator.log_in(connection.source, credentials).await?;
        connection.admit_device(&caller)?;
        Ok((self.destination.get()?, caller))
    }
}

/// A will with a delay is void if its client comes back meanwhile.
async fn store_will(
    mut client: Client<impl Destination>,
    will: Will,
    session_expiry: Duration,
) -> Result<()> {
    let delay = will.delay.min(session_expiry);
    if !delay.is_zero() && timeout(delay, client.session.ended.cancelled()).await.is_ok() {
        return Ok(());
    }
    client.has_failed = Arc::default();
    // The device may long be back on another node. Its will must not look newer than what it has said there.
    let time_nanos = client.heard_nanos.load(Relaxed);
    let target = client.destination.mqtt_target(&client.caller, &will.topic).await?;
    let message = Message { payload: will.payload, tags: Vec::new(), time_nanos };
    client.publish(target, will.topic, message, None, Reservation::default()).await.map(drop)
}

async fn send(
    output: &mut (impl AsyncWrite + Unpin),
    codec: &mut Codec,
    reply: Reply,
) -> Result<()> {
    let mut packet = BytesMut::new();
    codec.encode(reply, &mut packet)?;
    flush(output, &mut packet).await
}
