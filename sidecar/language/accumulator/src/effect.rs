use runnel_rows::RowId;

/// What a row does to an accumulator.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    /// Adds a row. If it has an id, it may be taken back later.
    Add(Option<RowId>),
    /// Takes back a row that was added with this id.
    Remove(RowId),
    /// Keeps such a row for good, and forgets what was needed to take it back.
    Settle(RowId),
}

impl Effect {
    /// How the number of rows changes.
    pub fn weight(self) -> i64 {
        match self {
            Self::Add(_) => 1,
            Self::Remove(_) => -1,
            Self::Settle(_) => 0,
        }
    }
}
