//! The page at `/`. It is whole without its script, which only keeps it up to date.

mod detail;
mod health;
mod workloads;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use self::workloads::Query;
use super::Server;
use gaugelet_util::text::printable;

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

/// Lets that one script run, and nothing be fetched from elsewhere.
pub static POLICY: LazyLock<String> = LazyLock::new(|| {
    format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'unsafe-inline'; connect-src 'self'; \
         img-src data:; form-action 'self'; base-uri 'none'",
        BASE64_STANDARD.encode(Sha256::digest(SCRIPT))
    )
});

pub async fn render(server: &Server, query: &str) -> String {
    let (collector, query) = (&server.collector, Query::parse(query));
    let view = server.usage.view(collector).await;
    let replayed =
        view.replay.iter().map(|label| format!("This is a replay, and not this machine: {label}"));
    let refusals = collector.registry.refusals.lock().clone().into_values();
    let refusals = refusals.chain(collector.registry.reload_error.lock().clone());
    let notices = replayed
        .chain(refusals.map(|cause| format!("Not loaded: {cause}")))
        .chain(view.error.iter().map(|cause| format!("No figures: {cause}")))
        .map(|notice| format!("<p class=down>{}\n", escape(&notice)));
    let sections = health::sections(server);
    let overview = sections.iter().map(health::Section::overview).chain([escape(&view.totals())]);
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">\n\
         <title>Gaugelet on {host}</title><link rel=icon href=\"data:,\"><style>{STYLE}</style>\n\
         <header><h1>Gaugelet on {host}</h1><span class=faint>{version}</span><nav>{links}</nav></header>\n\
         <p id=lost class=down role=alert hidden>The daemon does not answer, so these figures are old.\n\
         <div id=overview data-live><p>{overview}\n{notices}</div>\n\
         <h2>Workloads</h2>{form}\n<div id=tables data-live>{workloads}{health}</div>\n\
         <script>{SCRIPT}</script>\n",
        host = escape(&view.host),
        version = env!("CARGO_PKG_VERSION"),
        links = ["/metrics", "/api/v1/metrics", "/api/v1/usage"].map(link).join(" &middot; "),
        overview = overview.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" &middot; "),
        notices = notices.collect::<String>(),
        form = query.form(),
        workloads = workloads::table(&view, &query, &server.usage),
        health = sections.iter().map(health::Section::html).collect::<String>(),
    )
}

/// Relative, so that it holds behind a proxy that adds a prefix.
fn link(route: &str) -> String {
    format!("<a href=\".{0}\">{0}</a>", escape(route))
}

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
