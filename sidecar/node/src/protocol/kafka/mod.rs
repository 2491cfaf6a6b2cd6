//! The Kafka listener. Every node is a broker that serves any partition and any group.
//!
//! A connection's answers go out in the order of its requests. Only produce requests overlap. A
//! failure for which the protocol has no code ends the connection, and the client makes another.

mod brokers;
mod commits;
mod fetch;
mod frames;
mod groups;
mod login;
mod metadata;
mod offsets;
mod produce;
mod refusal;

use std::{pin::pin, sync::Arc};

pub use brokers::Broker;
use brokers::Brokers;
pub(crate) use brokers::ReadBroker;
use frames::{Answer, Frame};
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream::FuturesOrdered};
use kafka_protocol::{ResponseError, messages::ApiKey, protocol::StrBytes};
use login::Login;
use produce::Unnamed;
use refusal::Outcome;
use runnel_kafka::request::Request;
use runnel_model::{PartitionId, Privilege, StreamName};
use tokio::{io::AsyncWrite, net::TcpListener, task::JoinSet};

use super::{
    capacity::Capacity,
    connection::{Connection, Port, accept},
    link::Link,
    room::Share,
};
use crate::{
    Gate, Node,
    access::{Caller, Door, Rights},
    catalog::{Catalog, KafkaTopic, Stream},
    error::{Result, error},
};

const PIPELINED_REQUESTS: usize = 8;

pub(super) async fn serve(
    gate: &Gate,
    listener: Option<TcpListener>,
    capacity: Arc<Capacity>,
) -> Result<()> {
    let Some(listener) = listener else { return Ok(()) };
    let mut connections =
        pin!(accept(listener, Port::Kafka, gate.settings().security.clone(), capacity));
    let (brokers, mut sessions) = (Arc::new(Brokers::default()), JoinSet::new());
    while let Some(Ok(connection)) = connections.next().await {
        while sessions.try_join_next().is_some() {}
        let (gate, brokers, source) = (gate.clone(), brokers.clone(), connection.link.source);
        sessions.spawn(async move {
            if let Err(error) = converse(gate, brokers, connection).await {
                tracing::debug!(%source, %error, "closed a Kafka connection");
            }
        });
    }
    Ok(())
}

async fn converse(gate: Gate, brokers: Arc<Brokers>, connection: Connection) -> Result<()> {
    let (node, link) = (gate.member()?.clone(), connection.link.clone());
    if link.lacks_tls {
        return Err(error!(Invalid, "this node wants TLS; set security.protocol to SASL_SSL"));
    }
    let (input, mut output) = tokio::io::split(connection);
    let mut frames = pin!(frames::read(input, link.clone()));
    let mut session = Session {
        login: Login::new(Door::Node(gate), &link)?,
        node,
        link,
        brokers,
        unnamed: Unnamed::new(),
        producing: FuturesOrdered::new(),
    };
    let stopping = session.node.stopping.clone();
    loop {
        tokio::select! {
            frame = frames.try_next(), if session.producing.len() < PIPELINED_REQUESTS => match frame? {
                Some(frame) => session.take(frame, &mut output).await?,
                None => return session.finish_producing(&mut output).await,
            },
            Some(answer) = session.producing.next() => answer?.send(&mut output).await?,
            () = stopping.cancelled() => return session.finish_producing(&mut output).await,
        }
    }
}

struct Session {
    node: Node,
    link: Arc<Link>,
    brokers: Arc<Brokers>,
    login: Login,
    unnamed: Unnamed,
    producing: FuturesOrdered<BoxFuture<'static, Result<Answer>>>,
}

impl Session {
    async fn take(&mut self, frame: Frame, output: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        let (request, share) = match frame {
            Frame::Whole(token, _) if self.login.awaits_bare_token() => {
                return self.login.take_bare_token(&token, &self.link).await?.send(output).await;
            }
            Frame::Whole(frame, share) => (Request::open(frame)?, share),
            Frame::Oversized(start) => {
                self.finish_producing(output).await?;
                return produce::refuse_oversized(start)?.send(output).await;
            }
        };
        if request.key == ApiKey::Produce {
            let call = Call::new(&self.node, &self.link, &self.brokers, self.login.caller()?)?;
            self.producing.push_back(call.produce(request, share, &mut self.unnamed).await?);
            return Ok(());
        }
        self.finish_producing(output).await?;
        match request.key {
            ApiKey::ApiVersions => metadata::api_versions(&request)?.send(output).await,
            ApiKey::SaslHandshake => self.login.shake_hands(&request)?.send(output).await,
            ApiKey::SaslAuthenticate => {
                let (answer, outcome) = self.login.authenticate(&request, &self.link).await?;
                answer.send(output).await.and(outcome)
            }
            _ => {
                Call::new(&self.node, &self.link, &self.brokers, self.login.caller()?)?
                    .answer(&request, &share)
                    .await?
                    .send(output)
                    .await
            }
        }
    }

