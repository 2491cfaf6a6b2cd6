//! Claims, which make a step that writes an exchange send the same rows each time that it runs.
//!
//! Such a step may have sent only some of its rows when a fault interrupts it. If the definition were
//! edited before it ran again, a row could get another partition, and be doubled or lost. So a task
//! first commits a claim: these input rows are to run with this text, at this time. A step that has a
//! backlog commits the next claim itself, so a busy task pays nothing for it.

use std::ops::Range;

use bytes::{Buf, Bytes};
use runnel_catalog::Task;
use runnel_error::Result;
use runnel_language::Change;
use runnel_region::RecordRange;

/// An edit applies after at most this many more rows of a partition.
const MAX_CLAIMED_ROWS: u64 = 65_536;

/// A task's last claim.
pub(crate) struct Claim {
    /// The input position at which it ends.
    pub(crate) end: u64,
    pub(crate) now_nanos: i64,
    pub(crate) text: Bytes,
}

impl Claim {
    /// Whether the task must claim rows before it sends them.
    pub(crate) fn is_needed_by(task: &Task) -> bool {
        task.output.layout.partitioning.depends_on_rows()
    }

    pub(crate) fn read(task: &Task, state: &RecordRange) -> Result<Option<Self>> {
        let [numbers, text] = keys(task).map(|key| state.find(&key));
        Ok(numbers?.zip(text?).and_then(|(mut numbers, text)| {
            Some(Self {
                end: numbers.try_get_u64().ok()?,
                now_nanos: numbers.try_get_i64().ok()?,
                text,
            })
        }))
    }

    pub(crate) fn has_text_of(&self, task: &Task) -> bool {
        self.text == task.definition.text.as_bytes()
    }

    /// The writes that claim the first of the `unread` rows, if they can follow the `last` claim. One
    /// with an earlier text must be finished first.
    pub(crate) fn next(
        task: &Task,
        last: Option<&Self>,
        unread: Range<u64>,
        now_nanos: i64,
    ) -> Vec<Change> {
        let is_edited = last.is_none_or(|last| !last.has_text_of(task));
        let claimed_end = last.map_or(0, |last| last.end);
        let end = unread.end.min(unread.start + MAX_CLAIMED_ROWS);
        if end <= claimed_end.max(unread.start) || (is_edited && unread.start < claimed_end) {
            return Vec::new();
        }
        let [numbers_key, text_key] = keys(task);
        let numbers = [end.to_be_bytes(), now_nanos.to_be_bytes()].concat();
        let text = is_edited.then(|| (text_key, Some(task.definition.text.clone().into())));
        [(numbers_key, Some(numbers.into()))].into_iter().chain(text).collect()
    }
}

/// The keys of a claim's numbers and of its text. The tasks that read a table's copy and its changes
/// share their state, and each has a claim of its own.
fn keys(task: &Task) -> [Bytes; 2] {
    let reads_copy = u8::from(task.input.partition.copy_for.is_some());
    [0, 1].map(|part| vec![b'T', reads_copy, part].into())
}
