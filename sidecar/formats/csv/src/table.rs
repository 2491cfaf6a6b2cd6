//! Tracks the current header, and classifies each line beneath it.

use std::{iter, sync::Arc};

use itertools::Itertools;
use runnel_inference::time;
use runnel_model::{Invalid, invalid};
use runnel_records::{Heading, Rules, TimeHints, excerpt};

use crate::{
    layout::Layout,
    line::{CellKind, Line, is_comment, usual_kind},
    names::{headings, names},
    role::{Role, RowShape},
    split::Split,
};

pub(crate) struct Table {
    pub(crate) headings: Arc<[Heading]>,
    shape: RowShape,
    /// The number of cells in the header, including empty ones at its end.
    header_cells: usize,
    has_rows: bool,
    /// Whether the header was guessed from the first few lines of a pipe, which may yet turn out to
    /// be a preamble.
    is_provisional: bool,
}

impl Table {
    pub(crate) fn new(
        layout: &Layout,
        has_seen_enough: bool,
        rules: &Rules,
    ) -> Result<Self, Invalid> {
        let header = layout.header();
        let rows = layout
            .beneath()
            .filter(|line| line.has_values() && line.cells.len() >= header.width())
            .collect_vec();
        let names = names(layout, &rows, rules);
        let kinds = (0..names.len()).map(|index| usual_kind(&rows, index)).collect_vec();
        let named_time = (0..names.len())
            .find(|index| kinds[*index].is_time() && time::is_time_name(&names[*index], rules));
        let time_column = named_time.or(kinds.iter().position(|kind| *kind == CellKind::Time));
        let mut headings = headings(header.number, &names)?;
        add_time_hints(&mut headings, layout, time_column);

        let shape = RowShape { names, kinds, time_column };
        let is_chosen = rules.options.header_line.is_some();
        if let Some(row) = layout
            .above()
            .iter()
            .find(|line| !is_chosen && !line.is_comment && shape.is_clearly_a_row(line))
        {
            return Err(invalid!(
                "line {} looks like data, but the header is on line {}; to leave out what is above the header, give --header-line",
                row.number,
                header.number
            ));
        }
        Ok(Self {
            headings: headings.into(),
            is_provisional: !has_seen_enough && !is_chosen && time_column.is_none(),
            shape,
            header_cells: header.cells.len(),
            has_rows: false,
        })
    }

    /// Classifies the next line. If it is a new header, the table switches to its columns.
    pub(crate) fn role(&mut self, split: Split<'_>, rules: &Rules) -> Result<Role, Invalid> {
        let role = match self.is_surely_a_row(split, rules) {
            true => Role::Row,
            false => self.examine(split, rules)?,
        };
        match role {
            Role::Row => self.has_rows = true,
            Role::RepeatedHeader | Role::NewHeader => self.has_rows = false,
            Role::Blank | Role::Skipped(_) | Role::Ragged(_) => {}
        }
        Ok(role)
    }

    /// The fast path, which nearly every row passes. Other lines go to `examine`.
    fn is_surely_a_row(&self, split: Split<'_>, rules: &Rules) -> bool {
        let RowShape { names, kinds, time_column } = &self.shape;
        let extra = split.spans.get(names.len()..);
        if !extra.is_some_and(|extra| extra.iter().all(|span| span.range().is_empty())) {
            return false;
        }
        let Some(time) = time_column.map(|index| split.cell(index)) else {
            let is_name =
                |(cell, name): (&str, &String)| cell.is_empty() || cell.eq_ignore_ascii_case(name);
            let has_label = kinds[0].is_value() && split.cell(0).starts_with(char::is_alphabetic);
            return self.has_rows
                && !(self.is_provisional
                    || has_label
                    || is_comment(split)
                    || iter::zip(split.cells(), names).all(is_name));
        };
        let is_digit = |char: char| char.is_ascii_digit();
        time.starts_with(is_digit) && (time.ends_with(is_digit) || time.ends_with('Z'))
            || time::is_dated(time, rules)
    }

