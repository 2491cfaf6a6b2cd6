//! A leader's part in a backup.

use std::{collections::HashMap, time::Instant};

use parking_lot::Mutex;
use runnel_consensus::{Export, Leadership, Pace, Page};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

use crate::{
    Node,
    catalog::{GroupId, NodeId},
    cluster::Ask,
    error::{Result, error},
};

/// How long a backup that has died can keep pipelines waiting, and disk space from coming back.
const HELD_BEATS: u32 = 30;
const IDLE_BEATS: u32 = 600;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cut {
    pub(super) backup: Uuid,
    pub(super) group: GroupId,
    pub(super) step: Step,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Step {
    /// Stops the region's pipelines.
    Hold,
    Freeze,
    /// Lets them go on, and fails if they may have run since the hold.
    Resume,
    Read {
        number: u64,
    },
    Release,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    Held(NodeId),
    Frozen { applied_end: u64 },
    Page(Page),
    Done,
}

#[derive(Default)]
pub(crate) struct Cuts(Mutex<HashMap<(Uuid, GroupId), Taken>>);

struct Taken {
    leadership: Leadership,
    steps: Option<OwnedMutexGuard<()>>,
    export: Option<Export>,
    pages_read: u64,
    last_used: Instant,
}

impl Cuts {
    pub(crate) fn drop_abandoned(&self, pace: Pace) {
        let limit =
            |taken: &Taken| pace.beats(if taken.steps.is_some() { HELD_BEATS } else { IDLE_BEATS });
        self.0.lock().retain(|_, taken| taken.last_used.elapsed() < limit(taken));
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Ask for Cut {
    type Answer = Outcome;

    async fn answer(self, node: &Node) -> Result<Outcome> {
        let (key, cuts) = ((self.backup, self.group), &node.cuts.0);
        let lost = || error!(Unavailable, "its cut was given up");
        // Taken out while it is in use, so that a step that fails or is cancelled drops it.
        let taken = cuts.lock().remove(&key);
        let (mut taken, outcome) = match (self.step, taken) {
            (Step::Hold, earlier) => {
                drop(earlier);
                (hold(node, self.group).await?, Outcome::Held(node.membership.node))
            }
            (Step::Release, _) => return Ok(Outcome::Done),
            (_, None) => return Err(lost()),
            (Step::Freeze, Some(taken)) => {
                taken.leadership.confirm().await?;
                let export = node.member(self.group).ok_or_else(lost)?.export().await?;
                let outcome = Outcome::Frozen { applied_end: export.applied_end() };
                (Taken { export: Some(export), ..taken }, outcome)
            }
            (Step::Resume, Some(taken)) => {
                taken.leadership.confirm().await?;
                (Taken { steps: None, ..taken }, Outcome::Done)
            }
            (Step::Read { number }, Some(taken)) => {
                let export = taken.export.as_ref().filter(|_| number == taken.pages_read);
                let Some(page) = export.ok_or_else(lost)?.next_page().await? else {
                    return Ok(Outcome::Done);
                };
                (Taken { pages_read: number + 1, ..taken }, Outcome::Page(page))
            }
        };
        taken.last_used = Instant::now();
        cuts.lock().insert(key, taken);
        Ok(outcome)
    }
}

async fn hold(node: &Node, group: GroupId) -> Result<Taken> {
    let leadership = node.confirmed_leadership(group).await?;
    let steps = match group {
        GroupId::Catalog => None,
        GroupId::Region(region) => {
            let leader = node.region_leader_in(region, leadership.clone())?;
            Some(leader.hold_steps().await?)
        }
    };
    Ok(Taken { leadership, steps, export: None, pages_read: 0, last_used: Instant::now() })
}
