//! The page's tables of plugins, sources and push destinations.

use std::time::Duration;

use gaugelet_manifest::units::format_size;
use gaugelet_model::health::SourceReport;
use gaugelet_model::report::{HostStatus, PluginStatus};
use gaugelet_util::text::printable;
use maud::{Markup, html};

use crate::push::{Pusher, Tally};
use crate::usage::NOT_MEASURED;

/// Each table begins with a name and a state, and ends with the last error.
pub struct Section {
    title: &'static str,
    /// The headings of the columns in between.
    headings: Markup,
    rows: Vec<HealthRow>,
}

struct HealthRow {
    name: Markup,
    /// `None` before the first attempt.
    is_up: Option<bool>,
    cells: Markup,
    last_error: Option<String>,
}

/// Leaves out the sections that have no rows.
pub fn sections(status: &HostStatus, pusher: Option<&Pusher>) -> Vec<Section> {
    let tallies = pusher.map(Pusher::tallies).unwrap_or_default();
    let mut sections = vec![
        Section {
            title: "Plugins",
            headings: html! {
                (number_headings(&["Time", "Memory", "Series", "Restarts"]))
                th.text { "Permissions" }
                th { "Routes" }
            },
            rows: status.plugins.iter().map(plugin_row).collect(),
        },
        Section {
            title: "Sources",
            headings: number_headings(&["Time", "Rows", "Errors"]),
            rows: status.sources.iter().map(source_row).collect(),
        },
        Section {
            title: "Push",
            headings: number_headings(&["Sent", "Queued", "Dropped"]),
            rows: tallies.iter().map(|(name, tally)| destination_row(name, tally)).collect(),
        },
    ];
    sections.retain(|section| !section.rows.is_empty());
    sections
}

/// The link is relative, so that it works behind a proxy that adds a prefix.
pub fn route_link(route: &str) -> Markup {
    html! { a href={ "." (printable(route)) } { (printable(route)) } }
}

fn number_headings(titles: &[&str]) -> Markup {
    html! { @for title in titles { th.number { (title) } } }
}

fn plugin_row(plugin: &PluginStatus) -> HealthRow {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| NOT_MEASURED.to_owned());
    HealthRow {
        name: html! {
            (plugin.name)
            small { (printable(&plugin.version)) ", " (printable(&plugin.origin)) }
        },
        is_up: plugin.is_up,
        cells: html! {
            td.number { (or_dash(plugin.duration.map(format_milliseconds))) }
            td.number { (or_dash(plugin.memory_bytes.map(|bytes| format_size(bytes as u64)))) }
            td.number { (plugin.series_count()) }
            td.number { (plugin.restarts) }
            td.text {
                (permissions(&plugin.tables, &plugin.grants.as_toml()))
                @for line in &plugin.withheld_grants { small { "not granted: " (printable(line)) } }
            }
            td {
                (route_link(&format!("/metrics/{}", plugin.name)))
                @for route in &plugin.routes { br; (route_link(route)) }
            }
        },
        last_error: plugin.last_error.clone(),
    }
}

/// `grants` are lines of the config, such as `env = ["A"]`.
fn permissions(tables: &[String], grants: &[String]) -> Markup {
    let keys: Vec<_> = grants.iter().filter_map(|line| line.split(' ').next()).collect();
    html! {
        details {
            summary { @if keys.is_empty() { "no secrets" } @else { (keys.join(", ")) } }
            small { (format!("tables = {tables:?}")) }
            @for line in grants { small { (printable(line)) } }
        }
    }
}

fn source_row(source: &SourceReport) -> HealthRow {
    HealthRow {
        name: html! { (source.name) },
        is_up: Some(source.up),
        cells: html! {
            td.number { (format_milliseconds(Duration::from_secs_f64(source.duration_seconds))) }
            td.number { (source.rows) }
            td.number { (source.errors) }
        },
        last_error: source.last_error.clone(),
    }
}

fn destination_row(name: &str, tally: &Tally) -> HealthRow {
    HealthRow {
        name: html! { (printable(name)) },
        is_up: tally.is_up,
        cells: html! {
            td.number { (tally.sent) }
            td.number { (tally.queued.items) }
            td.number { (tally.overflowed + tally.rejected) }
        },
        last_error: tally.last_error.clone(),
    }
}

fn format_milliseconds(duration: Duration) -> String {
    format!("{:.1} ms", duration.as_secs_f64() * 1000.0)
}

impl Section {
    /// As in `Plugins: 4 up, 1 down`.
    pub fn overview(&self) -> Markup {
        let count = |is_up| self.rows.iter().filter(|row| row.is_up == Some(is_up)).count();
        html! {
            a href={ "#" (self.title) } { (self.title) } ": " (count(true)) " up"
            @if count(false) > 0 { ", " span.down { (count(false)) " down" } }
        }
    }

    pub fn table(&self) -> Markup {
        html! {
            h2 id=(self.title) { (self.title) }
            div.scroll {
                table {
                    tr { th { "Name" } th { "State" } (self.headings) th.text { "Last error" } }
                    @for row in &self.rows {
                        tr {
                            td.name { (row.name) }
                            @match row.is_up {
                                Some(true) => td.up { "up" },
                                Some(false) => td.down { "down" },
                                None => td.new { "new" },
                            }
                            (row.cells)
                            td.text { (printable(row.last_error.as_deref().unwrap_or_default())) }
                        }
                    }
                }
            }
        }
    }
}
