//! The metrics of Sinks and Sources, from what their replicas report.

use runnel_proto::ConnectorReport;
use runnel_telemetry::Page;

use super::table::Table;
use crate::view::View;

pub(super) fn add(view: &View, page: &mut Page) {
    fn sum(reports: &[ConnectorReport], of: fn(&ConnectorReport) -> Option<u64>) -> f64 {
        reports.iter().map(|report| of(report).map_or(f64::NAN, |count| count as f64)).sum()
    }
    let groups = view.activities.reports.iter();
    let rows = groups.map(|(group, reports)| ([group.to_string()], reports)).collect();
    Table { labels: ["group"], rows }.add_to(
        page,
        &[
            ("runnel_connector_held_back", "The replicas that cannot move rows now.", |reports| {
                sum(reports, |report| Some((!report.is_running).into()))
            }),
            ("runnel_connector_rows_total", "Rows delivered or stored.", |reports| {
                sum(reports, |report| Some(report.rows))
            }),
            ("runnel_connector_lag_rows", "Records that a Source has yet to read.", |reports| {
                sum(reports, |report| report.lag_rows)
            }),
            (
                "runnel_connector_lost_rows_total",
                "Records that were removed before a Source had read them.",
                |reports| sum(reports, |report| Some(report.lost_rows)),
            ),
        ],
    );
}
