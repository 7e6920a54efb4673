//! The page's table of workloads.

use gaugelet_util::text::printable;
use maud::{Markup, html};

use super::query::Query;
use super::sparkline::sparkline;
use crate::usage::{COLUMNS, Column, Row, Series, Trends, Usage, View, trouble_notice};

/// Keeps the plugins and sources beneath the table within reach.
const DEFAULT_ROWS: usize = 50;
/// More would make the page too heavy to refresh. `/api/v1/usage` has them all.
const MAX_ROWS: usize = 1000;

pub fn section(view: &View, query: &Query, usage: &Usage) -> Markup {
    let chosen = query.listing.choose_for_screen(view);
    let limit = if query.is_long { MAX_ROWS } else { DEFAULT_ROWS };
    let shown = &chosen[..chosen.len().min(limit)];
    let trends = usage.trends(view, shown);
    let live = view.workloads.iter().filter(|row| !row.status.ended).count();
    let ended = chosen.iter().filter(|row| row.status.ended).count();
    html! {
        @if let Some(notice) = trouble_notice(&chosen) { p.down { (printable(&notice)) } }
        p.faint {
            (shown.len()) " of " (chosen.len()) " shown. The machine has " (live) " cgroups."
            @if ended > 0 {
                " " a href=(query.href_with(|next| next.listing.filter = "ended".to_owned())) {
                    (ended) " ended"
                } "."
            }
            @if !query.is_long && shown.len() < chosen.len() {
                " " a href=(query.href_with(|next| next.is_long = true)) { "Show more" }
            }
        }
        div.scroll {
            table #workloads {
                tr {
                    (heading(None, query))
                    @for column in &COLUMNS { (heading(Some(column), query)) }
                }
                @for (row, series) in shown.iter().zip(&trends.series) {
                    tr.sick[row.is_in_trouble()] {
                        (name_cell(row, query))
                        @if let Some(ending) = row.ending(&view.moment) {
                            td.ending colspan=(COLUMNS.len()) { (ending) }
                        } @else {
                            @for column in &COLUMNS { (cell(row, column, series, &trends)) }
                        }
                    }
                }
            }
        }
    }
}

/// A link that sorts by the column, or reverses the order. With no `column`, it is the name's.
fn heading(column: Option<&'static Column>, query: &Query) -> Markup {
    let listing = &query.listing;
    let is_sorted = listing.sort.map(|sort| sort.key) == column.map(|column| column.key);
    let href = query.href_with(|next| {
        next.listing.sort = column;
        next.listing.is_reversed = is_sorted && !listing.is_reversed;
    });
    // Names ascend by default, and figures descend.
    let is_ascending = column.is_none() != listing.is_reversed;
    let (order, arrow) = match (is_sorted, is_ascending) {
        (false, _) => (None, ""),
        (true, true) => (Some("ascending"), " ↑"),
        (true, false) => (Some("descending"), " ↓"),
    };
    html! {
        th.number[column.is_some()] title=[column.map(|column| column.meaning)] aria-sort=[order] {
            a href=(href) { (column.map_or("Name", |column| column.title)) (arrow) }
        }
    }
}

fn name_cell(row: &Row, query: &Query) -> Markup {
    let href = query.href_with(|next| next.workload = Some(row.uid.clone()));
    html! {
        td.text title=(printable(&row.path)) {
            a href=(href) { bdi { (printable(&row.name)) } }
            (words(row))
            @if row.status.seconds_since_oom_kill.is_some() { " " a.why href=(href) { "why?" } }
            small {
                (printable(&row.kind))
                @if let Some(image) = &row.image { " · " (printable(image)) }
            }
        }
    }
}

fn cell(row: &Row, column: &Column, series: &Series, trends: &Trends) -> Markup {
    let stretches = series.stretches(column.figure);
    let is_idle = stretches.iter().flatten().all(|(_, value)| *value == 0.0);
    html! {
        td.number.faint[is_idle] {
            (column.format_or_dash(row.get(column)))
            @if let Some(limit) = column.limit().and_then(|limit| row.get(limit)) {
                " " span.faint { "/ " (column.format(limit)) }
            }
            (sparkline(column, &stretches, trends))
        }
    }
}

/// Having ended is no trouble by itself.
pub fn words(row: &Row) -> Markup {
    html! { @for word in row.words() { " " span.word.down[word != "ended"] { (word) } } }
}
