//! The operator's metrics. Anyone may read them, so they name no resource.

use itertools::Itertools;
use kube::runtime::reflector::Store;
use parking_lot::Mutex;
use prometheus::{HistogramVec, IntCounterVec, histogram_opts, opts};
use runnel_crds::Reported;
use runnel_telemetry::Page;

use crate::{controller::Guarded, status::readiness};

/// Gives the kind and the reason of each resource in one cache.
type Census = Box<dyn Fn() -> Vec<(String, String)> + Send>;

pub(crate) struct Metrics {
    pub(crate) reconcile_seconds: HistogramVec,
    pub(crate) reconcile_errors: IntCounterVec,
    pub(crate) status_writes: IntCounterVec,
    pub(crate) admissions: IntCounterVec,
    /// None unless this replica leads.
    censuses: Mutex<Option<Vec<Census>>>,
}

pub(crate) struct Leading<'a>(&'a Metrics);

impl Drop for Leading<'_> {
    fn drop(&mut self) {
        *self.0.censuses.lock() = None;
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
            censuses: Mutex::default(),
        })
    }

    pub(crate) fn lead(&self) -> Leading<'_> {
        *self.censuses.lock() = Some(Vec::new());
        Leading(self)
    }

    pub(crate) fn count<K: Reported>(&self, cache: Store<Guarded<K>>) {
        let describe = |resource: &Guarded<K>| {
            let reason = match &resource.0 {
                Ok(resource) => readiness(resource).map_or("Unseen", |it| &it.reason),
                Err(_) => "InvalidSpec",
            };
            (K::kind(&()).into(), reason.into())
        };
        if let Some(censuses) = &mut *self.censuses.lock() {
            censuses.push(Box::new(move || cache.state().iter().map(|it| describe(it)).collect()));
        }
    }

    pub(crate) fn page(&self) -> Page {
        let (mut page, censuses) = (Page::default(), self.censuses.lock());
        page.gauge("runnel_operator_leader", "1 on the replica that reconciles.")
            .set(censuses.is_some());
        let mut resources = page.gauge(
            "runnel_operator_resources",
            "Resources, by the reason of their Ready condition.",
        );
        for ((kind, reason), count) in censuses.iter().flatten().flat_map(|it| it()).counts() {
            resources.add(&[("kind", &kind), ("reason", &reason)], count as f64);
        }
        page.collect(&self.reconcile_seconds);
        page.collect(&self.reconcile_errors);
        page.collect(&self.status_writes);
        page.collect(&self.admissions);
        page
    }
}
