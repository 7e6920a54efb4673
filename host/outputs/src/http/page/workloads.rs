//! The page's table of workloads, and the detail of one workload.

use gaugelet_manifest::units::format_size;
use gaugelet_model::snapshot::WorkloadId;
use gaugelet_util::text::printable;
use maud::{Markup, html};

use super::chart::chart;
use super::query::Query;
use crate::usage::{COLUMNS, Column, History, Processes, Row, Usage, View, trouble_notice};

/// Keeps the plugins and sources beneath the table within reach.
const DEFAULT_ROWS: usize = 50;
/// More would make the page too heavy to refresh. `/api/v1/usage` has them all.
const MAX_ROWS: usize = 1000;

pub fn section(view: &View, query: &Query, usage: &Usage) -> Markup {
    let chosen = query.listing.choose(view);
    let limit = if query.is_long { MAX_ROWS } else { DEFAULT_ROWS };
    let shown = &chosen[..chosen.len().min(limit)];
    let live = view.workloads.iter().filter(|row| !row.status.ended).count();
    html! {
        @if let Some(notice) = trouble_notice(&chosen) { p.down { (printable(&notice)) } }
        @if let Some(id) = query.detailed { (detail(id, view, query, usage)) }
        p.faint {
            (shown.len()) " of " (chosen.len()) " shown. The machine has " (live) " cgroups."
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
                @for row in shown { (table_row(row, usage.samples(row.id).as_ref(), query)) }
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

fn table_row(row: &Row, history: Option<&History>, query: &Query) -> Markup {
    html! {
        tr {
            td.text title=(printable(&row.path)) {
                a href=(query.href_with(|next| next.detailed = Some(row.id))) {
                    bdi { (printable(&row.name)) }
                }
                (troubles(row))
                small {
                    (printable(&row.kind))
                    @if let Some(image) = &row.image { " · " (printable(image)) }
                }
            }
            @for column in &COLUMNS { (cell(row, column, history)) }
        }
    }
}

fn cell(row: &Row, column: &Column, history: Option<&History>) -> Markup {
    let values = history.and_then(|history| history.figures.get(column.figure));
    let values = values.map(Vec::as_slice).unwrap_or_default();
    let is_idle = values.iter().flatten().all(|value| *value == 0.0);
    html! {
        td.number.faint[is_idle] {
            (column.format_or_dash(row.get(column)))
            @if let Some(limit) = column.limit().and_then(|limit| row.get(limit)) {
                " " span.faint { "/ " (column.format(limit)) }
            }
            @if let Some(history) = history { (chart(column, values, &history.seconds_ago)) }
        }
    }
}

fn troubles(row: &Row) -> Markup {
    html! { @for word in row.troubles() { " " span.down { (word) } } }
}

fn detail(id: WorkloadId, view: &View, query: &Query, usage: &Usage) -> Markup {
    let processes = usage.history(id).and_then(|history| history.processes);
    html! {
        section #detail {
            @if let Some(row) = view.workloads.iter().find(|row| row.id == id) {
                p {
                    b { bdi { (printable(&row.name)) } } (troubles(row))
                    br; (printable(&row.facts()))
                    br; span.faint { (printable(&row.path)) }
                }
                @if let Some(processes) = &processes { (process_table(processes)) }
            } @else {
                p { "It has ended." }
            }
            p { a href=(query.href_with(|next| next.detailed = None)) { "Close" } }
        }
    }
}

fn process_table(processes: &Processes) -> Markup {
    html! {
        table {
            caption { (processes.title(usize::MAX)) }
            tr { th.number { "PID" } th.number { "RSS" } th { "Name" } }
            @for process in &processes.largest {
                tr {
                    td.number { (process.pid) }
                    td.number { (format_size(process.rss_bytes)) }
                    td { bdi { (printable(&process.name)) } }
                }
            }
        }
    }
}
