//! Which workloads get a report, and what it calls them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::iter::successors;

use gaugelet_sdk::Workload;
use serde::{Deserialize, Serialize, Serializer};

/// A report's keys that are attributes under another name.
pub const NAMES: [(&str, &str); 9] = [
    ("container_id", "container.id"),
    ("image", "container.image"),
    ("namespace", "pod.namespace"),
    ("pod", "pod.name"),
    ("pod_uid", "pod.uid"),
    ("container", "pod.container"),
    ("job_id", "job.id"),
    ("user", "job.user"),
    ("unit", "unit"),
];
/// The length of a container's id as Docker shows it.
const SHORT_ID: usize = 12;

/// The kinds of workload that get a report.
pub struct Kinds(pub Vec<String>);

#[derive(Deserialize)]
pub struct Identity {
    pub id: String,
    /// The id of the nearest workload around it that gets a report.
    pub parent_id: Option<String>,
    pub kind: String,
    pub name: String,
    pub cgroup: String,
    /// In the order of [`NAMES`].
    pub names: [Option<String>; NAMES.len()],
    /// `None` if the saved state had no room for them.
    pub labels: Option<BTreeMap<String, String>>,
    pub restarts: Option<u64>,
    /// In Unix seconds.
    pub started: Option<f64>,
}

/// As an array, which serde reads back too, to keep the saved state small.
impl Serialize for Identity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Identity { id, parent_id, kind, name, cgroup, names, labels, restarts, started } = self;
        (id, parent_id, kind, name, cgroup, names, labels, restarts, started).serialize(serializer)
    }
}

impl Kinds {
    /// A pod's sandbox gets no report: it runs nothing, and its traffic is in the pod's.
    pub fn has_report(&self, workload: Workload<'_>) -> bool {
        let kind = kind(workload);
        self.0.iter().any(|known| known == kind) && !is_sandbox(workload)
    }

    /// Whether its figures are kept between collections. A container's may be needed for its pod.
    pub fn is_followed(&self, workload: Workload<'_>) -> bool {
        kind(workload) == "container" || self.has_report(workload)
    }

    /// The workloads around this one that get a report, nearest first.
    pub fn around<'a>(&self, workload: Workload<'a>) -> impl Iterator<Item = Workload<'a>> {
        successors(workload.parent(), |inner| inner.parent())
            .filter(|outer| self.has_report(*outer))
    }

    pub fn identify(&self, workload: Workload<'_>) -> Identity {
        let labels = workload.attributes("label.").map(|(key, value)| (key.into(), value.into()));
        let starts = ["started_at", "container.started", "created"];
        Identity {
            id: id(workload).into_owned(),
            parent_id: self.around(workload).next().map(|outer| id(outer).into_owned()),
            kind: kind(workload).to_owned(),
            name: name(workload).to_owned(),
            cgroup: workload.path().to_owned(),
            names: NAMES.map(|(_, attribute)| workload.attribute(attribute).map(str::to_owned)),
            labels: Some(labels.collect()),
            restarts: number(workload, "container.restarts"),
            started: starts.into_iter().find_map(|attribute| number(workload, attribute)),
        }
    }
}

pub fn id(workload: Workload<'_>) -> Cow<'_, str> {
    match workload.uid() {
        Some(uid) => uid.into(),
        // A recording of format 1 has no uids.
        None => {
            format!("{}@{}", workload.path(), workload.attribute("created").unwrap_or("")).into()
        }
    }
}

pub fn kind(workload: Workload<'_>) -> &str {
    workload.attribute("kind").unwrap_or_default()
}

pub fn number<T: std::str::FromStr>(workload: Workload<'_>, attribute: &str) -> Option<T> {
    workload.attribute(attribute)?.parse().ok()
}

fn name(workload: Workload<'_>) -> &str {
    let short_id = || workload.container_id().map(|id| id.get(..SHORT_ID).unwrap_or(id));
    let name = match kind(workload) {
        "container" => workload.name().or_else(short_id),
        "pod" => workload.attribute("pod.name").or(workload.attribute("pod.uid")),
        "job" => workload.name().or(workload.attribute("job.id")),
        "unit" => workload.attribute("unit"),
        _ => None,
    };
    name.unwrap_or(workload.path())
}

/// The path is checked too, so that a container cannot escape its report by a label.
fn is_sandbox(workload: Workload<'_>) -> bool {
    kind(workload) == "container"
        && workload.path().contains("kubepods")
        && (workload.label("io.cri-containerd.kind") == Some("sandbox")
            || workload.label("io.kubernetes.docker.type") == Some("podsandbox"))
}
