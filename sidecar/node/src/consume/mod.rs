//! Consumer groups: who is in them, what they hold, and what they commit.
//!
//! ```text
//! poll, on any node ──► claims, on the coordinator ──► offers, on each region's leader
//!   └─► message, from any replica
//! ```
//!
//! Only commits are durable. A receipt names its rows in full, so it can be committed after a new
//! coordinator has started out with no members and no leases.

mod activity;
mod claims;
mod coordinator;
mod leases;
mod members;
mod message;
mod offers;
mod poll;

use std::time::Duration;

pub(crate) use activity::{Activities, ReadActivities};
pub(crate) use claims::Claims;
pub(crate) use coordinator::{Change, Coordinate, Coordination};
pub(crate) use members::MemberId;
pub(crate) use offers::{AwaitRows, Offers};
pub(crate) use poll::{Call, Poll};
use runnel_model::Label;

use crate::{Node, catalog::Draft, error::Result};

impl Node {
    /// Returns once the group's start on each topic is fixed.
    pub(crate) async fn join(
        &self,
        member: &MemberId,
        topics: Vec<Label>,
        timeout: Duration,
        resume: bool,
    ) -> Result<()> {
        let subscribe = |draft: &mut Draft| {
            topics
                .iter()
                .map(|topic| draft.subscribe(&member.group, topic))
                .collect::<Result<Vec<_>>>()
        };
        let before = self.catalog.state();
        let subscriptions = self.transact(subscribe).await?;
        // One that resumes has been here before, and must not wait for a region that is down.
        for subscription in
            subscriptions.iter().filter(|it| !resume || before.subscriptions.get(it.id).is_none())
        {
            self.start_readers(&self.catalog.state().feeds(subscription)).await?;
        }
        self.coordinate(member, Change::Join { topics, timeout, resume }).await
    }
}
