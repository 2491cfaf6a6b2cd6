//! Turns an object into a row, with a column for each nested value.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use itertools::Itertools;
use runnel_model::{Invalid, invalid, limits};
use runnel_records::{Heading, Quoting, Rules, Span};

use crate::object::{Object, unquoted};

/// These two characters join keys into a path, and paths into a list. That is unambiguous, because
/// a name cannot hold a control character.
const KEY_END: char = '\u{1f}';
const PATH_END: char = '\u{1e}';

const WRAPPER_TOO_WIDE: &str =
    "the values beside the records are too many to be columns, or their names collide";

/// This is more than a stream's limit on columns, because some cells may still be dropped, or be
/// folded back into their object's JSON text.
const MAX_CELLS: usize = 2 * limits::COLUMNS;

/// The paths of the objects that are kept as JSON text, because flattening them would give too many
/// columns, or invalid or colliding names.
#[derive(Default)]
pub struct Unflattened {
    paths: HashSet<String>,
    /// Whether one of these objects had already been flattened in earlier rows of this pass.
    pub(crate) has_changed_late: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Row {
    pub(crate) headings: Arc<[Heading]>,
    pub(crate) text: String,
    pub(crate) spans: Vec<Span>,
}

pub(crate) struct Flattener<'a> {
    rules: &'a Rules,
    pub(crate) unflattened: &'a mut Unflattened,
    pub(crate) row: Row,
    /// The paths of the current row's cells.
    paths: String,
    /// The value that `paths` had when `row.headings` was last computed.
    last_paths: String,
    /// The paths of the nested values that have added a column to the stream.
    added: HashSet<String>,
    /// How many columns each object has added.
    added_by: HashMap<String, usize>,
}

impl<'a> Flattener<'a> {
    pub(crate) fn new(rules: &'a Rules, unflattened: &'a mut Unflattened) -> Self {
        Self {
            rules,
            unflattened,
            row: Row::default(),
            paths: String::new(),
            last_paths: String::new(),
            added: HashSet::new(),
            added_by: HashMap::new(),
        }
    }

    /// Flattens `object` into `self.row`. `left_out` is a value that gives no column, namely the
    /// array of records in a wrapper. It is recognised by its address.
    pub(crate) fn flatten(
        &mut self,
        object: &Object<'_>,
        left_out: Option<&str>,
        line: u64,
    ) -> Result<(), Invalid> {
        loop {
            self.row.text.clear();
            self.row.spans.clear();
            self.paths.clear();
            let fits = self.add_members(object, &mut String::new(), left_out, MAX_CELLS);
            if !fits.map_err(|cause| invalid!("line {line}{cause}"))? {
                return Err(invalid!("line {line}: over the limit of {} columns", limits::COLUMNS));
            }
            if self.paths == self.last_paths {
                return Ok(());
            }
            match self.headings().map_err(|cause| invalid!("line {line}: {cause}"))? {
                Some(headings) => {
                    self.row.headings = headings.into();
                    self.last_paths.clone_from(&self.paths);
                    return Ok(());
                }
                None => continue,
            }
        }
    }

