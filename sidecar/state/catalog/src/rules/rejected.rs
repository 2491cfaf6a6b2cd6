//! The rules for `_rejected`, in which each database keeps the rows that could not be used.
//!
//! It has one partition in every region, and partition `n` lies in region `n`. So a pipeline's step
//! or a consumer's commit can set rows aside in its own command, and thus exactly once.

use std::{collections::HashSet, sync::Arc};

use runnel_model::StreamName;

use crate::{catalog::Catalog, records::Stream};

impl Catalog {
    /// The `_rejected` that takes the unusable rows of the stream `origin`. It is `None` if those
    /// rows may have been read from a `_rejected`, to which they must never return.
    pub fn rejected_for(&self, origin: &StreamName) -> Option<&Arc<Stream>> {
        let mut visited = HashSet::new();
        let mut to_visit = vec![origin];
        while let Some(name) = to_visit.pop() {
            if name.is_rejected() {
                return None;
            }
            if let Some(definition) = self.definitions.find(name).filter(|_| visited.insert(name)) {
                to_visit.extend(&definition.parents);
            }
        }
        self.streams.find(&origin.rejected())
    }
}
