//! Joining a group and seeking, which change its subscriptions in the catalog.

use runnel_catalog::{Draft, Topic};
use runnel_error::{Result, error};
use runnel_model::{Format, Label, Position};

use crate::{
    member_requests::{JoinGroup, MemberRequest},
    request::MemberId,
    service::ConsumerGroups,
};

impl ConsumerGroups {
    /// Subscribes the group to the member's topics, and adds the member to it. Returns once the
    /// group's start on each topic is fixed. Fails if a `format` is given and a topic has another.
    #[tracing::instrument(level = "debug", skip_all, fields(group = %member.group))]
    pub async fn join(
        &self,
        member: &MemberId,
        join: JoinGroup,
        format: Option<Format>,
    ) -> Result<()> {
        let topics = &join.registration.topics;
        let subscribe = |draft: &mut Draft| {
            let rights = member.rights(draft)?;
            let subscribe_to = |name| {
                let Some(topic) = draft.find_topic(name) else {
                    return Err(draft.visible_to(&rights).no_such_topic(name));
                };
                check_format(topic, format)?;
                draft.bind_group(&member.group, &member.caller.user, &rights);
                draft.subscribe(&member.group, name)
            };
            topics.iter().map(subscribe_to).collect::<Result<Vec<_>>>()
        };
        let before = self.catalog.local();
        let subscriptions = self.catalog.transact(subscribe).await?;
        for subscription in &subscriptions {
            // A member that resumes has started its readers before, and must not wait for a region
            // that is down.
            if join.resume && before.subscriptions.get(subscription.id).is_some() {
                continue;
            }
            self.partitions.start_readers(self.catalog.local().assignments(subscription)).await?;
        }
        self.coordinate(member, MemberRequest::Join(join)).await
    }

    /// Moves the member's whole group to the position `to`, which starts a new epoch on each topic.
    /// Returns once every region has applied the move.
    #[tracing::instrument(level = "debug", skip_all, fields(group = %member.group))]
    pub async fn seek(&self, member: &MemberId, topics: &[Label], to: &str) -> Result<()> {
        // The local copy of a node that has just joined is empty, and does not know the precision.
        let to = Position::parse(to, self.catalog.current().await?.cluster().precision)?;
        self.coordinate(member, MemberRequest::Heartbeat).await?;
        let seek = |draft: &mut Draft| {
            member.rights(draft)?;
            for topic in topics {
                let subscription = draft.subscription(&member.group, topic)?.1.clone();
                draft.seek(&subscription, to);
            }
            Ok(())
        };
        self.catalog.transact(seek).await?;
        for topic in topics {
            self.partitions.start_subscriptions(topic).await?;
        }
        Ok(())
    }
}

fn check_format(Topic { name, settings, .. }: &Topic, expected: Option<Format>) -> Result<()> {
    match (settings.format(), expected) {
        (actual, Some(expected)) if actual != expected => Err(error!(
            IncompatibleChange,
            "topic {name:?} has the format {actual}, and this consumer reads {expected}"
        )),
        _ => Ok(()),
    }
}
