use std::time::Duration;

use runnel_proto::{
    HeartbeatRequest, JoinRequest, Member, Reason, consumers_client::ConsumersClient,
};
use tonic::{Response, Status, transport::Channel};

use crate::{Client, Result};

pub(crate) type Node = ConsumersClient<Channel>;

/// A consumer's place in its group, which it takes again whenever the node has forgotten it.
#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) member: Member,
    pub(crate) topics: Vec<String>,
    pub(crate) timeout: Duration,
}

impl Session {
    pub(crate) async fn join(&self, resume: bool) -> Result<()> {
        let request = || JoinRequest {
            member: Some(self.member.clone()),
            topics: self.topics.clone(),
            session_timeout_ms: self.timeout.as_millis().try_into().unwrap_or(u32::MAX),
            resume,
        };
        self.client
            .retrying(|| async { self.client.consumers().join(request()).await })
            .await
            .map(drop)
    }

    /// Every call of a member is safe to repeat.
    pub(crate) async fn call<T, F>(&self, call: impl Fn(Node, Option<Member>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        loop {
            match self
                .client
                .retrying(|| call(self.client.consumers(), Some(self.member.clone())))
                .await
            {
                Err(error) if error.reason() == Reason::NotJoined => self.join(true).await?,
                result => return result,
            }
        }
    }

    /// Runs until the consumer is refused. Its own next call then learns why.
    pub(crate) async fn keep_alive(self) {
        loop {
            tokio::time::sleep(self.timeout / 4).await;
            let beat = self.call(|mut node: Node, member| async move {
                node.heartbeat(HeartbeatRequest { member }).await
            });
            if beat.await.is_err_and(|error| error.reason() != Reason::Unavailable) {
                return;
            }
        }
    }
}
