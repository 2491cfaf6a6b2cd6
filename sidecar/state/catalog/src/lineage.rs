//! An index from each stream's name to the definitions that read it.

use imbl::OrdSet;
use runnel_model::StreamName;

use crate::records::Definition;

/// Pairs of a parent and a child. The child is an `Option` only so that `None` can start the range
/// of a parent's children.
#[derive(Clone, Default)]
pub(crate) struct Lineage(pub(crate) OrdSet<(StreamName, Option<StreamName>)>);

impl Lineage {
    pub(crate) fn add(&mut self, child: &Definition) {
        self.0
            .extend(child.parents.iter().map(|parent| (parent.clone(), Some(child.name.clone()))));
    }

    pub(crate) fn remove(&mut self, child: &Definition) {
        for parent in &child.parents {
            self.0.remove(&(parent.clone(), Some(child.name.clone())));
        }
    }
}
