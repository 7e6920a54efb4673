//! Reading the machine. Nothing here knows of the sandbox or of any output.

mod blocking_reads;
mod cgroup_tables;
mod device_stack;
pub mod diagnosis;
mod docker;
pub mod gpu;
mod infiniband;
mod inventory;
mod known_files;
mod machine;
mod monitor;
mod net_dev;
mod network;
mod ooms;
mod processes;
pub mod runtimes;
mod space;
mod tables;
mod traffic;
pub mod watch;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::cgroup_tables::{CgroupTables, is_on_v1};
use self::docker::Logs;
use self::gpu::Gpus;
use self::inventory::{Inventory, Join};
pub use self::inventory::{Selection, container_id};
use self::machine::Machine;
pub use self::monitor::Monitor;
use self::processes::Processes;
use self::runtimes::Runtimes;
use self::space::{DiskUsage, TempSpace};
pub use self::tables::catalogue;
use self::traffic::Traffic;
use self::watch::{FileRequest, RunTarget, Watch};
use gaugelet_cgroupfs::descriptors::FdBudget;
use gaugelet_model::health::Health;
pub use gaugelet_model::health::SourceReport;
use gaugelet_model::snapshot::{
    self, Demand, Ended, Feed, HierarchyName, Snapshot, Table, TableName, Tables, Workload,
    WorkloadId,
};
use gaugelet_util::stages::Stage;

/// A plugin that is restarting wants nothing, yet needs the last readings of what ends meanwhile.
const UNWANTED_TABLE_LIFETIME: Duration = Duration::from_secs(300);

pub struct Sources {
    root: PathBuf,
    inventory: Inventory,
    cgroups: CgroupTables,
    descriptors: FdBudget,
    machine: Machine,
    processes: Processes,
    traffic: Traffic,
    logs: Logs,
    temp: TempSpace,
    disk_usage: DiskUsage,
    /// With one, only its workload is read.
    watch: Option<Watch>,
    monitor: Monitor,
    /// The last read of each table, where an ended workload's last readings come from.
    latest: Tables,
}

impl Sources {
    pub fn new(
        root: &Path,
        runtimes: Runtimes,
        gpus: Gpus,
        selection: Selection,
        watch: Option<Watch>,
    ) -> Sources {
        let monitor = Monitor::new(runtimes, gpus, selection.clone());
        Sources {
            root: root.to_owned(),
            inventory: Inventory::new(root, selection, monitor.cgroup.clone()),
            cgroups: CgroupTables::new(monitor.cgroup.clone()),
            descriptors: FdBudget::claim(),
            machine: Machine::new(root, monitor.machine.clone()),
            processes: Processes::new(root.join("proc")),
            traffic: Traffic::new(monitor.traffic.clone()),
            logs: Logs::new(monitor.runtimes.docker.clone(), monitor.logs.clone()),
            temp: TempSpace::default(),
            disk_usage: DiskUsage::default(),
            watch,
            monitor,
            latest: Tables::new(),
        }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }
}

