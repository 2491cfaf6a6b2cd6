//! NATS JetStream, with a file-backed stream and a durable pull consumer.

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow};
use async_nats::{
    Subject,
    jetstream::{
        self,
        consumer::{AckPolicy, pull},
        context::{ContextBuilder, PublishAckFuture},
        stream::{self, StorageType},
    },
};
use bytes::Bytes;
use futures::{StreamExt, stream::ReadyChunks};

use crate::{
    byte_broker::{MessageReceiver, MessageSender, RowCodec},
    system::{Consumer, Producer, System},
    target::Target,
};

pub(crate) struct Nats(pub(crate) Target);

impl Nats {
    async fn connect(&self) -> Result<(jetstream::Context, stream::Stream)> {
        let client = async_nats::connect(&self.0.address).await?;
        let context = ContextBuilder::new().max_ack_inflight(self.0.depth + 1).build(client);
        let config = stream::Config {
            name: self.0.stream.clone(),
            storage: StorageType::File,
            ..Default::default()
        };
        let stream = context.get_or_create_stream(config).await?;
        Ok((context, stream))
    }
}

impl System for Nats {
    async fn producer(&self) -> Result<impl Producer> {
        let (context, _) = self.connect().await?;
        let subject = self.0.stream.clone().into();
        Ok(RowCodec {
            transport: Publisher {
                context,
                subject,
                depth: self.0.depth,
                unacknowledged: VecDeque::new(),
            },
            lz4: self.0.lz4,
        })
    }

    async fn consumer(&self) -> Result<impl Consumer> {
        let config = pull::Config {
            durable_name: Some(self.0.group.clone()),
            // This is the cheapest policy: one ack commits all earlier messages too.
            ack_policy: AckPolicy::All,
            max_ack_pending: -1,
            ..Default::default()
        };
        let consumer =
            self.connect().await?.1.get_or_create_consumer(&self.0.group, config).await?;
        let messages = consumer.stream().max_messages_per_batch(self.0.depth).messages().await?;
        Ok(RowCodec {
            transport: Puller { messages: messages.ready_chunks(self.0.depth), last: None },
            lz4: self.0.lz4,
        })
    }
}

struct Publisher {
    context: jetstream::Context,
    subject: Subject,
    depth: usize,
    unacknowledged: VecDeque<PublishAckFuture>,
}

impl MessageSender for Publisher {
    async fn send(&mut self, message: Bytes) -> Result<()> {
        if self.unacknowledged.len() == self.depth
            && let Some(oldest) = self.unacknowledged.pop_front()
        {
            oldest.await?;
        }
        self.unacknowledged.push_back(self.context.publish(self.subject.clone(), message).await?);
        Ok(())
    }

    async fn finish(self) -> Result<()> {
        for ack in self.unacknowledged {
            ack.await?;
        }
        Ok(())
    }
}

struct Puller {
    messages: ReadyChunks<pull::Stream>,
    last: Option<jetstream::Message>,
}

impl MessageReceiver for Puller {
    async fn receive(&mut self) -> Result<Vec<Bytes>> {
        let messages = self.messages.next().await.context("the consumer has ended")?;
        let mut messages = messages.into_iter().collect::<Result<Vec<_>, _>>()?;
        let payloads = messages.iter().map(|message| message.payload.clone()).collect();
        if let Some(last) = messages.pop() {
            self.last.insert(last).ack().await.map_err(|cause| anyhow!(cause))?;
        }
        Ok(payloads)
    }

    async fn finish(self) -> Result<()> {
        let Some(last) = self.last else { return Ok(()) };
        last.double_ack().await.map_err(|cause| anyhow!(cause))
    }
}
