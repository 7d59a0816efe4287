//! Columns of text.

use std::fmt::{self, Display};

use console::{Alignment, measure_text_width, pad_str};

use super::escape;

pub struct Table {
    alignments: Vec<Alignment>,
    /// The first is the heading.
    rows: Vec<Vec<String>>,
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

impl Table {
    /// A heading that starts with `>` aligns its column to the right.
    pub fn new(headings: &[&str]) -> Self {
        let alignment = |heading: &&str| if heading.starts_with('>') { Alignment::Right } else { Alignment::Left };
        let names = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned());
        Self { alignments: headings.iter().map(alignment).collect(), rows: vec![names.collect()] }
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        self.rows.push(cells.iter().map(|cell| escape(&cell.to_string())).collect());
    }
}

/// With no newline at the end.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        let columns: Vec<_> = (0..self.alignments.len()).map(width).zip(&self.alignments).collect();
        let lines = self.rows.iter().map(|row| {
            let cells = row.iter().zip(&columns).map(|(cell, (width, side))| pad_str(cell, *width, **side, None));
            cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}
