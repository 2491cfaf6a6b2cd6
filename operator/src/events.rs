//! Publishes Kubernetes Events.

use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder},
};
use runnel_crds::{Attached, ReaderRows};

use crate::names::FIELD_MANAGER;

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1_024;

/// Publishes a Warning about `resource`.
pub(crate) async fn warn(
    client: &Client,
    resource: &impl Resource<DynamicType = ()>,
    reason: &str,
    action: &str,
    note: String,
) {
    publish(client, resource, EventType::Warning, reason, action, note).await;
}

/// Publishes that `resource` no longer has the problem named `reason`.
pub(crate) async fn recovered(
    client: &Client,
    resource: &impl Resource<DynamicType = ()>,
    reason: &str,
) {
    publish(
        client,
        resource,
        EventType::Normal,
        "Recovered",
        "Reconcile",
        format!("{reason} is over"),
    )
    .await;
}

/// A failure is only logged, because the resource's status has the same information.
async fn publish(
    client: &Client,
    resource: &impl Resource<DynamicType = ()>,
    type_: EventType,
    reason: &str,
    action: &str,
    mut note: String,
) {
    note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
    let event = Event {
        type_,
        reason: reason.into(),
        note: Some(note),
        action: action.into(),
        secondary: None,
    };
    // Each Event gets a new recorder. A shared one would merge Events that have the same reason,
    // and drop the later note.
    let recorder = Recorder::new(client.clone(), FIELD_MANAGER.into());
    if let Err(error) = recorder.publish(&event, &resource.object_ref(&())).await {
        tracing::warn!(%error, "cannot publish an event");
    }
}

/// Returns the note for a `RowsLost` Event, if `figures` count more lost rows than the resource's
/// status does.
pub(crate) fn new_losses<K: Attached>(resource: &K, figures: &K::Figures) -> Option<String> {
    let note = |reader: &str, new, total| {
        format!("retention removed {new} rows before {reader} got them, and {total} in all")
    };
    describe_rises(resource, figures, K::lost_rows, note)
}

/// Like [`new_losses`], for a `RowsDropped` Event.
pub(crate) fn new_drops<K: Attached>(resource: &K, figures: &K::Figures) -> Option<String> {
    let note = |reader: &str, new, total| {
        format!("{reader} could not use {new} rows, and {total} in all (see _rejected)")
    };
    describe_rises(resource, figures, K::dropped_rows, note)
}

/// Joins a `note` for each reader whose count is higher in `figures` than in the status.
fn describe_rises<K: Attached>(
    resource: &K,
    figures: &K::Figures,
    counts: fn(&K::Figures) -> Vec<ReaderRows>,
    note: impl Fn(&str, i64, i64) -> String,
) -> Option<String> {
    let known = resource.status().and_then(|status| status.figures.as_ref());
    let known = known.map(counts).unwrap_or_default();
    let notes = counts(figures).into_iter().filter_map(|ReaderRows { reader, rows: total }| {
        let before = known.iter().find(|old| old.reader == reader).map_or(0, |old| old.rows);
        (total > before).then(|| note(&reader, total - before, total))
    });
    notes.reduce(|all, note| format!("{all}; {note}"))
}

#[cfg(test)]
mod tests {
    use runnel_crds::Pipeline;
    use runnel_proto::{OutputFigures, PipelineFigures, resource_status::Figures};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_rows_dropped_since_the_last_status_are_announced() {
        // This is a status as 0.1.0 wrote it, without `droppedRows`.
        let output = json!({
            "name": "db.t", "kind": "table", "columns": [], "columnCount": 0, "rowsIn": 9,
            "rowsOut": 1, "lagRows": 0, "lateRows": 2, "lostRows": 0, "failedRows": 1,
        });
        let pipeline: Pipeline = serde_json::from_value(json!({
            "apiVersion": "runnel.dev/v1alpha1", "kind": "Pipeline", "metadata": {},
            "spec": {"cluster": "c", "definition": "t := s"},
            "status": {
                "observedGeneration": 1, "lagRows": 0, "failedRows": 1, "outputCount": 1,
                "outputs": [output],
            },
        }))
        .unwrap();
        let note = |late_rows| {
            let output = OutputFigures {
                name: "db.t".into(),
                late_rows,
                failed_rows: 1,
                corrected_rows: 50,
                ..OutputFigures::default()
            };
            let reported = Figures::Pipeline(PipelineFigures { outputs: vec![output] });
            new_drops(&pipeline, &Pipeline::figures(reported).unwrap())
        };
        assert_eq!(note(2), None);
        assert_eq!(
            note(6).unwrap(),
            "output db.t could not use 4 rows, and 7 in all (see _rejected)"
        );
    }
}
