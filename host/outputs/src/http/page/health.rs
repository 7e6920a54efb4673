//! The page's tables of plugins, sources and push destinations.

use std::sync::Arc;
use std::time::Duration;

use gaugelet_manifest::units::format_size;

use super::{Server, escape, link};
use crate::usage::NOT_MEASURED;
use gaugelet_collector::Plugin;

pub struct Section {
    title: &'static str,
    /// Those after the name and the state, each with its class.
    columns: &'static [(&'static str, &'static str)],
    entries: Vec<Entry>,
}

/// Its texts are HTML.
struct Entry {
    name: String,
    /// `None` before it has been tried.
    is_up: Option<bool>,
    cells: Vec<String>,
}

const LAST_ERROR: (&str, &str) = ("Last error", "text");

pub fn sections(server: &Server) -> Vec<Section> {
    let sources = server.collector.sources().into_iter().map(|source| Entry {
        name: escape(source.name),
        is_up: Some(source.up),
        cells: vec![
            milliseconds(Duration::from_secs_f64(source.duration_seconds)),
            source.rows.to_string(),
            source.errors.to_string(),
            escape(&source.last_error.unwrap_or_default()),
        ],
    });
    let tallies = server.pusher.iter().flat_map(|pusher| pusher.tallies());
    let destinations = tallies.map(|(name, tally)| {
        let counts = [tally.sent, tally.queued_samples, tally.overflowed + tally.rejected];
        let error = escape(&tally.last_error.unwrap_or_default());
        let cells = counts.iter().map(u64::to_string).chain([error]).collect();
        Entry { name: escape(name), is_up: tally.is_up, cells }
    });
    let mut sections = vec![
        Section {
            title: "Plugins",
            columns: &[
                ("Time", "number"),
                ("Memory", "number"),
                ("Series", "number"),
                ("Restarts", "number"),
                ("Permissions", "text"),
                ("Routes", ""),
                LAST_ERROR,
            ],
            entries: server.collector.plugins().iter().map(of_plugin).collect(),
        },
        Section {
            title: "Sources",
            columns: &[("Time", "number"), ("Rows", "number"), ("Errors", "number"), LAST_ERROR],
            entries: sources.collect(),
        },
        Section {
            title: "Push",
            columns: &[("Sent", "number"), ("Queued", "number"), ("Dropped", "number"), LAST_ERROR],
            entries: destinations.collect(),
        },
    ];
    sections.retain(|section| !section.entries.is_empty());
    sections
}

fn of_plugin(plugin: &Arc<Plugin>) -> Entry {
    let (status, prepared) = (plugin.status(), plugin.prepared());
    let small = |text: String| format!("<small>{}</small>", escape(&text));
    let granted = prepared.config.grants.as_toml();
    let kinds: Vec<_> = granted.iter().filter_map(|line| line.split(' ').next()).collect();
    let gist = if kinds.is_empty() { "no secrets".to_owned() } else { kinds.join(", ") };
    let tables = format!("tables = {:?}", prepared.manifest.tables);
    let whole: String = [&tables].into_iter().chain(&granted).cloned().map(small).collect();
    let permissions = format!("<details><summary>{gist}</summary>{whole}</details>");
    let withheld = prepared.withheld.iter().map(|line| small(format!("not granted: {line}")));
    let routes = [format!("/metrics/{}", plugin.name())].into_iter().chain(prepared.routes.clone());
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| NOT_MEASURED.to_owned());
    Entry {
        name: escape(plugin.name())
            + &small(format!("{}, {}", prepared.manifest.version, prepared.origin)),
        is_up: status.is_up(),
        cells: vec![
            or_dash(status.duration.map(milliseconds)),
            or_dash(status.memory_bytes.map(|bytes| format_size(bytes as u64))),
            status.set.map_or(0, |set| set.series_count()).to_string(),
            status.restarts.to_string(),
            [permissions].into_iter().chain(withheld).collect(),
            routes.map(|route| link(&route)).collect::<Vec<_>>().join("<br>"),
            escape(&status.last_failure.map(|failure| failure.message).unwrap_or_default()),
        ],
    }
}

fn milliseconds(duration: Duration) -> String {
    format!("{:.1} ms", duration.as_secs_f64() * 1000.0)
}

impl Section {
    pub fn overview(&self) -> String {
        let count = |state| self.entries.iter().filter(|entry| entry.is_up == Some(state)).count();
        let down = match count(false) {
            0 => String::new(),
            down => format!(", <span class=down>{down} down</span>"),
        };
        format!("<a href=\"#{0}\">{0}</a>: {1} up{down}", self.title, count(true))
    }

    pub fn html(&self) -> String {
        let headings =
            self.columns.iter().map(|(title, class)| format!("<th class=\"{class}\">{title}"));
        let lines = self.entries.iter().map(|Entry { name, is_up, cells }| {
            let state = is_up.map_or("new", |is_up| if is_up { "up" } else { "down" });
            let cells = self.columns.iter().zip(cells);
            let cells = cells.map(|((_, class), cell)| format!("<td class=\"{class}\">{cell}"));
            format!(
                "<tr><td class=name>{name}<td class={state}>{state}{}\n",
                cells.collect::<String>()
            )
        });
        format!(
            "<h2 id={0}>{0}</h2><div class=scroll><table><tr><th>Name<th>State{1}\n{2}</table></div>\n",
            self.title,
            headings.collect::<String>(),
            lines.collect::<String>()
        )
    }
}
