//! A backup of a running cluster: every group's state, cut so that the parts fit together.
//!
//! Only pipelines tie one region to another, so they are held in all regions before any is cut.
//! Writers and consumers go on. The catalog is cut last, and so explains all that the regions hold.

mod cut;
mod file;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
pub(crate) use cut::{Cut, Cuts};
use cut::{Outcome, Step};
pub(crate) use file::BackupReader;
use file::{BackupWriter, Header};
use futures::future::{join_all, try_join_all};
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::{
    Node,
    catalog::{GroupId, NodeId},
    error::{Result, error},
};

impl Node {
    /// Sends the file's bytes, until they end or nobody takes them.
    pub(crate) async fn back_up(&self, chunks: &mpsc::Sender<Result<Bytes>>) -> Result<()> {
        let mut backup = Backup { node: self, id: Uuid::new_v4(), holders: BTreeMap::new() };
        let outcome = backup.run(chunks).await;
        let release = |group: &GroupId| backup.ask(*group, Step::Release);
        join_all(backup.holders.keys().map(release)).await;
        outcome
    }
}

struct Backup<'a> {
    node: &'a Node,
    id: Uuid,
    /// The node that keeps each group's cut.
    holders: BTreeMap<GroupId, NodeId>,
}

impl Backup<'_> {
    async fn run(&mut self, chunks: &mpsc::Sender<Result<Bytes>>) -> Result<()> {
        let header = self.cut().await?;
        let send = async |chunk: Result<Bytes>| {
            chunks.send(Ok(chunk?)).await.map_err(|_| error!(Unavailable, "the client has gone"))
        };
        let mut writer = BackupWriter::default();
        send(writer.header(header)).await?;
        // In turn, so that no cut lies idle for long enough to be dropped.
        let mut unread: VecDeque<_> = self.holders.keys().map(|group| (*group, 0)).collect();
        while let Some((group, number)) = unread.pop_front() {
            if let Outcome::Page(page) = self.ask(group, Step::Read { number }).await? {
                send(writer.page(group, page)).await?;
                unread.push_back((group, number + 1));
            }
        }
        send(writer.end()).await
    }

    async fn cut(&mut self) -> Result<Header> {
        let regions: Vec<_> = (0..self.node.regions.len()).map(GroupId::Region).collect();
        // One by one, so that two backups cannot each hold what the other waits for.
        for group in regions.iter().copied().chain([GroupId::Catalog]) {
            let hold = Cut { backup: self.id, group, step: Step::Hold };
            if let Outcome::Held(node) = self.node.ask_leader(group, hold).await? {
                self.holders.insert(group, node);
            }
        }
        let mut applied_ends = BTreeMap::new();
        for groups in [&regions[..], &[GroupId::Catalog]] {
            let outcomes =
                try_join_all(groups.iter().map(|group| self.ask(*group, Step::Freeze))).await?;
            for (group, outcome) in groups.iter().zip(outcomes) {
                if let Outcome::Frozen { applied_end } = outcome {
                    applied_ends.insert(*group, applied_end);
                }
            }
        }
        try_join_all(regions.iter().map(|group| self.ask(*group, Step::Resume))).await?;
        Ok(Header { cluster: self.node.membership.cluster, applied_ends })
    }

    async fn ask(&self, group: GroupId, step: Step) -> Result<Outcome> {
        let holder =
            self.holders.get(&group).ok_or_else(|| error!(Internal, "{group} is not held"))?;
        let outcome = self.node.ask_node(*holder, Cut { backup: self.id, group, step }).await;
        outcome.map_err(|cause| crate::Error {
            message: format!("the backup failed at {group}: {cause}"),
            ..cause
        })
    }
}
