//! The table of workloads.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row as TableRow, Table, TableState};

use super::plain;
use crate::usage::{COLUMNS, Column, LIMITS, Listing, NOT_MEASURED, Row};
use gaugelet_util::text::printable;

const MIN_NAME_WIDTH: u16 = 16;
const KIND_WIDTH: u16 = 9;
/// The terminal's width from which the kind and the limits are shown too.
const WIDE: u16 = 120;
/// The columns that a narrow terminal loses, in that order, though empty ones go before any other.
const SPARED: [&str; 8] =
    ["pressure", "gpu-memory", "gpu", "tx", "rx", "write", "read", "throttled"];

fn width(column: &Column) -> u16 {
    (column.title.len() as u16).max(6)
}

pub fn fitting(room: u16, rows: &[&Row], listing: &Listing) -> Vec<&'static Column> {
    let mut columns = Vec::new();
    for column in &COLUMNS {
        columns.push(column);
        columns.extend(LIMITS.iter().filter(|limit| room >= WIDE && limit.key == column.key));
    }
    let has_figures = |key: &&str| {
        let mut of_key = COLUMNS.iter().filter(|column| column.key == *key);
        of_key.any(|column| rows.iter().any(|row| row.get(column).is_some()))
    };
    let mut spared = SPARED;
    spared.sort_by_cached_key(has_figures);
    let room = if room >= WIDE { room - KIND_WIDTH - 1 } else { room };
    for key in spared.into_iter().filter(|key| *key != listing.sort_key()) {
        let needed: u16 = columns.iter().map(|column| width(column) + 1).sum();
        columns.retain(|column| needed + MIN_NAME_WIDTH <= room || column.key != key);
    }
    columns
}

pub fn draw(
    frame: &mut Frame<'_>,
    area: Rect,
    columns: &[&'static Column],
    rows: &[&Row],
    selected: usize,
    listing: &Listing,
) {
    let is_wide = area.width >= WIDE;
    let fixed = is_wide.then_some(KIND_WIDTH).into_iter();
    let fixed: Vec<u16> = fixed.chain(columns.iter().map(|column| width(column))).collect();
    let name_width = area.width.saturating_sub(fixed.iter().map(|width| width + 1).sum());

    let title = |text: &'static str, is_sorted: bool| match is_sorted {
        true => Line::raw(text).cyan().underlined(),
        false => Line::raw(text),
    };
    let titles = columns.iter().map(|column| {
        title(column.title, listing.sort.is_some_and(|sort| sort.figure == column.figure))
            .right_aligned()
    });
    let header = [title("Name", listing.sort.is_none())].into_iter();
    let header = header.chain(is_wide.then(|| title("Kind", false))).chain(titles);

    let lines = rows.iter().map(|row| {
        let figures = columns.iter().map(|column| {
            let cell = Line::raw(column.spell_or_dash(row.get(column))).right_aligned();
            if row.get(column).is_some_and(|value| value > 0.0) { cell } else { cell.dim() }
        });
        let name = [name_cell(row, name_width.into())].into_iter();
        TableRow::new(name.chain(is_wide.then(|| plain(&row.kind))).chain(figures))
    });
    let table = Table::new(lines, [name_width].into_iter().chain(fixed).map(Constraint::Length))
        .header(TableRow::new(header).bold())
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(selected));
}

/// A row in trouble is red, and says why in at most half of the cell.
fn name_cell(row: &Row, width: usize) -> Line<'static> {
    let name = printable(&row.name);
    let troubles = row.troubles().join(" ");
    if troubles.is_empty() {
        return Line::raw(shortened(&name, width));
    }
    let name = shortened(&name, width.saturating_sub(troubles.len() + 1).max(width / 2));
    Line::from(vec![Span::raw(name + " "), Span::raw(troubles).bold()]).red()
}

/// Loses the middle, for names tend to differ at their ends.
fn shortened(name: &str, most: usize) -> String {
    let characters: Vec<char> = name.chars().collect();
    if characters.len() <= most || most < 3 {
        return name.to_owned();
    }
    let (start, end) = ((most - 1) / 2, characters.len() - most / 2);
    characters[..start].iter().chain(&['…']).chain(&characters[end..]).collect()
}

/// For a pipe. The name comes last, since it may hold spaces.
pub fn as_text(rows: &[&Row]) -> String {
    let line = |figures: [String; COLUMNS.len()], kind: &str, status: &str, name: &str| {
        let figures = figures.map(|figure| format!(" {figure:>10}")).concat();
        format!("{figures}  {:9}  {status:11}  {}\n", printable(kind), printable(name))
    };
    let keys = COLUMNS.each_ref().map(|column| column.key.to_owned());
    let header = line(keys, "kind", "status", "name");
    let lines = rows.iter().map(|row| {
        let figures = COLUMNS.each_ref().map(|column| column.spell_or_dash(row.get(column)));
        let troubles = row.troubles().join(",");
        let status = if troubles.is_empty() { NOT_MEASURED } else { &troubles };
        line(figures, &row.kind, status, &row.name)
    });
    [header].into_iter().chain(lines).collect()
}
