//! How the rows of a log can change after they have been written.

use std::time::Duration;

use runnel_model::{Name, time};
use serde::{Deserialize, Serialize};

/// An operator remembers an id for this much longer than its row can change, because the change may
/// wait in a log on its way.
const SETTLING_MARGIN: Duration = Duration::from_hours(24);

/// What a log's rows may do to earlier ones. The default is a log whose rows never change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Mutability {
    /// Whether rows may have ids, by which later rows replace or delete them.
    pub has_ids: bool,
    /// Whether a replaced row was right in its time, as in a table, and was not a mistake that has
    /// been corrected. A stored stream logs such versions as rows of their own.
    pub has_versions: bool,
    /// Whether a row may be replaced by a corrected one, as a window's is.
    pub corrects: bool,
    /// Whether such a correction may be withdrawn, as it is when it no longer passes a filter.
    pub withdraws: bool,
    /// Whether rows may be deleted, which subscribers see in the column `_deleted`.
    pub deletes: bool,
    pub has_tombstones: bool,
    pub implied: Implied,
    /// The columns that tell a changing row from the others, as far as they are known.
    pub key: Vec<Name>,
    /// How long after its last change a row can change again. `None` is for ever.
    pub settles_after: Option<Duration>,
}

/// The marks that follow from a row's values, and so are not stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Implied {
    #[default]
    Nothing,
    /// A row with no stored id has the id of its key.
    IdOfKey,
    /// A Kafka record with a key and no value is a tombstone.
    Tombstones,
}

impl Mutability {
    /// That of a log which Kafka producers write.
    pub fn of_kafka_records() -> Self {
        Self { has_tombstones: true, implied: Implied::Tombstones, ..Self::default() }
    }

    /// That of a log which has the rows of both.
    pub fn mixed_with(self, other: &Self) -> Self {
        let settles_after = match (self.has_ids, other.has_ids) {
            (true, true) => self.settles_after.zip(other.settles_after).map(|(a, b)| a.max(b)),
            (true, false) => self.settles_after,
            (false, _) => other.settles_after,
        };
        Self {
            has_ids: self.has_ids || other.has_ids,
            has_versions: self.has_versions || other.has_versions,
            corrects: self.corrects || other.corrects,
            withdraws: self.withdraws || other.withdraws,
            deletes: self.deletes || other.deletes,
            has_tombstones: self.has_tombstones || other.has_tombstones,
            settles_after,
            ..Self::default()
        }
    }

    /// That of a stored stream with these rows. It is a log of a table's versions, none of which
    /// replaces another. But it passes on corrections, and shows a withdrawn row as deleted.
    pub fn when_stored(&self) -> Self {
        let Self { deletes, has_tombstones, withdraws, .. } = *self;
        match self.has_versions {
            true => Self { deletes, has_tombstones, key: self.key.clone(), ..Self::default() },
            false => Self { deletes: deletes || withdraws, ..self.clone() },
        }
    }

    /// Notes an operator after which a row's correction may not arrive where the row did.
    pub fn allow_withdrawals(&mut self) {
        self.withdraws |= self.corrects;
    }

    /// How long an operator must remember an id. `None` if that is for ever, or there are no ids.
    pub fn id_lifetime_nanos(&self) -> Option<i64> {
        let settles_after = self.settles_after.filter(|_| self.has_ids)?;
        Some(time::nanos(settles_after).saturating_add(time::nanos(SETTLING_MARGIN)))
    }
}