    fn examine(&mut self, split: Split<'_>, rules: &Rules) -> Result<Role, Invalid> {
        let line = Line::new(split, rules);
        let width = self.shape.names.len();
        // A column with no name may get its first value in any row, and is added then.
        let may_widen = line.cells.len() == self.header_cells;
        let fits = line.cells.len() >= width && (line.width() <= width || may_widen);
        // A line of only separators is blank, unless they are the quoted content of a cell in a
        // full row.
        if line.width() == 0 && (!fits || split.cells().all(|cell| cell.trim().is_empty())) {
            return Ok(Role::Blank);
        }
        self.check_provisional(&line)?;
        match self.shape.other_role(&line, fits, !self.has_rows) {
            Some(Role::NewHeader) => self.start_again(&line).map(|()| Role::NewHeader),
            Some(role) => Ok(role),
            None if fits => self.widen(line.width()).map(|()| Role::Row),
            None => Ok(Role::Ragged(invalid!(
                "line {} has {} cells, but the header has {width}; if the header is another line, give --header-line",
                line.number,
                line.cells.len()
            ))),
        }
    }

    fn check_provisional(&mut self, line: &Line) -> Result<(), Invalid> {
        const MAX_PREAMBLE_LINES: u64 = 100;
        self.is_provisional &= line.number < MAX_PREAMBLE_LINES;
        let is_new_time_name = |cell: &str| {
            cell.len() > 1
                && time::is_plain_time_name(cell)
                && !self.shape.names.iter().any(|name| name.eq_ignore_ascii_case(cell))
        };
        if self.is_provisional
            && self.has_rows
            && !line.has_values()
            && line.filled_cells().any(is_new_time_name)
        {
            let number = line.number;
            return Err(invalid!(
                "line {number} looks like the header, but the lines above came first and were taken for the table; give --header-line {number}, or that of the true header"
            ));
        }
        Ok(())
    }

    fn widen(&mut self, width: usize) -> Result<(), Invalid> {
        if width > self.shape.names.len() {
            let added: Vec<_> = (self.headings.len()..width).map(Heading::unnamed).try_collect()?;
            self.headings = self.headings.iter().cloned().chain(added).collect();
            self.shape.names.resize(width, String::new());
            self.shape.kinds.resize(width, CellKind::Blank);
        }
        Ok(())
    }

    /// Switches to the columns of a later header, as in files that were concatenated.
    fn start_again(&mut self, header: &Line) -> Result<(), Invalid> {
        let names = header.cells[..header.width()].to_vec();
        let old = &self.shape;
        let old_indexes = names
            .iter()
            .map(|name| old.names.iter().position(|own| own.eq_ignore_ascii_case(name)))
            .collect_vec();
        self.shape = RowShape {
            kinds: old_indexes
                .iter()
                .map(|index| index.map_or(CellKind::Blank, |index| old.kinds[index]))
                .collect(),
            time_column: old_indexes
                .iter()
                .position(|index| *index == old.time_column)
                .or(old.time_column),
            names,
        };
        self.headings = headings(header.number, &self.shape.names)?.into();
        self.header_cells = header.cells.len();
        Ok(())
    }
}

fn add_time_hints(headings: &mut [Heading], layout: &Layout, time_column: Option<usize>) {
    let is_above_rows = |line: &&Line| time_column.is_some_and(|index| !line.kind(index).is_time());
    let unit_rows = layout.beneath().take_while(is_above_rows).collect_vec();
    let next_lines = layout.above().iter().skip(1).map(|line| &line.cells[..]).chain([&[][..]]);
    let zone = iter::zip(layout.above(), next_lines)
        .find_map(|(line, next)| time::zone_note(&line.cells, next));
    for (index, heading) in headings.iter_mut().enumerate() {
        let unit = unit_rows.iter().map(|line| excerpt(line.cell(index))).join(" ");
        heading.time_hints = TimeHints { unit: excerpt(&unit).into(), zone: zone.clone() };
    }
}
