//! What a Sink's group gets of its topic.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use anyhow::{Result, bail};
use runnel_client::{Consumer, Precision};
use runnel_proto::SubscribedStream;
use xxhash_rust::xxh3::xxh3_128;

use crate::status::Stalled;

pub(crate) struct Subscription {
    pub(crate) topic: String,
    /// 32 hexadecimal digits, under which a target keeps the Sink's progress.
    pub(crate) id: String,
    /// Changes with each reset.
    pub(crate) epoch: u64,
    pub(crate) precision: Precision,
    pub(crate) streams: BTreeMap<String, Arc<SubscribedStream>>,
    /// When the cluster was last asked for all this.
    pub(crate) described: Instant,
    is_live: bool,
}

impl Subscription {
    /// Fails if a Sink cannot work from it.
    pub(crate) async fn describe(consumer: &Consumer, topic: &str) -> Result<Self> {
        let described = consumer.describe(topic).await?;
        if described.mode == "snapshot" {
            bail!(Stalled(format!(
                "topic {topic:?} is a snapshot, which would end; use one whose mode is live"
            )));
        }
        if !described.is_ordered {
            bail!(Stalled(
                "a ConsumerGroup that is not ordered has the name of this Sink's group".into()
            ));
        }
        if described.streams.is_empty() && described.has_forbidden_streams {
            bail!(
                "the user lacks SELECT on every stream of topic {topic:?}; add a grant to its User"
            );
        }
        let streams =
            described.streams.into_iter().map(|stream| (stream.name.clone(), Arc::new(stream)));
        Ok(Self {
            topic: topic.into(),
            id: format!("{:032x}", xxh3_128(described.id.as_bytes())),
            epoch: described.epoch,
            precision: described.timestamp_precision.parse()?,
            streams: streams.collect(),
            described: Instant::now(),
            is_live: described.mode == "live",
        })
    }

    /// Whether a seek would deliver each table's current rows, and no stream's rows twice.
    pub(crate) fn can_copy_again(&self) -> bool {
        self.is_live && self.streams.values().all(|stream| stream.is_table)
    }
}
