//! The JSON of `/api/v1/usage`, which `top` reads back, and choosing rows from it.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use gaugelet_model::snapshot::{Workload, WorkloadId};
use serde::{Deserialize, Serialize};

use super::columns::{COLUMNS, Column, DETAILS, LIMITS, OOM_KILLS};
use super::processes::Processes;
use super::status::Status;

/// The kinds that are listed by default. The other cgroups are mostly their parents.
const DEFAULT_KINDS: [&str; 3] = ["container", "job", "unit"];
/// How many workloads in trouble the notice names.
const MAX_NAMED: usize = 5;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct View {
    pub host: String,
    /// The recording's label.
    pub replay: Option<String>,
    /// Why there are no figures.
    pub error: Option<String>,
    pub workloads: Vec<Row>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Row {
    pub id: WorkloadId,
    pub name: String,
    pub kind: String,
    pub path: String,
    pub image: Option<String>,
    pub figures: BTreeMap<String, f64>,
    #[serde(default)]
    pub status: Status,
}

/// One workload's recent samples, oldest first.
#[derive(Clone, Deserialize, Serialize)]
pub struct History {
    pub seconds_ago: Vec<f32>,
    pub figures: BTreeMap<String, Vec<Option<f32>>>,
    /// The processes at the last sample. `None` until they have been listed.
    pub processes: Option<Processes>,
}

/// Which rows are shown, and in what order.
#[derive(Clone, Default)]
pub struct Listing {
    /// `None` sorts by name.
    pub sort: Option<&'static Column>,
    pub is_reversed: bool,
    pub filter: String,
    pub has_all_kinds: bool,
}

impl Row {
    pub(super) fn new(workload: &Workload, figures: &BTreeMap<String, f64>) -> Row {
        let text = |name| workload.attribute(name).map(str::to_owned);
        // An OOM event is shown with the kind of its victim.
        let kind = text("oom.of").or_else(|| text("kind")).unwrap_or_default();
        let path = text("path").unwrap_or_default();
        Row {
            id: workload.id,
            name: display_name(workload, &kind).unwrap_or_else(|| path.clone()),
            kind,
            path,
            image: text("container.image"),
            figures: figures.clone(),
            status: Status::of_live(workload),
        }
    }

    /// A word for each thing that is wrong with the workload.
    pub fn troubles(&self) -> Vec<String> {
        self.status.words(self.figures.get(OOM_KILLS).copied())
    }

    /// The line of text above the charts in the workload's detail.
    pub fn facts(&self) -> String {
        let mut facts = vec![self.kind.clone()];
        facts.extend(self.image.clone());
        facts.extend(LIMITS.iter().chain(&DETAILS).filter_map(|column| self.describe(column)));
        if let Some(seconds) = self.status.seconds_since_oom_kill {
            facts.push(format!("Last OOM kill {seconds} s ago"));
        }
        facts.join(", ")
    }

    /// As in `Memory 1.5G`.
    fn describe(&self, column: &Column) -> Option<String> {
        Some(format!("{} {}", column.title, column.format(self.get(column)?)))
    }

    pub fn get(&self, column: &Column) -> Option<f64> {
        self.figures.get(column.figure).copied()
    }
}

fn display_name(workload: &Workload, kind: &str) -> Option<String> {
    let text = |name| workload.attribute(name);
    if text("pod.name").is_some() {
        let parts = ["pod.namespace", "pod.name", "pod.container"].into_iter().filter_map(text);
        return Some(parts.collect::<Vec<_>>().join("/"));
    }
    if let Some(name) = text("container.name") {
        return Some(name.to_owned());
    }
    if let Some(id) = text("container.id") {
        return Some(id.chars().take(12).collect());
    }
    if kind == "job"
        && let Some(id) = text("job.id")
    {
        let owner = text("job.user").map(|user| format!(" of {user}")).unwrap_or_default();
        return Some(format!("job {id}{owner}"));
    }
    text("unit").map(str::to_owned)
}

impl View {
    /// The whole machine's CPU and memory, in words.
    pub fn totals(&self) -> String {
        let root = self.workloads.iter().find(|row| row.kind == "root");
        let columns = COLUMNS.iter().filter(|column| ["cpu", "memory"].contains(&column.key));
        let known = columns.filter_map(|column| root?.describe(column));
        known.collect::<Vec<_>>().join(", ")
    }
}

/// Names the first few `rows` in trouble, which a long table may have out of sight.
pub fn trouble_notice(rows: &[&Row]) -> Option<String> {
    let troubled: Vec<_> = rows.iter().filter(|row| !row.troubles().is_empty()).collect();
    if troubled.is_empty() {
        return None;
    }
    let named = troubled.iter().take(MAX_NAMED);
    let mut names: Vec<_> =
        named.map(|row| format!("{} ({})", row.name, row.troubles().join(" "))).collect();
    if troubled.len() > MAX_NAMED {
        names.push("...".to_owned());
    }
    Some(format!("{} in trouble: {}", troubled.len(), names.join(", ")))
}

impl Listing {
    pub fn sort_key(&self) -> &'static str {
        self.sort.map_or("name", |column| column.key)
    }

    pub fn sort_keys() -> impl Iterator<Item = &'static str> {
        ["name"].into_iter().chain(COLUMNS.iter().map(|column| column.key))
    }

    pub fn sort_by(&mut self, key: &str) {
        self.sort = COLUMNS.iter().find(|column| column.key == key);
    }

    /// Filters and sorts the rows. If the machine has none of the default kinds, all are listed.
    pub fn choose<'a>(&self, view: &'a View) -> Vec<&'a Row> {
        let is_default_kind = |row: &Row| DEFAULT_KINDS.contains(&row.kind.as_str());
        let takes_all = self.has_all_kinds || !view.workloads.iter().any(is_default_kind);
        let wanted = self.filter.to_lowercase();
        let is_match = |row: &Row| {
            let troubles = row.troubles();
            let texts = [&row.name, &row.kind, &row.path].into_iter().chain(&row.image);
            texts.chain(&troubles).any(|text| text.to_lowercase().contains(&wanted))
        };
        let mut rows: Vec<_> = view
            .workloads
            .iter()
            .filter(|row| (takes_all || is_default_kind(row)) && is_match(row))
            .collect();
        rows.sort_by(|one, other| self.compare(one, other));
        rows
    }

    /// The largest figure comes first, unless the order is reversed. A missing figure is always last.
    fn compare(&self, one: &Row, other: &Row) -> Ordering {
        let directed = |order: Ordering| if self.is_reversed { order.reverse() } else { order };
        let by_name = (&one.name, one.id).cmp(&(&other.name, other.id));
        let Some(column) = self.sort else { return directed(by_name) };
        let by_figure = match (one.get(column), other.get(column)) {
            (Some(one), Some(other)) => directed(other.total_cmp(&one)),
            (one, other) => other.is_some().cmp(&one.is_some()),
        };
        by_figure.then(by_name)
    }
}
