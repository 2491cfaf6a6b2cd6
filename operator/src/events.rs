//! Publishes Kubernetes Events.

use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder},
};
use runnel_crds::{Attached, LostRows};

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
    let known = resource
        .status()
        .and_then(|status| status.figures.as_ref())
        .map(K::lost_rows)
        .unwrap_or_default();
    let notes = K::lost_rows(figures).into_iter().filter_map(|LostRows { reader, rows: total }| {
        let before = known.iter().find(|loss| loss.reader == reader).map_or(0, |loss| loss.rows);
        (total > before).then(|| {
            format!(
                "retention removed {} rows before {reader} got them, and {total} in all",
                total - before
            )
        })
    });
    notes.reduce(|all, note| format!("{all}; {note}"))
}
