use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::escape::printable;

/// Rows that are buffered and then drawn together, so that their columns line up.
#[derive(Default)]
pub(super) struct Table {
    /// The cells of each line, starting with the header.
    lines: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn push<'a>(&mut self, cells: impl Iterator<Item = &'a str>) {
        self.lines.push(cells.map(|cell| printable(cell, &[])).collect());
    }

    pub(super) fn line_count(&self) -> usize {
        self.lines.len()
    }

    /// Draws the table, and empties it.
    pub(super) fn draw(&mut self, out: &mut impl Write) -> io::Result<()> {
        let lines = std::mem::take(&mut self.lines);
        let Some(header) = lines.first() else { return Ok(()) };
        let width =
            |column: usize| lines.iter().map(|line| line[column].width()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..header.len()).map(width).collect();
        let rule: String =
            widths.iter().flat_map(|width| ["+".into(), "-".repeat(*width)]).collect();
        for (index, line) in lines.iter().enumerate() {
            if index <= 1 {
                writeln!(out, "{rule}+")?;
            }
            for (cell, width) in line.iter().zip(&widths) {
                write!(out, "|{}{cell}", " ".repeat(width - cell.width()))?;
            }
            writeln!(out, "|")?;
        }
        writeln!(out, "{rule}+")
    }
}
