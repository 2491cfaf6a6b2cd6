//! What a round makes of the regions' responses. The cluster only supplies a catalog and real batches.

use std::sync::Arc;

use runnel_catalog::{Rights, Subscription};
use runnel_cluster::Handler;
use runnel_error::{Result, error};
use runnel_leases::Leases;
use runnel_model::{Format, Id};
use runnel_proto::Reason;

use super::{fixture::Fixture, values::*};
use crate::{
    candidates::{Candidates, FetchRequest, ListCandidates},
    round::Round,
};

/// A round over a snapshot of three batches, and their region's request and response.
struct Scene {
    round: Round,
    leases: Leases,
    subscription: Arc<Subscription>,
    request: ListCandidates,
    candidates: Option<Candidates>,
}

impl Scene {
    async fn new() -> Self {
        let fixture = Fixture::with_batches(3).await;
        fixture.create_topic("snapshot", &[]).await;
        fixture.consumer("g", "snapshot").await;
        let catalog = fixture.service.catalog.local();
        let subscription = fixture.subscription("g");
        let assignment = catalog.assignments(&subscription).next().unwrap();
        let mut round = Round::new(catalog, Rights::Root, u64::MAX);
        round.acquired.has_ended = true;
        let fetch = FetchRequest {
            cursor: (&assignment).into(),
            columns: 3,
            leased: Default::default(),
            sampled_into: None,
            is_forbidden: false,
            needs_failures: true,
        };
        let request = ListCandidates {
            region: assignment.region,
            fetches: vec![fetch],
            epoch: None,
            times: i64::MIN..=i64::MAX,
            format: Format::Records,
            budget: round.budget,
            is_snapshot: true,
        };
        let candidates = Some(fixture.service.handle(request.clone()).await.unwrap());
        Self { round, leases: Leases::default(), subscription, request, candidates }
    }

    /// Gives the round these responses from other regions, and then the real one.
    fn lease_after(&mut self, others: Vec<Result<Candidates>>) {
        let responses = others.into_iter().chain(self.candidates.take().map(Ok));
        let responses = responses.map(|response| (self.request.clone(), response));
        let poll = new_poll(&member("c", 1), 1);
        self.round.lease(&poll, &self.subscription, &mut self.leases, any_instant(), responses);
    }

    fn leased_rows(&self) -> usize {
        self.leases.leased(self.request.fetches[0].cursor.partition).into_iter().flatten().count()
    }
}

#[tokio::test]
async fn a_snapshot_ends_once_the_member_holds_all_that_is_pending() {
    let mut scene = Scene::new().await;
    scene.lease_after(Vec::new());
    assert_eq!(scene.leased_rows(), 30);
    assert!(scene.round.acquired.has_ended);
}

#[tokio::test]
async fn the_batch_that_exceeds_the_budget_is_the_last_one_leased() {
    let mut scene = Scene::new().await;
    scene.round.budget.bytes = scene.candidates.as_ref().unwrap().batches[0].bytes() + 1;
    scene.lease_after(Vec::new());
    assert_eq!((scene.round.acquired.batches.len(), scene.leased_rows()), (2, 20));
    assert!(!scene.round.acquired.has_ended);
}

#[tokio::test]
async fn a_region_that_fails_keeps_a_snapshot_open_and_holds_back_no_other() {
    let mut scene = Scene::new().await;
    scene.lease_after(vec![Err(error!(Unavailable, "no leader"))]);
    assert_eq!(scene.leased_rows(), 30);
    assert!(!scene.round.acquired.has_ended);
    assert_eq!(scene.round.failure.unwrap().reason, Reason::Unavailable);
}

#[tokio::test]
async fn rows_that_retention_removes_during_a_round_cause_another_round_and_no_error() {
    let mut scene = Scene::new().await;
    scene.lease_after(vec![Err(error!(NotFound, "trimmed"))]);
    assert!(scene.round.made_progress && scene.round.failure.is_none());
}

#[tokio::test]
async fn candidates_from_before_a_seek_are_not_leased() {
    let mut scene = Scene::new().await;
    scene.leases.enter_epoch(Some(Id(99)));
    scene.lease_after(Vec::new());
    assert_eq!((scene.round.acquired.batches.len(), scene.leased_rows()), (0, 0));
    assert!(scene.round.made_progress && !scene.round.acquired.has_ended);
}
