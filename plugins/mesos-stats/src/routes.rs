//! `/monitor/statistics`, `/monitor/statistics.json` and `/monitor/history`.

use gaugelet_sdk::{Request, Response};
use serde_json::{Map, Value as Json};

use crate::identity::Identity;
use crate::{Dialect, MesosStats, blkio};

pub fn respond(plugin: &MesosStats, request: &Request) -> Response {
    let wanted = request.parameter("container_id");
    let body = match request.path() {
        "/monitor/history" => history(plugin, wanted.as_deref()),
        _ => statistics(plugin, wanted.as_deref()),
    };
    match request.parameter("jsonp") {
        None => Response::new(200, "application/json", body),
        Some(name) if !is_dotted_identifier(&name) => {
            Response::text(400, "jsonp must be a name such as `callback` or `angular.callbacks._0`")
        }
        Some(name) => {
            let end = if plugin.settings.dialect == Dialect::Classic { ";" } else { "" };
            Response::new(200, "text/javascript", format!("{name}({body}){end}"))
        }
    }
}

fn statistics(plugin: &MesosStats, wanted: Option<&str>) -> String {
    let samples = plugin
        .latest
        .iter()
        .filter(|sample| wanted.is_none_or(|id| sample.identity.answers_to(id)));
    array(samples.map(|sample| {
        let mut statistics = plugin.statistics.as_json(&sample.point);
        if !sample.devices.is_empty() {
            statistics.insert("blkio_statistics".to_owned(), blkio::as_json(&sample.devices));
        }
        element(&sample.identity, [("statistics", statistics.into())])
    }))
}

/// All containers' points at once could run to 100 MB, so without an id this only lists them.
fn history(plugin: &MesosStats, wanted: Option<&str>) -> String {
    let records = plugin
        .history
        .records()
        .filter(|(record, _)| wanted.is_none_or(|id| record.identity.answers_to(id)));
    array(records.map(|(record, finished)| {
        let points = record.series.points();
        let about = [
            ("container_id", record.identity.container_id.as_str().into()),
            ("finished", finished.into()),
            ("points", points.len().into()),
        ];
        let statistics = wanted.map(|_| {
            ("statistics", points.map(|point| plugin.statistics.as_json(point)).collect())
        });
        element(&record.identity, about.into_iter().chain(statistics))
    }))
}

fn element(identity: &Identity, more: impl IntoIterator<Item = (&'static str, Json)>) -> Json {
    let names = identity.fields().map(|(key, value)| (key, value.into()));
    names
        .into_iter()
        .chain(more)
        .map(|(key, value)| (key.to_owned(), value))
        .collect::<Map<_, _>>()
        .into()
}

/// Writes each element as it is made, since all of them as trees take many times the memory.
fn array(elements: impl Iterator<Item = Json>) -> String {
    format!("[{}]", elements.map(|element| element.to_string()).collect::<Vec<_>>().join(","))
}

/// The name is echoed as script, so anything else would let a link run code in the client's page.
fn is_dotted_identifier(name: &str) -> bool {
    name.len() <= 256
        && name.split('.').all(|part| {
            part.starts_with(|first: char| !first.is_ascii_digit())
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(&byte))
        })
}
