//! The whole page: its head, its notices and its sections.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use gaugelet_model::report::{HostStatus, Reporter};
use gaugelet_util::text::printable;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::health::{self, Section, route_link};
use super::query::Query;
use super::workloads;
use crate::push::Pusher;
use crate::usage::{Usage, View};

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

pub async fn render(
    reporter: &dyn Reporter,
    usage: &Usage,
    pusher: Option<&Pusher>,
    query: &str,
) -> String {
    let query = Query::parse(query);
    let view = usage.view().await;
    let status = reporter.status();
    let sections = health::sections(&status, pusher);
    let title = format!("Gaugelet on {}", printable(&view.host));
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
                        (route_link("/api/v1/usage"))
                    }
                }
                p #lost .down role="alert" hidden {
                    "The daemon does not answer, so these figures are old."
                }
                div #overview data-live {
                    p { (overview(&sections, &view)) }
                    @for notice in notices(&status, &view) {
                        p.down { (printable(&notice)) }
                    }
                }
                h2 { "Workloads" }
                (query.form())
                div #tables data-live {
                    (workloads::section(&view, &query, usage))
                    @for section in &sections { (section.table()) }
                }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    page.into_string()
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
    if let Some(label) = &view.replay {
        notices.push(format!("This is a replay, and not this machine: {label}"));
    }
    for cause in status.refusals.values().chain(&status.reload_error) {
        notices.push(format!("Not loaded: {cause}"));
    }
    if let Some(cause) = &view.error {
        notices.push(format!("No figures: {cause}"));
    }
    notices
}
