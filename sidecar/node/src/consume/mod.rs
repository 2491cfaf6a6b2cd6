//! Consumer groups: who is in them, what they hold, and what they commit.
//!
//! ```text
//! poll, on any node ──► claims, on the coordinator ──► offers, on each region's leader
//!   └─► message, from any replica
//! ```
//!
//! Commits are durable, and so is the list of each group's members. A new coordinator awaits those,
//! and learns from them what they hold, which it can because a receipt names its rows in full.

mod activity;
mod change;
mod claim;
mod claims;
mod coordinator;
mod kafka;
mod leases;
mod members;
mod message;
mod offers;
mod poll;
mod receipt;
mod round;
mod sampling;

pub(crate) use activity::{Activities, ReadActivities};
pub(crate) use change::{Change, Coordinate, Joining};
pub(crate) use claims::Claims;
pub(crate) use coordinator::Coordination;
pub(crate) use kafka::{CoordinateKafka, Move, Moved};
pub(crate) use members::MemberId;
pub(crate) use offers::{AwaitRows, Offers};
pub(crate) use poll::{Call, Poll};
use runnel_model::{Format, Label, Position};
pub(crate) use sampling::Sample;

use crate::{
    Node,
    catalog::{Draft, Topic},
    error::{Result, error},
};

impl Node {
    /// Returns once the group's start on each topic is fixed.
    pub(crate) async fn join(
        &self,
        member: &MemberId,
        joining: Joining,
        format: Option<Format>,
    ) -> Result<()> {
        let (topics, resume) = (&joining.enrolment.topics, joining.resume);
        let subscribe = |draft: &mut Draft| {
            let rights = member.rights(draft)?;
            let subscribe_to = |name| {
                let Some(topic) = draft.find_topic(name) else {
                    return Err(draft.visible_to(&rights).no_such_topic(name));
                };
                check_format(topic, format)?;
                draft.occupy_group(&member.group, &member.caller.user, &rights);
                draft.subscribe(&member.group, name)
            };
            topics.iter().map(subscribe_to).collect::<Result<Vec<_>>>()
        };
        let before = self.catalog.state();
        let subscriptions = self.transact(subscribe).await?;
        // One that resumes has been here before, and must not wait for a region that is down.
        for subscription in
            subscriptions.iter().filter(|it| !resume || before.subscriptions.get(it.id).is_none())
        {
            self.start_readers(&self.catalog.state().feeds(subscription)).await?;
        }
        self.coordinate(member, Change::Join(joining)).await
    }

    /// Returns once every region has moved the member's group.
    pub(crate) async fn seek(&self, member: &MemberId, topics: &[Label], to: &str) -> Result<()> {
        let to = Position::parse(to, self.membership.cluster.precision)?;
        self.coordinate(member, Change::Heartbeat).await?;
        let seek = |draft: &mut Draft| {
            member.rights(draft)?;
            for topic in topics {
                let subscription = draft.subscription(&member.group, topic)?.1.clone();
                draft.seek(&subscription, to);
            }
            Ok(())
        };
        self.transact(seek).await?;
        for topic in topics {
            self.start_subscriptions(topic).await?;
        }
        Ok(())
    }
}

fn check_format(Topic { name, settings, .. }: &Topic, wanted: Option<Format>) -> Result<()> {
    match (settings.format(), wanted) {
        (has, Some(wanted)) if has != wanted => Err(error!(
            IncompatibleChange,
            "topic {name:?} has the format {has}, and this consumer reads {wanted}"
        )),
        _ => Ok(()),
    }
}
