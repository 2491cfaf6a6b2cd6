//! Kubernetes Events.

use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder},
};
use runnel_crds::Attached;

use crate::names::FIELD_MANAGER;

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1_024;

pub(crate) async fn warn(
    client: &Client,
    resource: &impl Resource<DynamicType = ()>,
    reason: &str,
    action: &str,
    note: String,
) {
    publish(client, resource, EventType::Warning, reason, action, note).await;
}

pub(crate) async fn tell_of_recovery(
    client: &Client,
    resource: &impl Resource<DynamicType = ()>,
    from: &str,
) {
    publish(
        client,
        resource,
        EventType::Normal,
        "Recovered",
        "Reconcile",
        format!("{from} is over"),
    )
    .await;
}

/// An Event that cannot be published is logged, since status says the same.
async fn publish(
    client: &Client,
    resource: &impl Resource<DynamicType = ()>,
    type_: EventType,
    reason: &str,
    action: &str,
    mut note: String,
) {
    note.truncate(note.floor_char_boundary(NOTE_BYTES));
    let event = Event {
        type_,
        reason: reason.into(),
        note: Some(note),
        action: action.into(),
        secondary: None,
    };
    // A recorder that had seen an Event of this reason would count this one, and drop its note.
    let recorder = Recorder::new(client.clone(), FIELD_MANAGER.into());
    if let Err(error) = recorder.publish(&event, &resource.object_ref(&())).await {
        tracing::warn!(%error, "cannot publish an event");
    }
}

/// What to tell of the rows that `figures` count as lost, and the resource's status does not yet.
pub(crate) fn new_losses<K: Attached>(resource: &K, figures: &K::Figures) -> Option<String> {
    let known = resource
        .status()
        .and_then(|status| status.figures.as_ref())
        .map(K::losses)
        .unwrap_or_default();
    let notes = K::losses(figures).into_iter().filter_map(|loss| {
        let before = known.iter().find(|it| it.reader == loss.reader).map_or(0, |it| it.rows);
        let (reader, all) = (loss.reader, loss.rows);
        (all > before).then(|| {
            format!(
                "retention removed {} rows before {reader} got them, and {all} in all",
                all - before
            )
        })
    });
    notes.reduce(|all, note| format!("{all}; {note}"))
}
