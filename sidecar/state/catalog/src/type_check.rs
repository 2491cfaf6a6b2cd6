//! Changing a column to a type that only some values survive, while clients write to it.
//!
//! 1. The catalog records a [`TypeCheck`]. A writer that sees it, and has a value that would be rounded,
//!    ends the check before it writes.
//! 2. Each partition is *guarded*: it takes no such values from a writer that had not seen the check.
//! 3. The stored values are read.
//! 4. The catalog changes the type, unless the check has ended.
//!
//! A check that is abandoned holds up no write. For a definition's output, the stored values are only
//! read. A row that comes after that is converted to what the edited definition would have computed.

use std::sync::Arc;

use itertools::Itertools;
use runnel_error::{Error, Result, error};
use runnel_model::{Column, Id};

use crate::{
    draft::Draft,
    records::{Origin, Stream, TypeCheck},
};

/// A stream as it was before a change of types, and those columns in their new types whose values
/// may not all convert.
pub struct Rounding {
    pub stream: Arc<Stream>,
    pub columns: Vec<Column>,
}

impl Rounding {
    /// Whether clients write the stream, so that the change needs a [`TypeCheck`].
    pub fn has_writers(&self) -> bool {
        matches!(self.stream.origin, Origin::Written { .. })
    }
}

impl Draft {
    /// The changes of type in this draft that only some values survive.
    pub fn may_round(&self) -> Vec<Rounding> {
        let rounding = self.edited_streams().map(|(old, new)| {
            let pairs = old.layout.schema.kinds().zip(new.layout.schema.columns());
            let columns = pairs.filter(|(kind, column)| kind.may_round_in(column.kind));
            let columns = columns.map(|(_, column)| column.clone()).collect_vec();
            Rounding { stream: old.clone(), columns }
        });
        rounding.filter(|rounding| !rounding.columns.is_empty()).collect()
    }

    /// Records a check for `rounding`, unless there is one already. Returns its id.
    pub fn begin_type_check(&mut self, Rounding { stream, columns }: &Rounding) -> Result<Id> {
        let stream = self.streams.get(stream.id).ok_or_else(|| overtaken(stream))?.clone();
        if let Some(check) = stream.type_check.as_ref().filter(|check| check.columns == *columns) {
            return Ok(check.id);
        }
        let id = self.next_id();
        let type_check = Some(TypeCheck { id, columns: columns.clone() });
        self.put(Stream { type_check, ..(*stream).clone() });
        Ok(id)
    }

    /// Ends the stream's check, if it has one.
    pub fn end_type_check(&mut self, stream: Id) {
        if let Some(stream) = self.streams.get(stream) {
            self.put(Stream { type_check: None, ..(**stream).clone() });
        }
    }

    /// Fails if this draft may round what clients write, unless a check that has `passed` covers
    /// that, and has not ended.
    pub fn require_type_checks(&self, passed: &[Id]) -> Result<()> {
        let is_checked = |Rounding { stream, columns }: &Rounding| {
            let check = stream.type_check.as_ref();
            check.is_some_and(|check| passed.contains(&check.id) && check.columns == *columns)
        };
        let mut written = self.may_round().into_iter().filter(Rounding::has_writers);
        written
            .find(|rounding| !is_checked(rounding))
            .map_or(Ok(()), |unchecked| Err(overtaken(&unchecked.stream)))
    }
}

fn overtaken(stream: &Stream) -> Error {
    error!(Unavailable, "{} changed while its values were checked; try again", stream.name)
}
