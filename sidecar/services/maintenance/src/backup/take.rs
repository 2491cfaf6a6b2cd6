//! Coordinates a backup, on the node that the client called.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use runnel_catalog::{Draft, GroupId, NodeId, StoredBackup};
use runnel_error::{Result, error};
use runnel_proto::BackupFigures;
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::{
    backup::{
        file::{BackupHeader, BackupWriter},
        snapshot::{BackupStep, SnapshotReply, SnapshotStep},
    },
    service::Maintenance,
};

impl Maintenance {
    /// Takes a backup, and sends the file's bytes to `chunks`. Fails if the receiver is dropped.
    #[tracing::instrument(skip_all)]
    pub async fn back_up(&self, chunks: &mpsc::Sender<Result<Bytes>>) -> Result<()> {
        let mut backup =
            Backup { service: self, id: self.env.new_uuid(), holders: BTreeMap::new() };
        let outcome = backup.run(chunks).await;
        let release = |group: &GroupId| backup.run_step(*group, SnapshotStep::Release);
        join_all(backup.holders.keys().map(release)).await;
        outcome
    }

    /// Notes that a backup has been stored whole.
    pub async fn record_backup(
        &self,
        BackupFigures { name, bytes, new_bytes, .. }: BackupFigures,
    ) -> Result<()> {
        let backup =
            StoredBackup { name: name.parse()?, bytes, new_bytes, nanos: self.env.unix_nanos() };
        let record = |draft: &mut Draft| {
            draft.topology_mut().last_backup = Some(backup.clone());
            Ok(())
        };
        self.catalog.transact(record).await
    }
}

struct Backup<'a> {
    service: &'a Maintenance,
    id: Uuid,
    /// The node that holds each group's snapshot.
    holders: BTreeMap<GroupId, NodeId>,
}

impl Backup<'_> {
    async fn run(&mut self, chunks: &mpsc::Sender<Result<Bytes>>) -> Result<()> {
        let header = self.take_snapshots_between_raises().await?;
        let send = async |chunk: Result<Bytes>| {
            chunks.send(Ok(chunk?)).await.map_err(|_| error!(Unavailable, "the client has gone"))
        };
        let mut writer = BackupWriter::default();
        send(writer.header(header)).await?;
        // The groups are read round robin, so that no snapshot is idle for long enough to time out.
        let mut unread: VecDeque<_> = self.holders.keys().map(|group| (*group, 0)).collect();
        while let Some((group, number)) = unread.pop_front() {
            if let SnapshotReply::Page(page) =
                self.run_step(group, SnapshotStep::Read { number }).await?
            {
                send(writer.page(group, page)).await?;
                unread.push_back((group, number + 1));
            }
        }
        send(writer.end()).await
    }

    /// A raise records where its stream's partitions ended. One that finishes between a region's
    /// snapshot and the catalog's would leave the catalog naming rows that the backup lacks.
    async fn take_snapshots_between_raises(&mut self) -> Result<BackupHeader> {
        loop {
            let before = self.service.catalog.current().await?;
            let header = self.take_snapshots().await?;
            if !self.service.catalog.current().await?.has_raise_since(&before) {
                return Ok(header);
            }
        }
    }

    /// Pauses all pipelines, takes every group's snapshot, and resumes the pipelines.
    async fn take_snapshots(&mut self) -> Result<BackupHeader> {
        let regions: Vec<_> = (0..self.service.regions.count()).map(GroupId::Region).collect();
        // The groups are held one by one and in a fixed order, so that two backups cannot deadlock.
        for group in regions.iter().copied().chain([GroupId::Catalog]) {
            let hold = BackupStep { backup: self.id, group, step: SnapshotStep::Hold };
            if let SnapshotReply::Held(node) = self.service.router.call_leader(group, hold).await? {
                self.holders.insert(group, node);
            }
        }
        let mut applied_ends = BTreeMap::new();
        for groups in [&regions[..], &[GroupId::Catalog]] {
            let outcomes = try_join_all(
                groups.iter().map(|group| self.run_step(*group, SnapshotStep::Freeze)),
            )
            .await?;
            for (group, outcome) in groups.iter().zip(outcomes) {
                if let SnapshotReply::Frozen { applied_end } = outcome {
                    applied_ends.insert(*group, applied_end);
                }
            }
        }
        try_join_all(regions.iter().map(|group| self.run_step(*group, SnapshotStep::Resume)))
            .await?;
        Ok(BackupHeader { cluster: self.service.catalog.local().cluster(), applied_ends })
    }

    /// Runs a step on the node that holds the group's snapshot.
    async fn run_step(&self, group: GroupId, step: SnapshotStep) -> Result<SnapshotReply> {
        let holder =
            self.holders.get(&group).ok_or_else(|| error!(Internal, "{group} is not held"))?;
        let outcome = self
            .service
            .router
            .call_node(*holder, BackupStep { backup: self.id, group, step })
            .await;
        outcome.map_err(|cause| runnel_error::Error {
            message: format!("the backup failed at {group}: {cause}"),
            ..cause
        })
    }
}
