//! The page at `/`: each plugin's and source's state, and the workloads.

use crate::collector::Collector;
use crate::text::printable;

const STYLE: &str = ":root{color-scheme:light dark}body{font:15px/1.5 system-ui,sans-serif;margin:2rem}\
    table{border-collapse:collapse}th,td{text-align:left;vertical-align:top;padding:.3rem 1.5rem .3rem 0;\
    border-bottom:1px solid #8884}";

/// More would make a page too long to use. `/api/v1/workloads` has them all.
const MOST_WORKLOADS: usize = 1000;

pub fn render(collector: &Collector) -> String {
    let loaded = collector.plugins();
    let plugins = loaded.iter().map(|plugin| {
        let (status, blueprint) = (plugin.status(), plugin.blueprint());
        let metrics = format!("/metrics/{}", plugin.name());
        row([
            escape(plugin.name()),
            escape(&blueprint.manifest.version),
            state(status.set.is_some()),
            status.set.map_or(0, |set| set.series_count()).to_string(),
            [&metrics]
                .into_iter()
                .chain(&blueprint.routes)
                .map(|route| link(route))
                .collect::<Vec<_>>()
                .join("<br>"),
            escape(&status.last_failure.map(|failure| failure.message).unwrap_or_default()),
        ])
    });
    let replayed = collector
        .replayed()
        .map(|label| format!("This is a replay, and not this machine: {label}"));
    let refusals = collector
        .roster
        .refusals
        .lock()
        .clone()
        .into_values()
        .chain(collector.roster.reload_error.lock().clone());
    let notices = replayed.into_iter().chain(refusals.map(|cause| format!("Not loaded: {cause}")));
    let sources = collector.sources().into_iter().map(|source| {
        row([
            escape(source.name),
            state(source.up),
            source.errors.to_string(),
            escape(&source.last_error.unwrap_or_default()),
        ])
    });
    let all = collector.workloads();
    let mut workloads: Vec<_> = all
        .iter()
        .map(|workload| {
            ["path", "kind", "container.name", "container.image"]
                .map(|name| workload.attribute(name).unwrap_or_default())
        })
        .collect();
    workloads.sort_unstable_by_key(|[path, kind, ..]| (*kind != "container", *path));
    workloads.truncate(MOST_WORKLOADS);
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">\
         <title>Gaugelet</title><style>{STYLE}</style>\n<h1>Gaugelet {version}</h1>\n{notices}<p>{links}\n\
         <h2>Plugins</h2><table><tr><th>Name<th>Version<th>State<th>Series<th>Routes<th>Last error\n{plugins}</table>\n\
         <h2>Sources</h2><table><tr><th>Name<th>State<th>Errors<th>Last error\n{sources}</table>\n\
         <h2>Workloads</h2><p>{shown} of {count}.\
         <table><tr><th>Cgroup<th>Kind<th>Name<th>Image\n{workloads}</table>\n",
        version = env!("CARGO_PKG_VERSION"),
        notices = notices
            .map(|notice| format!("<p><strong>{}</strong>\n", escape(&notice)))
            .collect::<String>(),
        shown = workloads.len(),
        count = all.len(),
        workloads = workloads.iter().map(|cells| row(cells.map(escape))).collect::<String>(),
        links = ["/metrics", "/api/v1/metrics", "/api/v1/workloads"].map(link).join(" &middot; "),
        plugins = plugins.collect::<String>(),
        sources = sources.collect::<String>(),
    )
}

fn row<const N: usize>(cells: [String; N]) -> String {
    format!("<tr><td>{}\n", cells.join("<td>"))
}

fn state(up: bool) -> String {
    if up { "up" } else { "<strong>down</strong>" }.to_owned()
}

fn link(route: &str) -> String {
    format!("<a href=\"{0}\">{0}</a>", escape(route))
}

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
