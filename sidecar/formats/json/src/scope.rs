//! Adds the values of a wrapper object to each of the records inside it.

use std::{collections::HashSet, sync::Arc};

use runnel_model::{Invalid, Name};
use runnel_records::{Heading, Origin, Quoting, Rules, Span};

use crate::flatten::Row;

/// What the objects inside one wrapper share.
#[derive(Default)]
pub(crate) struct Scope<'a> {
    /// The rest of the user's `records` path from here. It is empty if these objects are the
    /// records.
    pub(crate) records_path: Option<&'a str>,
    pub(crate) depth: usize,
    /// The values of all the wrappers around these objects.
    outer: Row,
    /// A cache of the last record's own headings, and of those followed by the wrappers' headings.
    last_headings: Option<[Arc<[Heading]>; 2]>,
}

impl<'a> Scope<'a> {
    pub(crate) fn outermost(records_path: Option<&'a str>) -> Self {
        Self { records_path, ..Self::default() }
    }

    /// Returns the scope inside a wrapper that is in this scope. `wrapper` holds the wrapper's own
    /// values.
    pub(crate) fn inner(
        &mut self,
        mut wrapper: Row,
        records_path: Option<&'a str>,
        rules: &Rules,
    ) -> Result<Self, Invalid> {
        let headings = self.complete(&mut wrapper)?;
        // These values are copied into every record, so leave out nulls and the text of dropped
        // columns.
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

    /// Appends the wrappers' values to `row`, and returns the headings of the whole row.
    pub(crate) fn complete(&mut self, row: &mut Row) -> Result<Arc<[Heading]>, Invalid> {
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