    /// Adds the cells of each member. Returns false if it stopped because the row has more than
    /// `max_cells`. An error's message continues one that starts with the line number.
    fn add_members(
        &mut self,
        object: &Object<'_>,
        path: &mut String,
        left_out: Option<&str>,
        max_cells: usize,
    ) -> Result<bool, Invalid> {
        let parent_length = path.len();
        for (key, value) in &object.members {
            if left_out.is_some_and(|left_out| std::ptr::eq(left_out, *value)) {
                continue;
            }
            if key.contains([KEY_END, PATH_END]) {
                return Err(invalid!(": the name {key:?} holds a control character"));
            }
            path.truncate(parent_length);
            path.push_str(key.trim());
            if !(value.starts_with('{') && self.add_object(value, path, left_out)?) {
                self.add_cell(path, value)?;
            }
            if self.row.spans.len() > max_cells {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Adds the cells of a nested object. Returns false, having added nothing, if the object is to
    /// be kept as text.
    fn add_object(
        &mut self,
        text: &str,
        path: &mut String,
        left_out: Option<&str>,
    ) -> Result<bool, Invalid> {
        let holds_left_out =
            left_out.is_some_and(|inner| text.as_bytes().as_ptr_range().contains(&inner.as_ptr()));
        let Some(object) =
            (holds_left_out || self.may_flatten(path)).then(|| Object::nested(text)).flatten()
        else {
            return Ok(false);
        };
        let path_end = path.len();
        let text_end = self.row.text.len();
        let cells = self.row.spans.len();
        let paths_end = self.paths.len();
        // This is only an upper bound. `headings` finds out exactly which cells are new columns,
        // and runs only when the keys change.
        let max_cells = cells + limits::FLATTENED_COLUMNS + self.rules.target.columns.len();
        path.push(KEY_END);
        let fits = self.add_members(&object, path, left_out, max_cells)?;
        path.truncate(path_end);
        if !fits && holds_left_out {
            return Err(invalid!(": {WRAPPER_TOO_WIDE}"));
        }
        if !fits {
            self.row.text.truncate(text_end);
            self.row.spans.truncate(cells);
            self.paths.truncate(paths_end);
            self.keep_as_text(path);
        }
        Ok(fits)
    }

    /// Marks the object at this path to be kept as text. Returns false if it was marked already.
    fn keep_as_text(&mut self, object: &str) -> bool {
        if let Some(count) = self.added_by.remove(object) {
            self.unflattened.has_changed_late = true;
            for outer in ancestors(object) {
                self.added_by
                    .entry(outer.to_owned())
                    .and_modify(|added| *added = added.saturating_sub(count));
            }
        }
        self.unflattened.paths.insert(object.to_owned())
    }

    fn may_flatten(&self, path: &str) -> bool {
        let is_too_deep = path.matches(KEY_END).count() >= limits::FLATTENED_DEPTH;
        let name = path.to_lowercase().replace(KEY_END, "_");
        !is_too_deep
            && name.len() < limits::NAME_BYTES
            && !self.unflattened.paths.contains(path)
            && !self.rules.has_string_column(&name)
    }

    fn add_cell(&mut self, path: &str, value: &str) -> Result<(), Invalid> {
        let text = &mut self.row.text;
        let span = match value.as_bytes() {
            b"null" => Span::default(),
            [b'{' | b'[', ..] => Span::appended(text, value, Quoting::Text),
            [b'"', ..] => match unquoted(value) {
                Some(string) => Span::appended(text, &string, Quoting::Text),
                None => {
                    let name = path.replace(KEY_END, ".");
                    return Err(invalid!(
                        ", column {name:?}: the text has half of a surrogate pair"
                    ));
                }
            },
            _ => Span::appended(text, value, Quoting::Literal),
        };
        // The separator keeps the cells `1`, `23` from having the same digest as `12`, `3`.
        text.push(',');
        self.row.spans.push(span);
        self.paths.push_str(path);
        self.paths.push(PATH_END);
        Ok(())
    }

    /// Computes the headings of the current row. Returns `None` if more objects have to be kept as
    /// text, in which case the row must be flattened again.
    fn headings(&mut self) -> Result<Option<Vec<Heading>>, Invalid> {
        let paths = self.paths.split_terminator(PATH_END).collect_vec();
        let mut headings = Vec::with_capacity(paths.len());
        let mut first_with_name = HashMap::new();
        let mut to_stay_text = Vec::new();
        for path in &paths {
            match Heading::nested(&path.split(KEY_END).collect_vec()) {
                Ok(heading) => {
                    let first =
                        *first_with_name.entry(heading.name.clone()).or_insert(headings.len());
                    if let Some((other, _)) = headings.get(first) {
                        to_stay_text.extend([*other, *path].into_iter().filter_map(parent));
                    }
                    headings.push((*path, heading));
                }
                Err(cause) => to_stay_text.push(parent(path).ok_or(cause)?),
            }
        }

        let is_new = |(path, heading): &&(&str, Heading)| {
            heading.depth > 0
                && self.rules.stream_column(&heading.name).is_none()
                && !self.added.contains(*path)
        };
        let new_paths = headings.iter().filter(is_new).map(|(path, _)| *path).collect_vec();
        let counts = new_paths.iter().flat_map(|path| ancestors(path)).counts();
        let total = |object: &str| counts[object] + self.added_by.get(object).unwrap_or(&0);
        let too_wide =
            counts.keys().copied().filter(|object| total(object) > limits::FLATTENED_COLUMNS);
        // Give up on the innermost objects first, since those that enclose them may then fit.
        to_stay_text.extend(too_wide.max_set_by_key(|object| object.matches(KEY_END).count()));

        if to_stay_text.is_empty() {
            self.added.extend(new_paths.iter().map(|path| (*path).to_owned()));
            for (object, count) in counts {
                *self.added_by.entry(object.to_owned()).or_default() += count;
            }
            return Ok(Some(headings.into_iter().map(|(_, heading)| heading).collect()));
        }
        let to_stay_text = to_stay_text.into_iter().map(String::from).collect_vec();
        match to_stay_text.iter().filter(|object| self.keep_as_text(object)).count() {
            0 => Err(invalid!("{WRAPPER_TOO_WIDE}")),
            _ => Ok(None),
        }
    }
}

fn parent(path: &str) -> Option<&str> {
    path.rsplit_once(KEY_END).map(|(parent, _)| parent)
}

fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(parent(path), |path| parent(path))
}
