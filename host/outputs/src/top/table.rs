//! The table of workloads.

use gaugelet_util::text::printable;
use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row as TableRow, Table, TableState};

use super::text::plain;
use crate::usage::{COLUMNS, Column, Listing, Row};

const MIN_NAME_WIDTH: u16 = 16;
const KIND_WIDTH: u16 = 9;
/// The terminal's width from which the kind and the limits are shown too.
const WIDE: u16 = 120;
/// The order in which a narrow terminal drops columns. Empty columns go before any other.
const DROP_ORDER: [&str; 8] =
    ["pressure", "gpu-memory", "gpu", "tx", "rx", "write", "read", "throttled"];

fn width(column: &Column) -> u16 {
    (column.title.len() as u16).max(6)
}

/// The columns that fit a terminal of width `room`. The sorted column always stays.
pub fn fitting_columns(mut room: u16, rows: &[&Row], listing: &Listing) -> Vec<&'static Column> {
    let is_wide = room >= WIDE;
    if is_wide {
        room -= KIND_WIDTH + 1;
    }
    let mut columns = Vec::new();
    for column in &COLUMNS {
        columns.push(column);
        if is_wide {
            columns.extend(column.limit());
        }
    }
    let has_figures = |key: &&str| {
        let mut of_key = COLUMNS.iter().filter(|column| column.key == *key);
        of_key.any(|column| rows.iter().any(|row| row.get(column).is_some()))
    };
    let mut drop_order = DROP_ORDER;
    drop_order.sort_by_cached_key(has_figures);
    for key in drop_order {
        let needed: u16 = columns.iter().map(|column| width(column) + 1).sum();
        if needed + MIN_NAME_WIDTH > room && key != listing.sort_key() {
            columns.retain(|column| column.key != key);
        }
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
    let title = |text: &'static str, is_sorted: bool| {
        if is_sorted { Line::raw(text).cyan().underlined() } else { Line::raw(text) }
    };
    let mut header = vec![title("Name", listing.sort.is_none())];
    let mut widths = Vec::new();
    if is_wide {
        header.push(title("Kind", false));
        widths.push(KIND_WIDTH);
    }
    for column in columns {
        let is_sorted = listing.sort.is_some_and(|sort| sort.figure == column.figure);
        header.push(title(column.title, is_sorted).right_aligned());
        widths.push(width(column));
    }
    // The name takes what is left.
    let name_width = area.width.saturating_sub(widths.iter().map(|width| width + 1).sum());
    widths.insert(0, name_width);

    let lines = rows.iter().map(|row| {
        let mut cells = vec![name_cell(row, name_width.into())];
        if is_wide {
            cells.push(plain(&row.kind));
        }
        cells.extend(columns.iter().map(|column| figure_cell(row, column)));
        TableRow::new(cells)
    });
    let table = Table::new(lines, widths.into_iter().map(Constraint::Length))
        .header(TableRow::new(header).bold())
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(selected));
}

fn figure_cell(row: &Row, column: &Column) -> Line<'static> {
    let value = row.get(column);
    let cell = Line::raw(column.format_or_dash(value)).right_aligned();
    if value.is_some_and(|value| value > 0.0) { cell } else { cell.dim() }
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

/// Cuts out the middle, because names tend to differ at their ends.
fn shortened(name: &str, width: usize) -> String {
    let characters: Vec<char> = name.chars().collect();
    if characters.len() <= width || width < 3 {
        return name.to_owned();
    }
    let start = (width - 1) / 2;
    let end = characters.len() - width / 2;
    characters[..start].iter().chain(&['…']).chain(&characters[end..]).collect()
}
