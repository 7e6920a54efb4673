//! The whole page: its head, its notices and its sections.

use std::sync::LazyLock;

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use gaugelet_model::report::{HostStatus, Reporter};
use gaugelet_util::text::{hostname, printable};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::health::{self, Section, route_link};
use super::query::Query;
use super::time_bar::time_bar;
use super::{detail, workloads};
use crate::push::Pusher;
use crate::usage::{Detail, UNKNOWN_WORKLOAD, Usage, View};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

/// The content security policy. It lets only `SCRIPT` run, and nothing be fetched from other sites.
pub static POLICY: LazyLock<String> = LazyLock::new(|| {
    format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'unsafe-inline'; connect-src 'self'; \
         img-src data:; form-action 'self'; base-uri 'none'",
        BASE64_STANDARD.encode(Sha256::digest(SCRIPT))
    )
});

/// Blocks on the history.
pub fn render(
    reporter: &dyn Reporter,
    usage: &Usage,
    pusher: Option<&Pusher>,
    query: &str,
) -> (StatusCode, String) {
    let query = Query::parse(query);
    let status = reporter.status();
    let body = match &query.workload {
        None => Some(table_body(&status, usage, pusher, &query)),
        Some(id) => usage.detail(id, query.at, query.span).map(|one| detail_body(&one, &query)),
    };
    let code = match (&body, &query.error) {
        (None, _) => StatusCode::NOT_FOUND,
        (_, Some(_)) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    let title = format!("Gaugelet on {}", printable(&hostname()));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { (title) }
                link rel="icon" href="data:,";
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { (title) }
                    span.faint { (env!("CARGO_PKG_VERSION")) }
                    nav {
                        (route_link("/metrics")) " · "
                        (route_link("/api/v1/metrics")) " · "
                        (route_link("/api/v1/usage")) " · "
                        (route_link("/api/v1/reports"))
                    }
                }
                p #lost .down role="alert" hidden {
                    "The daemon does not answer, so these figures are old."
                }
                @if let Some(label) = &status.replay {
                    p.down { "This is a replay, and not this machine: " (printable(label)) }
                }
                @if let Some(body) = body {
                    (body)
                    @if code == StatusCode::OK { script { (PreEscaped(SCRIPT)) } }
                } @else {
                    (back_link(&query))
                    p.down { "Not found: " (UNKNOWN_WORKLOAD) "." }
                }
            }
        }
    };
    (code, page.into_string())
}

fn table_body(
    status: &HostStatus,
    usage: &Usage,
    pusher: Option<&Pusher>,
    query: &Query,
) -> Markup {
    let view = usage.view(query.at);
    let sections = health::sections(status, pusher);
    html! {
        (time_bar(&view.moment, query))
        div #overview data-live {
            p { (overview(&sections, &view)) }
            @for notice in notices(status, &view) { p.down { (printable(&notice)) } }
        }
        h2 { "Workloads" }
        (query.form())
        div #tables data-live {
            (workloads::section(&view, query, usage))
            @if !view.moment.is_latest() { p.faint { "The tables below are about now." } }
            @for section in &sections { (section.table()) }
        }
    }
}

fn detail_body(workload: &Detail, query: &Query) -> Markup {
    html! {
        (time_bar(&workload.moment, query))
        (query.form())
        (back_link(query))
        section #detail data-live { (detail::section(workload, query)) }
    }
}

fn back_link(query: &Query) -> Markup {
    html! { p { a href=(query.href_with(|next| next.workload = None)) { "← All workloads" } } }
}

fn overview(sections: &[Section], view: &View) -> Markup {
    let mut parts: Vec<_> = sections.iter().map(Section::overview).collect();
    let totals = view.totals();
    if !totals.is_empty() {
        parts.push(html! { (totals) });
    }
    html! {
        @for (index, part) in parts.iter().enumerate() {
            @if index > 0 { " · " }
            (part)
        }
    }
}

fn notices(status: &HostStatus, view: &View) -> Vec<String> {
    let mut notices = Vec::new();
    for cause in status.refusals.values().chain(&status.reload_error) {
        notices.push(format!("Not loaded: {cause}"));
    }
    if let Some(cause) = &view.error {
        notices.push(format!("No figures: {cause}"));
    }
    notices
}
