//! What a replica says of itself, in its log and to the cluster.

use std::time::Duration;

use runnel_client::{Error, Reason, Reporter};
use runnel_model::time;
use runnel_proto::ConnectorReport;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// A report is repeated even if nothing has changed, since a new coordinator has none.
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);

/// A fault that lasts until someone changes a resource.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Stalled(pub(crate) String);

pub(crate) struct Status(watch::Sender<ConnectorReport>);

impl Status {
    pub(crate) fn new(report: ConnectorReport) -> Self {
        Self(watch::Sender::new(report))
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.borrow().is_running
    }

    pub(crate) fn set_running(&self) {
        if !self.is_running() {
            tracing::info!("running");
            self.0.send_modify(|report| (report.is_running, report.is_stalled) = (true, false));
        }
    }

    /// `message` describes the `error`, without its secrets.
    pub(crate) fn set_held_back(&self, error: &anyhow::Error, message: String) {
        let reason = error.downcast_ref().map(Error::reason);
        let is_stalled = error.is::<Stalled>()
            || matches!(
                reason,
                Some(Reason::Invalid | Reason::IncompatibleChange | Reason::NameConflict)
            );
        self.note_error(message);
        self.0.send_modify(|report| (report.is_running, report.is_stalled) = (false, is_stalled));
    }

    /// Records an error, whether or not it holds the connector back. A repeat is logged only once.
    pub(crate) fn note_error(&self, message: String) {
        self.0.send_modify(|report| {
            if report.is_running || report.last_error.as_ref() != Some(&message) {
                tracing::warn!(error = message);
                report.last_error = Some(message);
                report.last_error_nanos = Some(time::now());
            }
        });
    }

    pub(crate) fn add_delivered(&self, rows: usize) {
        self.set_running();
        self.0.send_modify(|report| {
            report.rows += rows as u64;
            report.last_delivery_nanos = Some(time::now());
        });
    }

    pub(crate) fn add_rejected(&self, rows: usize) {
        self.0.send_modify(|report| report.rejected_rows += rows as u64);
    }

    pub(crate) fn add_lost(&self, rows: u64) {
        self.0.send_modify(|report| report.lost_rows += rows);
    }

    pub(crate) fn set_lag(&self, rows: u64) {
        self.0.send_modify(|report| report.lag_rows = Some(rows));
    }

    /// Sends reports until the future is dropped.
    pub(crate) async fn keep_reporting(&self, reporter: Reporter) {
        let mut reports = self.0.subscribe();
        loop {
            let report = reports.borrow_and_update().clone();
            // The connector's own calls meet the same fault, and log it.
            let _ = reporter.report(&report).await;
            sleep(SHORTEST_INTERVAL).await;
            let _ = timeout(LONGEST_INTERVAL - SHORTEST_INTERVAL, reports.changed()).await;
        }
    }
}
