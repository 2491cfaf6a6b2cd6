//! Applications that poll, commit, hand back and seek.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use bytes::Bytes;
use runnel_catalog::{Caller, Registration};
use runnel_consume::{JoinGroup, MemberId, MemberRequest, Poll, PollCall};
use runnel_error::{Reason, Result};
use runnel_gateway_grpc::Services;
use runnel_model::{Label, ipc};
use runnel_proto::{PollResponse, message::Body};
use tokio_util::sync::CancellationToken;

use crate::{
    checks::{groups::GroupLedger, rows::RowLedger},
    workload::{client::Client, schema::column},
};

const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_WAIT: Duration = Duration::from_secs(2);

/// A member of a group, which rejoins whenever the coordinator has forgotten it.
pub(crate) struct Consumer {
    client: Client,
    member: MemberId,
    pub(crate) topic: Label,
    polls: u64,
    /// Rises with each request to poll, and with each answer.
    poll_sequence: AtomicU64,
    /// The receipts of its last poll, until it has settled them.
    held: Vec<Bytes>,
}

impl Consumer {
    pub(crate) async fn join(client: Client, group: &str, topic: &str) -> Self {
        let instance = client.new_id();
        let member = MemberId {
            group: group.parse().unwrap(),
            consumer: instance.to_string().parse().unwrap(),
            instance,
            caller: Caller::trusted(),
        };
        let consumer = Self {
            client,
            member,
            topic: topic.parse().unwrap(),
            polls: 0,
            poll_sequence: 0.into(),
            held: Vec::new(),
        };
        consumer.register(false).await;
        consumer
    }

    async fn register(&self, resume: bool) {
        let member = self.member.clone();
        let registration = Registration {
            instance: member.instance,
            topics: vec![self.topic.clone()],
            timeout: SESSION_TIMEOUT,
            is_connector: false,
        };
        let held = self.held.iter().map(|receipt| (receipt.clone(), Duration::ZERO)).collect();
        let poll_sequence = self.poll_sequence.load(Ordering::Relaxed);
        let join = JoinGroup { registration, resume, held, poll_sequence };
        let join = move |services: Services| async move {
            services.consumer_groups.join(&member, join, None).await
        };
        self.client.call(join).await.expect("a consumer can join");
    }

    async fn call<T, F, W>(&self, next_work: impl Fn(MemberId) -> W) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
        W: FnOnce(Services) -> F + Send + 'static,
    {
        loop {
            match self.client.call_with(|| next_work(self.member.clone())).await {
                Err(error) if error.reason == Reason::NotJoined => self.register(true).await,
                outcome => return outcome,
            }
        }
    }

    fn advance_poll_sequence(&self) -> u64 {
        self.poll_sequence.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Returns the rows, and the rest of the response.
    async fn poll(&mut self) -> (Vec<i64>, PollResponse) {
        self.polls += 1;
        let number = self.polls;
        let max_bytes = self.client.pick(1..20_000);
        let poll = |member| {
            let sequence = self.advance_poll_sequence();
            move |services: Services| async move {
                let call = PollCall::new(&services.env);
                let poll = Poll { member, wait: POLL_WAIT, max_bytes, number, sequence, call };
                Ok(services.consumer_groups.poll(poll, false).await?.0)
            }
        };
        let response: PollResponse = self.call(poll).await.expect("a poll succeeds");
        self.advance_poll_sequence();
        let receipts = response.messages.iter().map(|message| &message.receipt);
        self.held = receipts.chain(response.gaps.iter().map(|gap| &gap.receipt)).cloned().collect();
        let batches = response.messages.iter().map(|message| match &message.body {
            Some(Body::Rows(rows)) => ipc::decode(rows.clone()).unwrap(),
            _ => panic!("a message has no plain rows"),
        });
        (column(&batches.collect::<Vec<_>>(), "n"), response)
    }

    async fn settle(&mut self, request: MemberRequest) -> Result<()> {
        let outcome = match self.held.is_empty() {
            true => Ok(()),
            false => {
                self.call(|member| {
                    let request = request.clone();
                    move |services: Services| async move {
                        services.consumer_groups.coordinate(&member, request).await
                    }
                })
                .await
            }
        };
        self.held.clear();
        outcome
    }

    async fn commit(&mut self) -> Result<()> {
        self.settle(MemberRequest::Commit(
            self.held.iter().map(|receipt| (receipt.clone(), None)).collect(),
        ))
        .await
    }

    /// Polls until `stop`. It commits most of what it gets, and hands the rest back.
    pub(crate) async fn consume(mut self, ledger: GroupLedger, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let committed_before = ledger.committed();
            let (rows, response) = self.poll().await;
            tracing::debug!(group = %self.member.group, ?rows, gaps = response.gaps.len(), "polled");
            GroupLedger::check_delivery(&rows, &committed_before);
            if self.client.pick(0..10) == 0 {
                self.settle(MemberRequest::Nack(self.held.clone())).await.expect("a nack succeeds");
            } else {
                self.commit().await.expect("a commit succeeds");
                ledger.note_committed(&rows, response.gaps.iter().map(|gap| gap.lost_rows).sum());
            }
            self.client.idle(Duration::from_secs(2)).await;
        }
    }

    /// Like [`Self::consume`], but seeks back to the start now and then, until `stop_seeking`.
    pub(crate) async fn replay(
        mut self,
        ledger: GroupLedger,
        stop_seeking: CancellationToken,
        stop: CancellationToken,
    ) {
        while !stop.is_cancelled() {
            if !stop_seeking.is_cancelled() && self.client.pick(0..8) == 0 {
                ledger.note_seek_to_start();
                let seek = |member| {
                    let topics = [self.topic.clone()];
                    move |services: Services| async move {
                        services.consumer_groups.seek(&member, &topics, "earliest").await
                    }
                };
                self.call(seek).await.expect("a seek succeeds");
            }
            let (rows, _) = self.poll().await;
            match self.commit().await {
                // An attempt at a seek that was given up has arrived after all.
                Err(stale) if stale.reason == Reason::Stale => {}
                outcome => {
                    ledger.note_committed(&rows, outcome.map(|()| 0).expect("a commit succeeds"))
                }
            }
            self.client.idle(Duration::from_secs(2)).await;
        }
    }
}

/// Reads one snapshot after another, each in a new group.
pub(crate) async fn read_snapshots(client: Client, ledger: RowLedger, stop: CancellationToken) {
    for group in (0..).take_while(|_| !stop.is_cancelled()) {
        let promised = ledger.promised();
        let mut consumer =
            Consumer::join(client.clone(), &format!("snapshot-{group}"), "past").await;
        let mut delivered = Vec::new();
        loop {
            let (rows, response) = consumer.poll().await;
            GroupLedger::check_delivery(&rows, &delivered.iter().copied().collect());
            delivered.extend(rows);
            consumer.commit().await.expect("a commit succeeds");
            if response.ended {
                break;
            }
        }
        RowLedger::check_whole("a snapshot", &delivered, &promised);
        stop.run_until_cancelled(client.idle(Duration::from_secs(30))).await;
    }
}
