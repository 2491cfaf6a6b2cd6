//! Splits a stage's output among the partitions of an exchange.
//!
//! The new version of a row may belong in another partition than the old one. So the stage remembers
//! where each id went, and withdraws it from there.

use std::collections::BTreeMap;

use runnel_model::Invalid;
use runnel_rows::{Action, Changes, Mark, Rows, state};

use crate::{
    context::OperatorContext,
    record::{encode_dated, get_dated},
};

/// Begins the key of a record that holds an id's partition.
const PREFIX: u8 = b'p';

/// Where the rows for an exchange come from.
#[derive(Clone, Copy)]
pub(crate) struct Sender<'a> {
    /// Identifies the input partition. Ids are unique only within one.
    pub(crate) partition: &'a [u8],
    /// Whether rows without a key may go to another partition than those of other senders.
    pub(crate) spreads: bool,
}

/// Returns the rows for each partition that gets any, as its log is to store them.
pub(crate) fn route(
    mut changes: Changes,
    sender: Sender<'_>,
    OperatorContext { layout, state, now_nanos, .. }: &mut OperatorContext<'_>,
) -> Result<Vec<(u16, Rows)>, Invalid> {
    changes.scope_ids(sender.partition);
    let partitioning = &layout.partitioning;
    let Some(marks) = changes.marks.as_ref().filter(|_| partitioning.depends_on_rows()) else {
        let affinity = if sender.spreads { sender.partition } else { &[] };
        let parts = partitioning.split(&layout.schema, &changes.into_stored()?.batch, affinity)?;
        return Ok(parts.into_iter().map(|(index, rows)| (index, rows.into())).collect());
    };

    let targets = partitioning.assign(&layout.schema, &changes.rows.batch)?;
    let mut parts: BTreeMap<u16, (Vec<u32>, Vec<Mark>)> = BTreeMap::new();
    for (row, (&mark, target)) in (0..).zip(marks.iter().zip(targets)) {
        let mut send = |partition, action| {
            parts.entry(partition).or_default().extend([(row, Mark { action, ..mark })])
        };
        let Some(id) = mark.id else {
            send(target, mark.action);
            continue;
        };
        let key = state::key(PREFIX, &[id.as_bytes()]);
        let earlier: Option<u16> = get_dated(state, &key)?;
        match (mark.action, earlier) {
            (Action::Withdraw, None) => {}
            (Action::Withdraw | Action::Delete, _) => {
                send(earlier.unwrap_or(target), mark.action);
                state.remove(key);
            }
            (action, _) => {
                let left = earlier.filter(|earlier| *earlier != target);
                left.into_iter().for_each(|earlier| send(earlier, Action::Withdraw));
                send(target, if left.is_some() { Action::Put } else { action });
                state.put(key, encode_dated(&target, *now_nanos)?);
            }
        }
    }
    let parts = parts.into_iter().map(|(index, (rows, marks))| {
        Ok((index, Changes { marks: Some(marks), ..changes.take(&rows)? }.into_stored()?))
    });
    parts.collect()
}

/// Forgets some of the ids that can no longer change.
pub(crate) fn sweep(context: &mut OperatorContext<'_>) -> Result<(), Invalid> {
    let OperatorContext { layout, state, now_nanos, reached_nanos, .. } = context;
    match layout.mutability.id_lifetime_nanos().filter(|_| layout.partitioning.depends_on_rows()) {
        Some(lifetime) => state.remove_old(PREFIX, lifetime, *now_nanos, *reached_nanos),
        None => Ok(()),
    }
}