    async fn finish_producing(&mut self, output: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        while let Some(answer) = self.producing.next().await {
            answer?.send(output).await?;
        }
        Ok(())
    }
}

/// A request of one who has logged in.
#[derive(Clone, Copy)]
struct Call<'a> {
    node: &'a Node,
    link: &'a Link,
    brokers: &'a Brokers,
    caller: &'a Caller,
}

impl<'a> Call<'a> {
    fn new(
        node: &'a Node,
        link: &'a Link,
        brokers: &'a Brokers,
        caller: &'a Caller,
    ) -> Result<Self> {
        node.recent_rights(caller).map(|_| Self { node, link, brokers, caller })
    }

    async fn answer(self, request: &Request, share: &Share) -> Result<Answer> {
        match request.key {
            ApiKey::Metadata => {
                let (response, share) =
                    self.metadata(request.message()?, request.version, share).await?;
                Ok(Answer::to(request, &response)?.keeping(share))
            }
            ApiKey::FindCoordinator => {
                Answer::to(request, &self.find_coordinator(&request.message()?).await)
            }
            ApiKey::InitProducerId => {
                Answer::to(request, &produce::init_producer_id(&request.message()?))
            }
            ApiKey::Fetch => {
                let (response, share) = self.fetch(request.message()?, share).await?;
                Ok(Answer::to(request, &response)?.keeping(share))
            }
            ApiKey::ListOffsets => {
                Answer::to(request, &self.list_offsets(request.message()?).await?)
            }
            ApiKey::OffsetCommit => {
                Answer::to(request, &self.commit_offsets(request.message()?).await)
            }
            ApiKey::OffsetFetch => {
                Answer::to(request, &self.fetch_offsets(request.message()?, request.version).await)
            }
            ApiKey::JoinGroup => Answer::to(request, &self.join(request.message()?, request).await),
            ApiKey::SyncGroup => Answer::to(request, &self.sync(request.message()?).await),
            ApiKey::Heartbeat => Answer::to(request, &self.heartbeat(request.message()?).await),
            ApiKey::LeaveGroup => Answer::to(request, &self.leave(request.message()?).await),
            ApiKey::DescribeGroups => {
                Answer::to(request, &self.describe_groups(request.message()?).await)
            }
            ApiKey::ListGroups => Answer::to(request, &self.list_groups().await?),
            ApiKey::DeleteGroups => {
                Answer::to(request, &self.delete_groups(request.message()?).await)
            }
            other => Err(error!(Internal, "{other:?} has no handler")),
        }
    }

    async fn topics(self) -> Result<Topics> {
        let catalog = self.node.current_catalog().await?;
        Ok(Topics { rights: self.node.rights(self.caller, &catalog)?, catalog })
    }
}

/// The topics, as one user may use them.
struct Topics {
    catalog: Arc<Catalog>,
    rights: Rights,
}

/// A partition to read. It may be one that only the writing half has, and that stays empty.
#[derive(Clone)]
struct Place {
    stream: Arc<Stream>,
    partition: PartitionId,
    region: usize,
}

impl Topics {
    /// With no privilege given, either will do. The refusal is the same whether or not the topic exists.
    fn find(&self, topic: &str, privilege: Option<Privilege>) -> Outcome<KafkaTopic<'_>> {
        let name: StreamName = topic.parse().map_err(|_| ResponseError::InvalidTopicException)?;
        if !privilege.map_or_else(
            || self.rights.may_know_of(&name),
            |privilege| self.rights.has(privilege, &name),
        ) {
            return Err(ResponseError::TopicAuthorizationFailed);
        }
        self.catalog.kafka_topic(&name).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    /// The half that `privilege` is for, and the partition's index.
    fn half(&self, topic: &str, index: i32, privilege: Privilege) -> Outcome<(&Arc<Stream>, u16)> {
        let topic = self.find(topic, Some(privilege))?;
        let half = if privilege == Privilege::Insert { topic.inlet } else { topic.outlet };
        let index = u16::try_from(index).ok().filter(|index| *index < topic.partition_count());
        Ok((
            half.ok_or(ResponseError::InvalidTopicException)?,
            index.ok_or(ResponseError::UnknownTopicOrPartition)?,
        ))
    }

    fn place(&self, topic: &str, index: i32) -> Outcome<Place> {
        let (stream, index) = self.half(topic, index, Privilege::Select)?;
        Ok(Place {
            stream: stream.clone(),
            partition: PartitionId::new(stream.id, index),
            region: self.catalog.region_of(stream, index),
        })
    }
}

fn text(value: impl Into<String>) -> StrBytes {
    StrBytes::from_string(value.into())
}
