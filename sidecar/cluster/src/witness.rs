//! Finds out that this node's folder has been replaced with an older copy, and fences the node.
//!
//! Such a node has forgotten entries that it acknowledged, so its vote could elect a leader that
//! lacks them. It cannot tell by itself, but its peers can. Every Raft message and reply carries a
//! [`Mark`] of how far its sender has come, and the last mark that the sender saw of the receiver.
//! A node that is shown a mark which is not in its past has gone back in time. It looks at the
//! marks first, so it neither casts a vote nor counts one. It is then rebuilt, like a damaged node.

use std::collections::HashMap;

use parking_lot::Mutex;
use runnel_catalog::NodeId;
use runnel_consensus::Timing;
use runnel_error::{Result, blocking, error};
use runnel_storage::{Changes, Durability, Namespace, Space, Store};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// The keys of the records, in the store's own namespace.
const RUNS: &[u8] = b"runs";
const WITNESSED: &[u8] = b"witnessed";
const FENCED: &[u8] = b"fenced";
/// How many starts are remembered. A mark from before those counts as part of the past.
const MAX_RUNS: usize = 4_096;

const WENT_BACK: &str =
    "the data folder is an older copy, which lacks what this node had acknowledged";

/// A moment in a node's life.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Mark(Run, u64);

/// One start of a node: its number, and a random id that tells it from the start which a copy of the
/// folder made under the same number.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Run(u64, u64);

/// What one node tells another with each Raft message.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub(crate) from: NodeId,
    own: Mark,
    /// The sender's last mark of the receiver.
    seen: Option<Mark>,
    /// The last mark that the receiver showed the sender, and that the sender found in its past.
    confirmed: Option<Mark>,
}

pub(crate) struct Witness {
    node: NodeId,
    store: Store,
    timing: Timing,

    state: Mutex<State>,
}

struct State {
    /// Each run with the number of synced commits at its start, oldest first.
    starts: Vec<Mark>,
    run: Run,
    witnessed: HashMap<NodeId, Mark>,
    confirmed: HashMap<NodeId, Mark>,
    is_fenced: bool,
    has_unsaved_marks: bool,
    saved_at: Instant,
}

impl Witness {
    /// Records the start of a run. Call it before the node opens any replica.
    pub(crate) async fn open(node: NodeId, store: Store, timing: Timing) -> Result<Self> {
        let env = store.env();
        let records = store.records(Namespace::STORE, Space::Log);
        let read =
            move || Ok((records.read(RUNS)?, records.read(WITNESSED)?, records.read(FENCED)?));
        let (starts, witnessed, is_fenced) = blocking(env, read).await?;

        let mut starts: Vec<Mark> = starts.unwrap_or_default();
        let number = starts.last().map_or(0, |Mark(Run(number, _), _)| number + 1);
        let run = Run(number, u64::from_be_bytes(env.random_bytes()));
        starts.push(Mark(run, store.synced_commits()));
        starts.drain(..starts.len().saturating_sub(MAX_RUNS));
        store.write(record(RUNS, &starts)?, Durability::Synced).await?;

        let state = State {
            starts,
            run,
            witnessed: witnessed.unwrap_or_default(),
            confirmed: HashMap::new(),
            is_fenced: is_fenced.unwrap_or(false),
            has_unsaved_marks: false,
            saved_at: env.now(),
        };
        if state.is_fenced {
            store.folder().note_damage(WENT_BACK);
        }
        Ok(Self { node, store, timing, state: Mutex::new(state) })
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.state.lock().is_fenced
    }

    /// Lets the node vote again, once a user has chosen to carry on from its data. It starts a run so
    /// much later that all that any peer has seen of it counts as its past.
    pub(crate) async fn forgive(&self) -> Result<()> {
        let mut changes = record(FENCED, &false)?;
        {
            let mut state = self.state.lock();
            state.is_fenced = false;
            state.run.0 += u64::from(u32::MAX);
            state.starts = vec![Mark(state.run, self.store.synced_commits())];
            changes.write(RUNS, &state.starts)?;
        }
        self.store.folder().forget_damage(WENT_BACK)?;
        Ok(self.store.write(changes, Durability::Synced).await?)
    }

    /// The marks for a message to `peer`. Fails if this node is fenced.
    pub(crate) fn marks_for(&self, peer: Option<NodeId>) -> Result<Marks> {
        let state = self.state.lock();
        state.check_not_fenced()?;
        Ok(Marks {
            from: self.node,
            own: Mark(state.run, self.store.synced_commits()),
            seen: peer.and_then(|peer| state.witnessed.get(&peer).copied()),
            confirmed: peer.and_then(|peer| state.confirmed.get(&peer).copied()),
        })
    }

    /// Takes in a peer's marks. Fails if this node is fenced, by them or from before.
    pub(crate) fn receive(&self, Marks { from, own, seen, confirmed }: Marks) -> Result<()> {
        let mut state = self.state.lock();
        if !state.is_fenced
            && seen.is_some_and(|seen| !state.has_passed(seen, self.store.synced_commits()))
        {
            state.is_fenced = true;
            self.store.folder().note_damage(WENT_BACK);
            self.store.submit(record(FENCED, &true)?, Durability::Synced, drop)?;
        }
        state.check_not_fenced()?;
        state.confirmed.extend(seen.map(|seen| (from, seen)));

        // A mark of another run replaces the known one only once the peer has vouched for that.
        let known = state.witnessed.get(&from).copied();
        if known.is_none_or(|known| {
            if known.0 == own.0 { known.1 < own.1 } else { confirmed == Some(known) }
        }) {
            state.witnessed.insert(from, own);
            state.has_unsaved_marks = true;
        }
        let env = self.store.env();
        if state.has_unsaved_marks && env.elapsed(state.saved_at) >= self.timing.heartbeat / 2 {
            state.has_unsaved_marks = false;
            state.saved_at = env.now();
            // A sync would move this node's own mark, and idle peers would keep each other busy.
            self.store.submit(record(WITNESSED, &state.witnessed)?, Durability::Visible, drop)?;
        }
        Ok(())
    }
}

impl State {
    fn has_passed(&self, Mark(run, commits): Mark, commits_now: u64) -> bool {
        match self.starts.iter().rposition(|start| start.0 == run) {
            Some(index) => {
                let next_start = self.starts.get(index + 1);
                commits <= next_start.map_or(commits_now, |start| start.1)
            }
            None => self.starts.first().is_some_and(|Mark(oldest, _)| run.0 < oldest.0),
        }
    }

    fn check_not_fenced(&self) -> Result<()> {
        if self.is_fenced { Err(error!(Unavailable, "{WENT_BACK}")) } else { Ok(()) }
    }
}

fn record(key: &[u8], value: &impl Serialize) -> Result<Changes> {
    let mut changes = Changes::new(Namespace::STORE, Space::Log);
    changes.write(key, value)?;
    Ok(changes)
}
