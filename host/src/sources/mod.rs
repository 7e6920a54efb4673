//! Reading the machine. Nothing here knows of the sandbox or of any output.

mod apart;
mod cgroup;
pub mod docker;
mod files;
mod health;
mod inventory;
mod machine;
mod network;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::docker::Engines;
use self::health::Health;
pub use self::health::SourceReport;
use self::inventory::Inventory;
use self::machine::Machine;
use crate::snapshot::{
    self, Demand, Ended, HierarchyName, Snapshot, Table, TableName, Tables, Workload,
};

pub struct Sources {
    proc: PathBuf,
    inventory: Inventory,
    cgroups: cgroup::reader::Reader,
    machine: Machine,
    monitor: Monitor,
    /// The last read of each table, where an ended workload's last readings come from.
    latest: Tables,
}

/// The sources' health, readable while they are busy.
#[derive(Clone)]
pub struct Monitor {
    cgroup: Health,
    network: Health,
    machine: Health,
    docker: Engines,
}

impl Monitor {
    pub fn reports(&self) -> Vec<SourceReport> {
        let reports = [&self.cgroup, &self.network, &self.machine].map(Health::report_if_used);
        reports.into_iter().flatten().chain(self.docker.report()).collect()
    }
}

impl Sources {
    pub fn new(root: &Path, docker: Engines) -> Sources {
        let [cgroup, network, machine] = ["cgroup", "network", "machine"].map(Health::new);
        Sources {
            proc: root.join("proc"),
            inventory: Inventory::new(root, cgroup.clone()),
            cgroups: cgroup::reader::Reader::new(cgroup.clone()),
            machine: Machine::new(root, machine.clone()),
            monitor: Monitor { cgroup, network, machine, docker },
            latest: Tables::new(),
        }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Reads what is demanded, once.
    pub fn read(&mut self, demand: &Demand) -> (Snapshot, Option<Ended>) {
        let started = Instant::now();
        let ended = self.inventory.update(demand, &self.monitor.docker);
        let ended = (!ended.is_empty()).then(|| self.retire(ended));

        let mut cgroup = Cost { duration: started.elapsed(), rows: 0 };
        let (mut network, mut machine) = (None::<Cost>, None::<Cost>);
        let mut tables = Tables::new();
        for (name, columns) in &demand.tables {
            let started = Instant::now();
            let (table, cost) = match name {
                TableName::Cgroup { hierarchy, file } => {
                    (self.read_cgroups(hierarchy, file, columns).into(), Some(&mut cgroup))
                }
                TableName::NetworkInterfaces => {
                    let table = network::read(
                        &mut self.inventory.workloads,
                        columns,
                        &self.proc,
                        &self.monitor.network,
                    );
                    (table.into(), Some(network.get_or_insert_default()))
                }
                TableName::Machine(name) => {
                    (self.machine.read(*name, columns), Some(machine.get_or_insert_default()))
                }
                TableName::DockerEngines => (self.monitor.docker.read(columns).into(), None),
            };
            if let Some(cost) = cost {
                cost.add(started, &table);
            }
            self.latest.insert(name.clone(), table.clone());
            tables.insert(name.clone(), table);
        }
        let monitor = &self.monitor;
        for (health, cost) in [
            (&monitor.cgroup, Some(cgroup)),
            (&monitor.network, network),
            (&monitor.machine, machine),
        ] {
            if let Some(Cost { duration, rows }) = cost {
                health.record_read(duration, rows);
            }
        }
        let snapshot = Snapshot {
            unix_nanos: snapshot::unix_nanos(),
            monotonic_nanos: snapshot::monotonic_nanos(),
            workloads: self
                .inventory
                .workloads
                .iter_mut()
                .map(|tracked| tracked.publish())
                .collect(),
            tables,
        };
        (snapshot, ended)
    }

    fn read_cgroups(
        &mut self,
        name: &HierarchyName,
        file: &str,
        columns: &BTreeSet<String>,
    ) -> Table {
        let is_elsewhere = *name == HierarchyName::V2
            && v1_controller_of(file)
                .is_some_and(|controller| self.inventory.hierarchy(&controller).is_some());
        match self.inventory.hierarchy(name) {
            Some((index, hierarchy)) if !is_elsewhere => {
                let places =
                    self.inventory.workloads.iter().filter_map(|tracked| tracked.place(index));
                self.cgroups.read((index, hierarchy), file, columns, places)
            }
            _ => Table::new(columns),
        }
    }

    fn retire(&mut self, workloads: Vec<Arc<Workload>>) -> Ended {
        let ids: Vec<_> = workloads.iter().map(|workload| workload.id).collect();
        self.cgroups.forget(&ids);
        let tables = self
            .latest
            .iter()
            .map(|(name, table)| (name.clone(), Arc::new(table.last_rows_of(&ids))));
        let tables = tables.filter(|(_, table)| table.row_count() > 0).collect();
        Ended { unix_nanos: snapshot::unix_nanos(), workloads, tables }
    }
}

/// The controller that a v2 file needs. While v1 holds it, no v2 cgroup has the file.
fn v1_controller_of(file: &str) -> Option<HierarchyName> {
    let needs_none = file.ends_with(".pressure") || file.starts_with("cpu.stat");
    let (controller, _) = file.split_once('.').filter(|_| !needs_none)?;
    Some(HierarchyName::V1(if controller == "io" { "blkio" } else { controller }.to_owned()))
}

#[derive(Default)]
struct Cost {
    duration: Duration,
    rows: usize,
}

impl Cost {
    fn add(&mut self, started: Instant, table: &Table) {
        self.duration += started.elapsed();
        self.rows += table.row_count();
    }
}
