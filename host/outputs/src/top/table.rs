//! The table of workloads.

use gaugelet_util::text::printable;
use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row as TableRow, Table, TableState};

use super::text::plain;
use crate::usage::{COLUMNS, Column, Listing, Moment, Row};

const MIN_NAME_WIDTH: u16 = 16;
const KIND_WIDTH: u16 = 9;
/// The terminal's width from which the kind and the limits are shown too.
const WIDE: u16 = 120;
/// The order in which a narrow terminal drops columns. Empty columns go before any other.
const DROP_ORDER: [&str; 8] =
    ["gpu-memory", "tx", "rx", "write", "read", "gpu", "throttled", "pressure"];

/// The columns that fit the terminal.
pub struct Layout<'a> {
    listing: &'a Listing,
    is_wide: bool,
    /// Zero if no row has a status.
    status_width: u16,
    columns: Vec<&'static Column>,
}

fn width(column: &Column) -> u16 {
    (column.title.len() as u16).max(6)
}

impl<'a> Layout<'a> {
    /// For a terminal of width `room`. The sorted column always stays.
    pub fn fitting(room: u16, rows: &[&Row], listing: &'a Listing) -> Layout<'a> {
        let is_wide = room >= WIDE;
        let longest = rows.iter().map(|row| row.words().join(" ").len() as u16).max().unwrap_or(0);
        let status_width = if longest == 0 { 0 } else { longest.max(6).min(room / 3) };
        let limits = |column: &Column| column.limit().filter(|_| is_wide);
        let columns = COLUMNS.iter().flat_map(|column| [Some(column), limits(column)]);
        let mut layout =
            Layout { listing, is_wide, status_width, columns: columns.flatten().collect() };
        let has_figures = |key: &&str| {
            let mut of_key = COLUMNS.iter().filter(|column| column.key == *key);
            of_key.any(|column| rows.iter().any(|row| row.get(column).is_some()))
        };
        let mut drop_order = DROP_ORDER;
        drop_order.sort_by_cached_key(has_figures);
        for key in drop_order {
            if layout.name_width(room) < MIN_NAME_WIDTH && key != listing.sort_key() {
                layout.columns.retain(|column| column.key != key);
            }
        }
        layout
    }

    /// Of the columns after the name.
    fn widths(&self) -> impl Iterator<Item = u16> {
        let texts = [self.status_width, if self.is_wide { KIND_WIDTH } else { 0 }];
        let figures = self.columns.iter().map(|column| width(column));
        texts.into_iter().filter(|width| *width > 0).chain(figures)
    }

    /// The name takes what is left.
    fn name_width(&self, room: u16) -> u16 {
        room.saturating_sub(self.widths().map(|width| width + 1).sum())
    }

    fn header(&self) -> TableRow<'static> {
        let title = |text: &'static str, is_sorted: bool| {
            if is_sorted { Line::raw(text).cyan().underlined() } else { Line::raw(text) }
        };
        let mut header = vec![title("Name", self.listing.sort.is_none())];
        header.extend((self.status_width > 0).then(|| title("Status", false)));
        header.extend(self.is_wide.then(|| title("Kind", false)));
        for column in &self.columns {
            let is_sorted = self.listing.sort.is_some_and(|sort| sort.figure == column.figure);
            header.push(title(column.title, is_sorted).right_aligned());
        }
        TableRow::new(header).bold()
    }

    fn row(&self, row: &Row, name_width: u16) -> TableRow<'static> {
        let mut cells = vec![Line::raw(shortened(&printable(&row.name), name_width.into()))];
        cells.extend((self.status_width > 0).then(|| Line::raw(row.words().join(" "))));
        cells.extend(self.is_wide.then(|| plain(&row.kind)));
        if !row.status.ended {
            cells.extend(self.columns.iter().map(|column| figure_cell(row, column)));
        }
        match (row.is_in_trouble(), row.status.ended) {
            (true, _) => TableRow::new(cells).red().bold(),
            (false, true) => TableRow::new(cells).dim(),
            (false, false) => TableRow::new(cells),
        }
    }

    pub fn draw(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        rows: &[&Row],
        selected: usize,
        moment: &Moment,
    ) {
        let name_width = self.name_width(area.width);
        let widths = [name_width].into_iter().chain(self.widths()).map(Constraint::Length);
        let table = Table::new(rows.iter().map(|row| self.row(row, name_width)), widths)
            .header(self.header())
            .row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(selected));

        // An ended workload has how and when it ended in place of its figures.
        let figures_width = self.columns.iter().map(|column| width(column) + 1).sum::<u16>() - 1;
        let figures_width = figures_width.min(area.width);
        for (row, line) in rows.iter().zip(area.rows().skip(1)) {
            if let Some(ending) = row.ending(moment) {
                let figures =
                    Rect { x: line.right() - figures_width, width: figures_width, ..line };
                // The last part, which says how long ago that was, is the first to go.
                let is_long = ending.len() > figures_width.into();
                let cut = ending.rsplit_once(", ").filter(|_| is_long);
                frame.render_widget(plain(cut.map_or(&ending, |(start, _)| start)), figures);
            }
        }
    }
}

fn figure_cell(row: &Row, column: &Column) -> Line<'static> {
    let value = row.get(column);
    let cell = Line::raw(column.format_or_dash(value)).right_aligned();
    if value.is_some_and(|value| value > 0.0) { cell } else { cell.dim() }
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
