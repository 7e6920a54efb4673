//! What the clients in `runtimes` last saw: the state of each Docker engine, and the containers between two runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{
    Access, Cell, MACHINE, RESTARTING_TABLE, Table, TableName, TableSpec, Workload, WorkloadId,
};

use crate::inventory::{Inventory, Tracked};
use crate::runtimes::{ContainerInfo, Runtimes};
use crate::source::{Collection, Setup, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec { name: "docker", tables: TABLES, open };

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new("docker:engines", Access::Everyone, &[
        "up", "timed_out", "version", "api_version", "error",
    ]),
    TableSpec::new(RESTARTING_TABLE, Access::Everyone, &["restarts", "name", "image"]),
];

struct Docker {
    runtimes: Runtimes,
    /// `run` is about its own workload, and no other container.
    is_run: bool,
}

fn open(setup: &Setup, _: Health) -> Box<dyn Source> {
    // CRI and the kubelet have no source, so their clients are reported with Docker's.
    let runtimes = setup.runtimes.clone();
    setup.monitor.add_clients(move || runtimes.reports().collect());
    Box::new(Docker { runtimes: setup.runtimes.clone(), is_run: setup.run_target.is_some() })
}

impl Source for Docker {
    fn read(&mut self, name: &TableName, columns: &BTreeSet<String>, at: &Collection) -> Table {
        match name {
            TableName::Named(RESTARTING_TABLE) if self.is_run => Table::new(columns),
            TableName::Named(RESTARTING_TABLE) => self.read_restarting(columns, &at.inventory),
            _ => self.runtimes.docker.read(columns),
        }
    }

    fn is_timed(&self) -> bool {
        false
    }
}

impl Docker {
    /// A pod's container has its row under the pod, by its name there. Any other is under the machine, by its id.
    fn read_restarting(&self, columns: &BTreeSet<String>, inventory: &Inventory) -> Table {
        // A plugin's filter tests these two, whether or not any plugin reads them.
        let tested = BTreeSet::from(["name", "image"].map(str::to_owned));
        let mut table = Table::new(&(columns | &tested));
        let containers = self.runtimes.restarting();
        if containers.is_empty() {
            return table;
        }
        let pods = pods_by_uid(inventory);
        let mut rows = BTreeMap::<(WorkloadId, &str), &ContainerInfo>::new();
        for (id, container) in &containers {
            let pod = container.pod_uid().and_then(|uid| pods.get(uid));
            let (place, path) = match (pod, container.attribute("pod.container")) {
                (Some(pod), Some(name)) => ((pod.id(), name), Some(format!("{}/{id}", pod.path()))),
                _ if container.pod_uid().is_some() => continue,
                _ => ((MACHINE, id.as_str()), None),
            };
            if is_selected(container, path, inventory)
                && rows.get(&place).is_none_or(|known| restarts(known) < restarts(container))
            {
                rows.insert(place, container);
            }
        }
        for ((workload, key), container) in rows {
            let text = |name| container.attribute(name).map_or(Cell::Absent, Cell::text);
            let cells = [
                ("restarts", restarts(container).map_or(Cell::Absent, Cell::Unsigned)),
                ("name", text("container.name")),
                ("image", text("container.image")),
            ];
            table.push_named(workload, key, cells);
        }
        table
    }
}

fn pods_by_uid(inventory: &Inventory) -> HashMap<&str, &Tracked> {
    let pods = inventory.workloads().iter();
    pods.filter_map(|tracked| Some((tracked.path_attribute("pod.uid")?, tracked)))
        .filter(|(_, tracked)| tracked.workload().attribute("kind") == Some("pod"))
        .collect()
}

/// Whether the operator's filter would admit the container if it had a cgroup.
fn is_selected(container: &ContainerInfo, path: Option<String>, inventory: &Inventory) -> bool {
    let mut attributes = container.attributes.clone();
    attributes.push(("kind".to_owned(), "container".to_owned()));
    attributes.extend(path.map(|path| ("path".to_owned(), path)));
    inventory.selection().filter.admits(&Workload { id: MACHINE, attributes })
}

fn restarts(container: &ContainerInfo) -> Option<u64> {
    container.attribute("container.restarts")?.parse().ok()
}
