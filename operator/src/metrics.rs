//! The operator's metrics. They are served without authentication, so no label holds the name of a
//! resource.

use itertools::Itertools;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;
use prometheus::{HistogramVec, IntCounterVec, histogram_opts, opts};
use runnel_crds::RunnelResource;
use runnel_telemetry::Page;

use crate::resource::{Guarded, ready_condition};

/// Lists the kind and the `Ready` reason of each resource in one controller's cache.
type ReasonLister = Box<dyn Fn() -> Vec<(String, String)> + Send>;

pub(crate) struct Metrics {
    pub(crate) reconcile_seconds: HistogramVec,
    pub(crate) reconcile_errors: IntCounterVec,
    pub(crate) status_writes: IntCounterVec,
    pub(crate) admissions: IntCounterVec,
    /// One for each controller, or `None` while this replica is not the leader.
    listers: Mutex<Option<Vec<ReasonLister>>>,
}

/// The metrics show this replica as the leader until the guard is dropped.
pub(crate) struct LeaderGuard<'a>(&'a Metrics);

impl Drop for LeaderGuard<'_> {
    fn drop(&mut self) {
        *self.0.listers.lock() = None;
    }
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let counter =
            |name: &str, help: &str, label| IntCounterVec::new(opts!(name, help), &[label]);
        Ok(Self {
            reconcile_seconds: HistogramVec::new(
                histogram_opts!("runnel_operator_reconcile_seconds", "How long reconciles took."),
                &["kind"],
            )?,
            reconcile_errors: counter(
                "runnel_operator_reconcile_errors_total",
                "Reconciles that failed before they could write a status.",
                "kind",
            )?,
            status_writes: counter(
                "runnel_operator_status_writes_total",
                "Statuses written.",
                "kind",
            )?,
            admissions: counter(
                "runnel_operator_admissions_total",
                "Pods that asked for a sidecar.",
                "outcome",
            )?,
            listers: Mutex::default(),
        })
    }

    pub(crate) fn start_leading(&self) -> LeaderGuard<'_> {
        *self.listers.lock() = Some(Vec::new());
        LeaderGuard(self)
    }

    /// Includes the resources of `cache` in `runnel_operator_resources`, while this replica leads.
    pub(crate) fn count_resources_in<K: RunnelResource>(&self, cache: Store<Guarded<K>>) {
        let describe = |resource: &Guarded<K>| {
            let reason = match &resource.0 {
                Ok(resource) => ready_condition(resource).map_or("Unseen", |ready| &ready.reason),
                Err(_) => "InvalidSpec",
            };
            (K::kind(&()).into(), reason.into())
        };
        if let Some(listers) = &mut *self.listers.lock() {
            listers.push(Box::new(move || {
                cache.state().iter().map(|resource| describe(resource)).collect()
            }));
        }
    }

    pub(crate) fn page(&self) -> Page {
        let mut page = Page::default();
        let listers = self.listers.lock();
        page.gauge("runnel_operator_leader", "1 on the replica that reconciles.")
            .set(listers.is_some());
        let mut resources = page.gauge(
            "runnel_operator_resources",
            "Resources, by the reason of their Ready condition.",
        );
        for ((kind, reason), count) in listers.iter().flatten().flat_map(|list| list()).counts() {
            resources.add(&[("kind", &kind), ("reason", &reason)], count as f64);
        }
        page.collect(&self.reconcile_seconds);
        page.collect(&self.reconcile_errors);
        page.collect(&self.status_writes);
        page.collect(&self.admissions);
        page
    }
}
