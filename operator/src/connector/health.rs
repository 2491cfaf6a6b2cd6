//! A connector's conditions and figures, from what its replicas report.

use runnel_crds::{Connector, ConnectorFigures};
use runnel_proto::{ConnectorReport, GroupFigures};

use super::deployment::selector;
use crate::status::problem::{Problem, Reason};

/// There is none once every replica runs this `revision`, and has reached the other system.
pub(crate) fn problem(
    connector: &impl Connector,
    reports: &[ConnectorReport],
    revision: &str,
) -> Option<Problem> {
    let wanted = connector.workload().replicas as usize;
    let current = reports.iter().filter(|report| report.revision == revision).take(wanted);
    let held_back = current.clone().filter(|report| !report.is_running).find_map(|report| {
        let reason = if report.is_stalled { Reason::InvalidSpec } else { Reason::HeldBack };
        Some(reason.because(report.last_error.as_ref()?))
    });
    let running = current.filter(|report| report.is_running).count();
    let message = match wanted {
        0 if !reports.is_empty() => "to stop",
        _ if running < wanted => "to report; if that lasts, see their events and logs",
        _ => return None,
    };
    let waiting = format!("waiting for the pods labelled {} {message}", selector(connector));
    held_back.or(Some(Reason::WaitingForPods.because(waiting)))
}

/// The last error and the last delivery outlast the pod that reported them.
pub(crate) fn figures(connector: &impl Connector, reported: GroupFigures) -> ConnectorFigures {
    let mut figures = ConnectorFigures { selector: selector(connector), ..reported.into() };
    if let Some(old) = connector.status().and_then(|status| status.figures.clone()) {
        figures.last_delivery_time = figures.last_delivery_time.or(old.last_delivery_time);
        if figures.last_error.is_none() {
            (figures.last_error, figures.last_error_time) = (old.last_error, old.last_error_time);
        }
    }
    figures
}
