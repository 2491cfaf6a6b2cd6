//! What the input calls each column.

use runnel_model::{Invalid, Name};

/// A column's name in the input, and where in the input the column comes from.
#[derive(Debug, Clone, PartialEq)]
pub struct Heading {
    pub name: Name,
    /// Like `name`, but a nested value's keys are joined by dots instead of underscores.
    pub path: Name,
    /// How many objects enclose the value, not counting the record itself.
    pub depth: usize,
    pub origin: Origin,
    pub time_hints: TimeHints,
}

/// What a CSV file says about its times in lines other than the header.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TimeHints {
    /// This column's text in the rows of units under the header, such as `UTC`.
    pub unit: String,
    /// The time zone named in the preamble, which is the lines above the header.
    pub zone: Option<String>,
}

/// Where a column comes from. This affects whether it is taken for the time column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    /// An ordinary column of the record.
    Named,
    /// A first column with no name, as pandas writes its index.
    Index,
    /// A value of the JSON object that wraps the records.
    Wrapper,
}

impl Heading {
    pub fn new(name: Name) -> Self {
        Self {
            path: name.clone(),
            name,
            depth: 0,
            origin: Origin::Named,
            time_hints: TimeHints::default(),
        }
    }

    /// The heading of a column that has no name. `index` counts from 0.
    pub fn unnamed(index: usize) -> Result<Self, Invalid> {
        let origin = if index == 0 { Origin::Index } else { Origin::Named };
        Ok(Self { origin, ..Self::new(format!("column_{}", index + 1).parse()?) })
    }

    /// The heading of the value at this path of keys, which must not be empty.
    pub fn nested(keys: &[&str]) -> Result<Self, Invalid> {
        let path = keys.join(".").parse()?;
        Ok(Self { path, depth: keys.len() - 1, ..Self::new(keys.join("_").parse()?) })
    }

    /// Whether a user who gives `name` in an option means this column.
    pub fn is_called(&self, name: &Name) -> bool {
        self.name == *name
            || self.path == *name
            || self.path.contains(',') && self.name_in_flag() == **name
    }

    /// The name by which a flag refers to this column. Flags separate names with commas, so the
    /// name's own commas are left out.
    pub fn name_in_flag(&self) -> String {
        self.path.replace(',', "")
    }

    /// Whether `name` refers to this column, or to an object that encloses it.
    pub fn is_within(&self, name: &Name) -> bool {
        let rest = self.path.strip_prefix(&**name);
        self.is_called(name) || self.depth > 0 && rest.is_some_and(|rest| rest.starts_with('.'))
    }
}
