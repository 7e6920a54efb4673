//! The JSON of `/api/v1/usage`, which `top` reads back, and choosing rows from it.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::columns::{DETAILS, OOM_KILLS};
use super::{COLUMNS, Column, LIMITS, Processes, Status};
use gaugelet_model::snapshot::{Workload, WorkloadId};

/// What is listed unless all is asked for. The others are mostly their parents.
const USUAL_KINDS: [&str; 3] = ["container", "job", "unit"];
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

/// Oldest first.
#[derive(Clone, Deserialize, Serialize)]
pub struct History {
    pub seconds_ago: Vec<f32>,
    pub figures: BTreeMap<String, Vec<Option<f32>>>,
    /// As of the last sample. `None` until they have been listed.
    pub processes: Option<Processes>,
}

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
        // An OOM event stands for its victim.
        let kind = text("oom.of").or_else(|| text("kind")).unwrap_or_default();
        let path = text("path").unwrap_or_default();
        let in_pod = ["pod.namespace", "pod.name", "pod.container"].into_iter().filter_map(text);
        let job = || {
            let owner = text("job.user").map(|user| format!(" of {user}")).unwrap_or_default();
            Some(format!("job {}{owner}", text("job.id").filter(|_| kind == "job")?))
        };
        let name = text("pod.name")
            .map(|_| in_pod.collect::<Vec<_>>().join("/"))
            .or_else(|| text("container.name"))
            .or_else(|| Some(text("container.id")?.chars().take(12).collect()))
            .or_else(job)
            .or_else(|| text("unit"))
            .unwrap_or_else(|| path.clone());
        Row {
            id: workload.id,
            name,
            kind,
            path,
            image: text("container.image"),
            figures: figures.clone(),
            status: Status::of_live(workload),
        }
    }

    /// A word for each thing that is wrong with it.
    pub fn troubles(&self) -> Vec<String> {
        self.status.words(self.figures.get(OOM_KILLS).copied())
    }

    /// What its detail says beside its charts, in one line.
    pub fn facts(&self) -> String {
        let figures = LIMITS.iter().chain(&DETAILS).filter_map(|column| {
            Some(format!("{} {}", column.title, column.format_number(self.get(column)?)))
        });
        let last_kill = self
            .status
            .seconds_since_oom_kill
            .map(|seconds| format!("Last OOM kill {seconds} s ago"));
        let about = [self.kind.clone()].into_iter().chain(self.image.clone());
        about.chain(figures).chain(last_kill).collect::<Vec<_>>().join(", ")
    }

    pub fn get(&self, column: &Column) -> Option<f64> {
        self.figures.get(column.figure).copied()
    }
}

impl View {
    /// The whole machine's CPU and memory, in words.
    pub fn totals(&self) -> String {
        let root = self.workloads.iter().find(|row| row.kind == "root");
        let columns = COLUMNS.iter().filter(|column| ["cpu", "memory"].contains(&column.key));
        let known = columns.filter_map(|column| {
            Some(format!("{} {}", column.title, column.format_number(root?.get(column)?)))
        });
        known.collect::<Vec<_>>().join(", ")
    }
}

/// Names the first few `rows` in trouble, which a long table may have out of sight.
pub fn trouble_notice(rows: &[&Row]) -> Option<String> {
    let troubled: Vec<_> = rows.iter().filter(|row| !row.troubles().is_empty()).collect();
    let named = troubled.iter().take(MAX_NAMED);
    let named = named.map(|row| format!("{} ({})", row.name, row.troubles().join(" ")));
    let rest = (troubled.len() > MAX_NAMED).then(|| "...".to_owned());
    let list = named.chain(rest).collect::<Vec<_>>().join(", ");
    (!troubled.is_empty()).then(|| format!("{} in trouble: {list}", troubled.len()))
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

    /// The largest first, and a missing figure last either way.
    pub fn choose<'a>(&self, view: &'a View) -> Vec<&'a Row> {
        let is_usual = |row: &Row| USUAL_KINDS.contains(&row.kind.as_str());
        let takes_all = self.has_all_kinds || !view.workloads.iter().any(is_usual);
        let wanted = self.filter.to_lowercase();
        let is_match = |row: &Row| {
            let troubles = row.troubles();
            let texts = [&row.name, &row.kind, &row.path].into_iter().chain(&row.image);
            texts.chain(&troubles).any(|text| text.to_lowercase().contains(&wanted))
        };
        let mut rows: Vec<_> = view
            .workloads
            .iter()
            .filter(|row| (takes_all || is_usual(row)) && is_match(row))
            .collect();
        let turn = |order: Ordering| if self.is_reversed { order.reverse() } else { order };
        rows.sort_by(|one, other| {
            let by_name = (&one.name, one.id).cmp(&(&other.name, other.id));
            match self.sort.map(|column| (one.get(column), other.get(column))) {
                None => turn(by_name),
                Some((Some(one), Some(other))) => turn(other.total_cmp(&one)).then(by_name),
                Some((one, other)) => other.is_some().cmp(&one.is_some()).then(by_name),
            }
        });
        rows
    }
}
