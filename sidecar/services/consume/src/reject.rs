//! The coordinator's part in setting rows aside, and in storing the counts of failed deliveries.

use futures::future::join_all;
use runnel_catalog::{Feature, GroupId};
use runnel_error::{Result, error};
use runnel_model::{Id, Privilege};
use runnel_region::{Command, Commit, FailedDeliveries};
use tokio::time::timeout;

use crate::{
    coordinator::Coordinator,
    request::MemberId,
    set_aside::{Cause, PageDone, SetAside},
};

/// How long a request waits for counts to be stored. They are still stored after that.
const SAVE_TIMEOUT_HEARTBEATS: u32 = 3;

impl Coordinator {
    /// Sets aside rows that the member names, if it has them and may read them.
    pub(crate) async fn reject_rows(
        &self,
        member: &MemberId,
        rows: Commit,
        error: String,
    ) -> Result<()> {
        let catalog = self.service.catalog.local();
        catalog.topology.require(Feature::REJECTION)?;
        // After a failover, leases come from the members' own receipts, so a lease proves no right.
        let assignment = catalog
            .assignments_of_reader(rows.reader)
            .find(|read| read.partition == rows.partition);
        let assignment = assignment
            .ok_or_else(|| error!(Stale, "the message's topic no longer covers its stream"))?;
        member.rights(&catalog)?.require(Privilege::Select, &assignment.stream.name)?;
        let state = self.state.subscription(rows.reader);
        let held = state.leases.lock().rows_with(rows.partition, member.instance);
        self.set_aside(rows, Cause::Rejected { error, held }).await
    }

    /// Sets rows aside page by page, and ends their leases. Ignores those of a deleted stream.
    pub(crate) async fn set_aside(&self, rows: Commit, cause: Cause) -> Result<()> {
        let catalog = self.service.catalog.local();
        let Some(stream) = catalog.streams.get(rows.partition.stream) else { return Ok(()) };
        let region = catalog.region_of(stream, rows.partition.index);
        let mut request = SetAside { region, rows, cause, catalog_version: catalog.version() };
        while request.rows.runs().next().is_some() {
            let call = self.service.router.call_leader(GroupId::Region(region), request.clone());
            request.rows = self.release_page(&request.rows, call.await?);
        }
        Ok(())
    }

    /// Ends the leases on what a page of `rows` has finished, and returns the rows after it.
    pub(crate) fn release_page(&self, rows: &Commit, done: PageDone) -> Commit {
        let of =
            |passed| Commit { passed, ..Commit::empty(rows.reader, rows.partition, rows.epoch) };
        self.state.subscription(rows.reader).leases.lock().release_committed(&of(done.finished));
        of(done.rest)
    }

    /// Ends the subscriptions' expired leases, and stores the counts of their failed deliveries.
    /// If that fails, only a later coordinator's counts are too low, so no request fails with it.
    pub(crate) async fn save_failures(&self, subscriptions: impl IntoIterator<Item = Id>) {
        let catalog = self.service.catalog.local();
        if catalog.topology.require(Feature::REJECTION).is_err() {
            return;
        }
        let mut submitted = Vec::new();
        for reader in subscriptions {
            let found = catalog.subscriptions.get(reader).zip(catalog.topic_of(reader));
            let Some((subscription, topic)) = found else { continue };
            let (epoch, unsaved) =
                self.state.with_live_leases(subscription, &topic.name, self.now(), |leases, _| {
                    (leases.epoch(), leases.failures.take_unsaved())
                });
            for (partition, counts) in unsaved {
                let Some(stream) = catalog.streams.get(partition.stream) else { continue };
                let failed = FailedDeliveries { reader, partition, epoch, counts };
                let region = catalog.region_of(stream, partition.index);
                submitted.extend(
                    self.service.regions.submit(region, Command::CountFailures(vec![failed])),
                );
            }
        }
        let wait = self.service.timing.heartbeats(SAVE_TIMEOUT_HEARTBEATS);
        let _ = timeout(wait, join_all(submitted)).await;
    }

    /// Does [`Self::save_failures`] for every subscription, to catch those that nobody polls.
    pub(crate) async fn save_all_failures(&self) {
        let subscriptions = Vec::from_iter(self.state.subscriptions.lock().keys().copied());
        self.save_failures(subscriptions).await;
    }
}
