use runnel_model::Retention;
use runnel_rows::Layout;

use crate::{
    precedent::StoredAggregate,
    stage::{Source, Stage},
};

/// A log that a definition needs: its output, or an internal one between two stages.
#[derive(Debug, Clone)]
pub struct PlannedLog {
    pub layout: Layout,
    /// The stream whose partitions this log's must share regions with, because a step commits its
    /// input position and its output in one region. `None` if the log can be placed anywhere.
    pub colocated_with: Option<Source>,
}

/// A definition, checked against its parents and cut into stages.
///
/// A stage ends wherever rows change partition, and before a second stateful operator. Rows that
/// change partition go to another region, and so cannot be part of their step's command. They are
/// sent ahead of it, with their input position as a sequence number, and the exchange drops
/// duplicates as it would for any writer.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// The last log is the definition's output. If the definition has no parents, clients write to
    /// the first.
    pub logs: Vec<PlannedLog>,
    pub stages: Vec<Stage>,
    /// A fingerprint of what the stored state means: keys, aggregates, types and windows. An edit
    /// that changes it cannot keep the state. It is stored in the catalog, so its wording must not
    /// change.
    pub state_fingerprint: Vec<String>,
    /// The same without the aggregates that the [precedent](crate::Precedent) lacks. An edit may add
    /// those, so this is what must equal the stored fingerprint.
    pub kept_fingerprint: Vec<String>,
    /// For each `aggregate` operator, its aggregates in the order in which they are stored.
    pub aggregates: Vec<Vec<StoredAggregate>>,
    /// The retention of the output.
    pub retention: Retention,

    /// Whether the definition starts from the rows that its parents already hold.
    pub backfills: bool,
}

impl Plan {
    /// Adds to both fingerprints.
    pub(crate) fn describe_state(&mut self, parts: impl IntoIterator<Item = String>) {
        for part in parts {
            self.state_fingerprint.push(part.clone());
            self.kept_fingerprint.push(part);
        }
    }
}
