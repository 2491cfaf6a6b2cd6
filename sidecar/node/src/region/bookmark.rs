//! How far a Kafka group has come in a partition.

use itertools::Itertools;
use runnel_model::{Id, PartitionId, limits, time};
use serde::{Deserialize, Serialize};

use super::{Command, Log, RegionReplica, State};
use crate::{
    Node,
    cluster::Ask,
    error::{Result, blocking, error},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    /// As the group gave it, even if there is no such row.
    pub(crate) offset: i64,
    pub(crate) note: String,
    /// Of the first row at or after the offset.
    position: u64,
    pub(crate) nanos: i64,
}

/// A bookmark, and what it has passed on its way.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Bookmarked {
    pub(crate) last: Bookmark,
    pub(crate) committed_rows: u64,
    settled_lost_rows: u64,
}

impl Bookmarked {
    pub(super) fn after(earlier: Option<&Self>, last: Bookmark, log: Log) -> Self {
        let (committed, lost) =
            earlier.map_or((0, 0), |it| (it.committed_rows, it.settled_lost_rows));
        let (oldest, from) =
            (log.first_readable(), earlier.map_or(log.first_readable(), |it| it.last.position));
        Self {
            committed_rows: committed + last.position.saturating_sub(from.max(oldest)),
            settled_lost_rows: lost + last.position.min(oldest).saturating_sub(from),
            last,
        }
    }

    /// The first position that is kept and not committed. A group with no bookmark has all before it.
    pub(crate) fn first_pending(bookmarked: Option<&Self>, log: Log) -> u64 {
        bookmarked.map_or(0, |it| it.last.position).max(log.first_readable())
    }

    pub(crate) fn lost_rows(&self, log: Log) -> u64 {
        self.settled_lost_rows + log.first_readable().saturating_sub(self.last.position)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PutBookmarks {
    pub(crate) region: usize,
    /// The subscription, the partition, the offset and the note.
    pub(crate) commits: Vec<(Id, PartitionId, i64, String)>,
    /// One that has the subscriptions. Upkeep would forget the bookmarks of any that its own lacks.
    pub(crate) catalog_version: u64,
}

impl Ask for PutBookmarks {
    type Answer = ();

    async fn answer(self, node: &Node) -> Result<()> {
        node.catalog_at(self.catalog_version).await?;
        let (leader, nanos) = (node.region_leader(self.region).await?, time::now());
        self.check_notes(&leader.state(), limits::KAFKA_LONG_NOTES_BYTES / node.regions.len())?;
        let replica = RegionReplica::clone(&leader);
        let bookmark = move |(reader, partition, offset, note): (_, _, i64, _)| {
            let position = replica.position_of(partition, offset.max(0).cast_unsigned())?;
            Ok((reader, partition, Bookmark { offset, note, position, nanos }))
        };
        let bookmarks =
            blocking(move || self.commits.into_iter().map(bookmark).try_collect()).await?;
        leader.run(Command::Bookmark(bookmarks)).await
    }
}

impl PutBookmarks {
    fn check_notes(&self, state: &State, budget_bytes: usize) -> Result<()> {
        let cost = |note: &str| note.len().saturating_sub(limits::KAFKA_SHORT_NOTE_BYTES);
        let (mut added, mut replaced) = (0, 0);
        for (reader, partition, _, note) in self.commits.iter().rev().unique_by(|it| (it.0, it.1)) {
            added += cost(note);
            replaced += state.bookmark(*reader, *partition).map_or(0, |it| cost(&it.last.note));
        }
        let held = || state.bookmarks.values().map(|it| cost(&it.last.note)).sum::<usize>();
        match added > replaced && held() + added - replaced > budget_bytes {
            true => Err(error!(
                Invalid,
                "the long metadata of Kafka commits is at its limit of 32 MiB in all"
            )),
            false => Ok(()),
        }
    }
}
