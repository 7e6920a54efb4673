//! One workload's own view: why it was OOM-killed, its charts, its processes and its events.

use gaugelet_manifest::units::format_size;
use gaugelet_util::text::printable;
use maud::{Markup, html};

use super::chart::figure;
use super::query::Query;
use super::workloads::words;
use crate::usage::{Detail, EventKind, Processes, SPANS, clock};

const MAX_LISTED_EVENTS: usize = 20;

pub fn section(detail: &Detail, query: &Query) -> Markup {
    let Detail { workload, moment, .. } = detail;
    let charts = detail.charts();
    html! {
        h2 { bdi { (printable(&workload.name)) } (words(workload)) }
        @if let Some(oom) = &detail.oom { p #why { (printable(&oom.text)) } }
        p { (printable(&workload.facts(moment))) br; small { (printable(&workload.path)) } }
        div.spans {
            nav.buttons aria-label="Span" {
                (span_link("fit", None, query))
                @for (label, seconds) in SPANS { (span_link(label, Some(seconds), query)) }
            }
            span.faint { (clock::full(detail.from)) " to " (clock::short(detail.to, detail.from)) }
        }
        @if charts.is_empty() { p { "There are no readings of it in this span." } }
        div.charts { @for chart in &charts { (figure(chart, detail)) } }
        div.lists {
            @if let Some(processes) = &detail.processes { (process_tables(processes, detail)) }
            @if !detail.events.is_empty() { (event_table(detail, query)) }
        }
    }
}

fn span_link(label: &str, span: Option<f64>, query: &Query) -> Markup {
    html! {
        a href=(query.href_with(|next| next.span = span))
            aria-current=[(query.span == span).then_some("true")] { (label) }
    }
}

fn process_tables(processes: &Processes, detail: &Detail) -> Markup {
    let time = clock::short(processes.time, detail.moment.time);
    html! {
        table #processes {
            caption { b { (processes.title(usize::MAX)) } span.faint { " at " (time) } }
            tr { th.number { "PID" } th.number { "RSS" } th { "Name" } }
            @for process in &processes.largest {
                tr {
                    td.number { (process.pid) }
                    td.number { (format_size(process.rss_bytes)) }
                    td { bdi { (printable(&process.name)) } }
                }
            }
        }
        @if !processes.on_gpus.is_empty() {
            table #gpu-processes {
                caption { b { "On GPUs" } }
                tr { th.number { "PID" } th.number { "GPU" } th.number { "GPU mem" } th { "Name" } }
                @for process in &processes.on_gpus {
                    tr {
                        td.number { (process.pid) }
                        @for figure in process.figures() { td.number { (figure) } }
                        td { bdi { (printable(&process.name)) } }
                    }
                }
            }
        }
    }
}

/// Each time leads to the table of all workloads at that moment.
fn event_table(detail: &Detail, query: &Query) -> Markup {
    let href = |time| query.href_with(|next| (next.workload, next.at) = (None, Some(time)));
    html! {
        table #events {
            caption { b { "Events" } span.faint { ", newest first" } }
            @for event in detail.events.iter().rev().take(MAX_LISTED_EVENTS) {
                tr {
                    td.number {
                        a href=(href(event.time)) title="All workloads at this time" {
                            (clock::short(event.time, detail.moment.time))
                        }
                    }
                    td.down[event.kind == EventKind::OomKill] { (event.text) }
                }
            }
        }
    }
}
