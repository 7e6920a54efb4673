//! Text that is safe to print: one line for the screen, and the whole table for a pipe.

use gaugelet_util::text::printable;
use ratatui::text::Line;

use crate::usage::{COLUMNS, NOT_MEASURED, Row};

/// Escapes control characters, because most text on the screen comes from containers.
pub fn plain(text: &str) -> Line<'static> {
    Line::raw(printable(text).into_owned())
}

/// The table for a pipe. The name comes last, because it may hold spaces.
pub fn as_text(rows: &[&Row]) -> String {
    let line = |figures: [String; COLUMNS.len()], kind: &str, status: &str, name: &str| {
        let figures = figures.map(|figure| format!(" {figure:>10}")).concat();
        format!("{figures}  {:9}  {status:11}  {}\n", printable(kind), printable(name))
    };
    let keys = COLUMNS.each_ref().map(|column| column.key.to_owned());
    let header = line(keys, "kind", "status", "name");
    let lines = rows.iter().map(|row| {
        let figures = COLUMNS.each_ref().map(|column| column.format_or_dash(row.get(column)));
        let troubles = row.troubles().join(",");
        let status = if troubles.is_empty() { NOT_MEASURED } else { &troubles };
        line(figures, &row.kind, status, &row.name)
    });
    [header].into_iter().chain(lines).collect()
}
