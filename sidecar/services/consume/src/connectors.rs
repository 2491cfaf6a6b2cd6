//! What a Sink asks about its subscription.

use runnel_catalog::{Draft, Stream};
use runnel_error::Result;
use runnel_language::{RowFilter, StreamKind};
use runnel_model::{Label, Position, Privilege};
use runnel_proto::{SubscribedStream, SubscriptionDescription};

use crate::{member_requests::MemberRequest, request::MemberId, service::ConsumerGroups};

impl ConsumerGroups {
    /// Describes the subscription of the member's group to `topic`.
    pub async fn describe(
        &self,
        member: &MemberId,
        topic: &Label,
    ) -> Result<SubscriptionDescription> {
        self.coordinate(member, MemberRequest::Heartbeat).await?;
        let catalog = self.catalog.current().await?;
        let rights = member.rights(&catalog)?;
        let (topic, subscription) = catalog.subscription(&member.group, topic)?;
        let covered = catalog.streams_covered_by(topic);
        let readable = covered.iter().filter(|stream| rights.has(Privilege::Select, &stream.name));
        let describe = |stream: &Stream| {
            // A filter that does not fit lets no rows through.
            let filter = catalog.filter_for(topic, stream).ok().flatten();
            describe(stream, filter.as_deref(), self.env.unix_nanos())
        };
        let streams: Vec<_> = readable.map(|stream| describe(stream)).collect();
        Ok(SubscriptionDescription {
            id: subscription.label.clone(),
            epoch: subscription.epoch().map_or(0, |id| id.0),
            mode: topic.settings.mode().to_string(),
            is_ordered: catalog.delivery_for(&member.group).is_ordered,
            timestamp_precision: catalog.cluster().precision.to_string(),
            has_forbidden_streams: streams.len() < covered.len(),
            streams,
        })
    }

    /// Like [`Self::seek`], unless the group has had a reset with this `id`.
    pub async fn reset_once(
        &self,
        member: &MemberId,
        topic: &Label,
        id: Label,
        to: &str,
    ) -> Result<()> {
        let to = Position::parse(to, self.catalog.current().await?.cluster().precision)?;
        self.coordinate(member, MemberRequest::Heartbeat).await?;
        let reset = |draft: &mut Draft| {
            member.rights(draft)?;
            draft.reset_once(&member.group, topic, id.clone(), to)
        };
        self.catalog.transact(reset).await?;
        self.partitions.start_subscriptions(topic).await
    }
}

fn describe(stream: &Stream, filter: Option<&RowFilter>, now_nanos: i64) -> SubscribedStream {
    let key = match &stream.layout.kind {
        StreamKind::Table { key } => &key[..],
        _ => &[],
    };
    SubscribedStream {
        name: stream.name.to_string(),
        is_table: stream.is_table(),
        key: key.iter().map(ToString::to_string).collect(),
        is_filtered_by_value: stream.is_table()
            && filter.is_some_and(|filter| !filter.reads_only(key)),
        has_deletions: stream.layout.mutability.deletes,
        expired_before_nanos: Some(stream.oldest_row_nanos(now_nanos))
            .filter(|nanos| stream.is_table() && *nanos > i64::MIN),
    }
}
