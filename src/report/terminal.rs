//! Colours and tables for a terminal.

use std::fmt::Display;

use clap::builder::styling::{AnsiColor, Style};
use comfy_table::{CellAlignment, Table, presets};

use super::text;

/// Colours text, or leaves it plain.
#[derive(Debug, Clone, Copy, Default)]
pub struct Palette {
    pub colour: bool,
}

impl Palette {
    pub fn strong(self, text: impl Display) -> String {
        self.paint(Style::new().bold(), text)
    }

    pub fn faint(self, text: impl Display) -> String {
        self.paint(Style::new().dimmed(), text)
    }

    pub fn good(self, text: impl Display) -> String {
        self.paint(AnsiColor::Green.on_default().bold(), text)
    }

    pub fn doubtful(self, text: impl Display) -> String {
        self.paint(AnsiColor::Yellow.on_default().bold(), text)
    }

    pub fn bad(self, text: impl Display) -> String {
        self.paint(AnsiColor::Red.on_default().bold(), text)
    }

    fn paint(self, style: Style, text: impl Display) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.to_string() }
    }
}

/// The lines of an indented table. Columns of numbers are right-aligned.
pub fn table(header: &[String], rows: &[Vec<String>], palette: Palette) -> Vec<String> {
    let safe =
        |row: &[String]| row.iter().map(|cell| text::one_line(cell, 100)).collect::<Vec<_>>();
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(safe(header));
    table.add_rows(rows.iter().map(|row| safe(row)));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        let mut cells = rows.iter().filter_map(|row| row.get(index));
        let starts_a_number = |c: char| c.is_ascii_digit() || "+-±".contains(c);
        if cells.all(|cell| cell.chars().next().is_none_or(starts_a_number)) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    let mut lines: Vec<_> = table.lines().map(|line| line.trim_end().to_owned()).collect();
    if let Some(heading) = lines.first_mut() {
        *heading = palette.faint(&heading);
    }
    lines
}
