//! The page's section on one workload, with its processes.

use gaugelet_manifest::units::format_size;

use super::escape;
use crate::usage::{Processes, Row};

/// `back` is the address of the page without this section.
pub fn section(row: Option<&Row>, processes: Option<&Processes>, back: &str) -> String {
    let body = match row {
        Some(row) => format!(
            "<p><b><bdi>{}</bdi></b>{}<br>{}<br><span class=faint>{}</span>\n{}",
            escape(&row.name),
            super::workloads::troubles(row),
            escape(&row.facts()),
            escape(&row.path),
            processes.map(table).unwrap_or_default()
        ),
        None => "<p>It has ended.".to_owned(),
    };
    format!("<section id=detail>{body}<p><a href=\"{back}\">Close</a></section>\n")
}

fn table(processes: &Processes) -> String {
    let lines = processes.largest.iter().map(|process| {
        format!(
            "<tr><td class=number>{}<td class=number>{}<td><bdi>{}</bdi>\n",
            process.pid,
            format_size(process.rss_bytes),
            escape(&process.name)
        )
    });
    format!(
        "<table><caption>{}</caption><tr><th class=number>PID<th class=number>RSS<th>Name\n{}</table>",
        processes.title(usize::MAX),
        lines.collect::<String>()
    )
}
