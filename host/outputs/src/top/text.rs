//! Text that is safe to print: one line for the screen, and the whole table for a pipe.

use gaugelet_util::text::printable;
use ratatui::text::{Line, Span};

use crate::usage::{COLUMNS, NOT_MEASURED, Row};

/// Escapes control characters, because most text on the screen comes from containers.
pub fn plain(text: &str) -> Line<'static> {
    Line::raw(printable(text).into_owned())
}

/// ratatui can wrap text too, but does not say how many lines that takes.
pub fn wrapped(text: &str, width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::<String>::new();
    for word in printable(text).split(' ') {
        match lines.last_mut() {
            Some(line) if Span::raw(&**line).width() + Span::raw(word).width() < width => {
                *line += &format!(" {word}");
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines.into_iter().map(Line::raw).collect()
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
        let words = row.words().join(",");
        let status = if words.is_empty() { NOT_MEASURED } else { &words };
        line(figures, &row.kind, status, &row.name)
    });
    [header].into_iter().chain(lines).collect()
}
