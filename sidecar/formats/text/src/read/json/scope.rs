//! What the objects inside one wrapper have in common.

use std::{collections::HashSet, sync::Arc};

use runnel_model::{Invalid, Name};

use super::flatten::Row;
use crate::read::{
    Rules,
    chunk::{Heading, Origin, Quoting, Span},
};

#[derive(Default)]
pub(super) struct Scope<'a> {
    /// Where the user has said their records are. Empty if they are the records.
    pub(super) records_path: Option<&'a str>,
    pub(super) depth: usize,
    /// The values of the wrappers around them.
    outer: Row,
    /// The last record's own headings, and those with the wrappers' after them.
    last_headings: Option<[Arc<[Heading]>; 2]>,
}

impl<'a> Scope<'a> {
    pub(super) fn outermost(records_path: Option<&'a str>) -> Self {
        Self { records_path, ..Self::default() }
    }

    /// The scope inside a wrapper of this one, whose own values are `wrapper`.
    pub(super) fn inner(
        &mut self,
        mut wrapper: Row,
        records_path: Option<&'a str>,
        rules: &Rules,
    ) -> Result<Self, Invalid> {
        let headings = self.complete(&mut wrapper)?;
        // Every record gets a copy, so it holds no more than it must.
        let mut outer = Row::default();
        let mut kept = Vec::new();
        for (heading, span) in
            headings.iter().zip(wrapper.spans).filter(|(_, span)| span.quoting != Quoting::Null)
        {
            let is_dropped = rules.settings.drop.iter().any(|name| heading.is_within(name));
            let text = if is_dropped { "" } else { &wrapper.text[span.range()] };
            outer.spans.push(Span::appended(&mut outer.text, text, span.quoting));
            kept.push(heading.clone());
        }
        outer.headings = kept.into();
        Ok(Self { records_path, depth: self.depth + 1, outer, last_headings: None })
    }

    /// Appends the wrappers' values to `row`, and gives the headings for all of it.
    pub(super) fn complete(&mut self, row: &mut Row) -> Result<Arc<[Heading]>, Invalid> {
        if self.outer.spans.is_empty() {
            return Ok(row.headings.clone());
        }
        row.spans.extend(self.outer.spans.iter().map(|span| span.shifted(row.text.len())));
        row.text.push_str(&self.outer.text);
        if let Some([own, all]) = &self.last_headings
            && Arc::ptr_eq(own, &row.headings)
        {
            return Ok(all.clone());
        }
        let mut all = row.headings.to_vec();
        let mut taken: HashSet<Name> = all.iter().map(|heading| heading.name.clone()).collect();
        for heading in self.outer.headings.iter() {
            let mut heading = Heading { origin: Origin::Wrapper, ..heading.clone() };
            while !taken.insert(heading.name.clone()) {
                heading.name = format!("outer_{}", heading.name).parse()?;
                heading.path = format!("outer_{}", heading.path).parse()?;
            }
            all.push(heading);
        }
        Ok(self.last_headings.insert([row.headings.clone(), all.into()])[1].clone())
    }
}