impl Feed for Sources {
    fn read(&mut self, mut demand: Demand) -> (Snapshot, Option<Ended>) {
        let started = Instant::now();
        let _guard = gaugelet_cgroupfs::blocking::Guard::new(&self.monitor.cgroup);
        if self.descriptors.shrink_if_exhausted() {
            self.monitor.cgroup.error(gaugelet_cgroupfs::files::OUT_OF_DESCRIPTORS);
            self.cgroups.reader.close_all();
            self.inventory.workloads.iter_mut().for_each(|tracked| tracked.members.close());
        }
        self.monitor.gpus.want(&demand);
        if self.monitor.gpus.has_cards() {
            demand.attributes.extend(gpu::ATTRIBUTES.map(str::to_owned));
        }
        let subject = self.watch.as_ref().and_then(Watch::subject);
        let ended = match self.watch {
            Some(_) => {
                self.inventory.update_watched(subject.as_deref(), &demand, &self.monitor.runtimes)
            }
            None => {
                Stage::Discovery.time(|| self.inventory.update(&demand, &self.monitor.runtimes))
            }
        };
        self.cgroups.begin(&self.inventory.trees.take_written());
        let ended = (!ended.is_empty()).then(|| self.retire(ended));
        let mut ahead = self.cgroups.read_ahead(
            &demand,
            &self.inventory,
            &self.descriptors,
            &self.monitor.reading,
        );

        // Tables of one source sort together, so each source's cost is a run of them.
        let mut cost = Cost {
            health: Some(self.monitor.cgroup.clone()),
            duration: started.elapsed(),
            rows: 0,
        };
        let mut tables = Tables::new();
        let mut ordered: Vec<_> = demand.tables.iter().collect();
        ordered.sort_by_key(|(name, _)| {
            (
                !matches!(name, TableName::Cgroup { .. }),
                demand.fallbacks.contains_key(name),
                **name == TableName::Named("gaugelet:sources"),
            )
        });
        for (name, columns) in ordered {
            let health = self.monitor.timed_with(name);
            if health != cost.health {
                std::mem::replace(&mut cost, Cost { health, duration: Duration::ZERO, rows: 0 })
                    .record();
            }
            let started = Instant::now();
            self.monitor.reading.lock()[0] = Some(name.clone());
            let _guard = gaugelet_cgroupfs::blocking::Guard::new(
                cost.health.as_ref().unwrap_or(&self.monitor.cgroup),
            );
            let table = ahead
                .remove(name)
                .unwrap_or_else(|| self.read_table(name, columns, &demand, subject.as_deref()));
            cost.duration += started.elapsed();
            cost.rows += table.row_count();
            self.latest.insert(name.clone(), table.clone());
            tables.insert(name.clone(), table);
        }
        cost.record();
        self.monitor.reading.lock()[0] = None;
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

    fn request(&mut self, table: &TableName, workload: WorkloadId) {
        let Some(tracked) = self.inventory.workload(workload) else { return };
        match (table, &tracked.container_id) {
            (TableName::Named("docker:logs"), Some(container_id)) => {
                self.logs.request(workload, container_id)
            }
            // The root's traffic is its interfaces', and counting it would tax every packet.
            (TableName::Named("network:traffic"), _)
                if tracked.network.is_hosts && !tracked.is_root() =>
            {
                let v2 = self
                    .inventory
                    .hierarchy(&HierarchyName::V2)
                    .filter(|(_, hierarchy)| hierarchy.live);
                let own =
                    v2.and_then(|(index, _)| tracked.place(index)).filter(|(_, shared)| !shared);
                self.traffic
                    .request(workload, own.map(|(directory, _)| directory.location.as_path()));
            }
            _ => {}
        }
    }

    fn keep_only(&mut self, loaded: &[Arc<Demand>]) {
        self.latest.retain(|name, table| {
            if loaded.iter().any(|demand| demand.tables.contains_key(name)) {
                return true;
            }
            self.cgroups.close(name, &self.inventory);
            table.age() < UNWANTED_TABLE_LIFETIME
        });
    }

    fn tidy(&mut self) {
        let ended = self.inventory.release_ended();
        if !ended.is_empty() {
            self.cgroups.reader.forget(&ended);
        }
    }
}

impl Sources {
    fn read_table(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        demand: &Demand,
        subject: Option<&RunTarget>,
    ) -> Arc<Table> {
        let Sources { root, inventory, monitor, .. } = self;
        let watched = subject.zip(inventory.workloads.first().map(|tracked| tracked.id));
        Arc::new(match name {
            TableName::Cgroup { hierarchy, file } => match self.watch.as_ref().zip(watched) {
                Some((_, (subject, _)))
                    if is_on_v1(hierarchy, file, |v1| !subject.directories_in(v1).is_empty()) =>
                {
                    Table::new(columns)
                }
                Some((watch, (subject, workload))) => watch.read_file(
                    &FileRequest { root, workload, subject, hierarchy, file, columns },
                    &monitor.cgroup,
                ),
                None => {
                    let preferred = demand.preferred_to(name);
                    self.cgroups.read(
                        (hierarchy, file),
                        columns,
                        &preferred,
                        inventory,
                        &self.descriptors,
                    )
                }
            },
            TableName::Named("process:tree") => {
                let read = watched.and_then(|(subject, workload)| {
                    Some(subject.tree.as_ref()?.read(workload, columns))
                });
                read.unwrap_or_else(|| Table::new(columns))
            }
            TableName::Named("disk:temp") => {
                let given = subject.and_then(|subject| subject.temp_dir.as_deref());
                self.temp.read(
                    &inventory.workloads,
                    given,
                    columns,
                    &root.join("proc"),
                    &monitor.disk,
                )
            }
            TableName::Named("disk:usage") => {
                self.disk_usage.read(&inventory.workloads, columns, root, &monitor.disk)
            }
            TableName::Named("network:interfaces") => {
                network::read(inventory, columns, root, &self.descriptors, &monitor.network)
            }
            TableName::Named(name) if name.starts_with("machine:") => {
                return self.machine.read(name, columns);
            }
            TableName::Named("docker:engines") => monitor.runtimes.docker.read(columns),
            TableName::Named("docker:logs") => self.logs.read(columns),
            TableName::Named("network:traffic") => self.traffic.read(columns),
            TableName::Named("network:infiniband") => {
                infiniband::read(root, columns, &monitor.infiniband)
            }
            TableName::Named("cgroup:subtree") => inventory.read_subtrees(columns),
            TableName::Named("process:list") => {
                self.processes.read(columns, &Join::new(inventory), &monitor.process)
            }
            TableName::Named("gaugelet:sources") => monitor.read(columns),
            TableName::Named(name) => {
                monitor.gpus.read(name, columns, inventory, monitor.runtimes.kubelet.as_ref())
            }
        })
    }

    fn retire(&mut self, workloads: Vec<Arc<Workload>>) -> Ended {
        let ids: Vec<_> = workloads.iter().map(|workload| workload.id).collect();
        self.cgroups.reader.forget(&ids);
        self.traffic.forget(&ids);
        self.logs.forget(&ids);
        Ended::new(workloads, &self.latest, snapshot::unix_nanos())
    }
}

struct Cost {
    health: Option<Health>,
    duration: Duration,
    rows: usize,
}

impl Cost {
    fn record(self) {
        if let Some(health) = self.health {
            health.record_read(self.duration, self.rows);
        }
    }
}
