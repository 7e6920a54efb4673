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

use self::cgroup_tables::CgroupTables;
use self::docker::Logs;
use self::gpu::Gpus;
use self::inventory::{Join, Tracked, Tracker};
pub use self::inventory::{Selection, container_id};
use self::machine::Machine;
pub use self::monitor::Monitor;
use self::processes::Processes;
use self::runtimes::Runtimes;
use self::space::{DiskUsage, TempSpace};
pub use self::tables::catalogue;
use self::traffic::Traffic;
use self::watch::Watch;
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
    tracker: Tracker,
    interfaces: net_dev::OpenFiles,
    cgroups: CgroupTables,
    descriptors: FdBudget,
    machine: Machine,
    processes: Processes,
    traffic: Traffic,
    logs: Logs,
    temp: TempSpace,
    disk_usage: DiskUsage,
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
            tracker: Tracker::new(root, selection, monitor.cgroup.clone(), watch.clone()),
            interfaces: net_dev::OpenFiles::default(),
            cgroups: CgroupTables::new(root, monitor.cgroup.clone(), watch),
            descriptors: FdBudget::claim(),
            machine: Machine::new(root, monitor.machine.clone()),
            processes: Processes::new(root.join("proc")),
            traffic: Traffic::new(monitor.traffic.clone()),
            logs: Logs::new(monitor.runtimes.docker.clone(), monitor.logs.clone()),
            temp: TempSpace::default(),
            disk_usage: DiskUsage::default(),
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
            self.interfaces.clear();
        }
        self.monitor.gpus.want(&demand);
        if self.monitor.gpus.has_cards() {
            demand.attributes.extend(gpu::ATTRIBUTES.map(str::to_owned));
        }
        let ended = Stage::Discovery.time(|| self.tracker.update(&demand, &self.monitor.runtimes));
        self.cgroups.begin(self.tracker.inventory());
        let ended = (!ended.is_empty()).then(|| self.retire(ended));
        let mut ahead = self.cgroups.read_ahead(
            &demand,
            self.tracker.inventory(),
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
            let table =
                ahead.remove(name).unwrap_or_else(|| self.read_table(name, columns, &demand));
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
                .tracker
                .inventory()
                .workloads()
                .iter()
                .map(|one| one.workload().clone())
                .collect(),
            tables,
        };
        (snapshot, ended)
    }

    fn request(&mut self, table: &TableName, workload: WorkloadId) {
        let Some(tracked) = self.tracker.inventory().workload(workload) else { return };
        match (table, tracked.container_id()) {
            (TableName::Named("docker:logs"), Some(container_id)) => {
                self.logs.request(workload, container_id)
            }
            // The root's traffic is its interfaces', and counting it would tax every packet.
            (TableName::Named("network:traffic"), _)
                if tracked.network().is_hosts && !tracked.is_root() =>
            {
                let v2 = self
                    .tracker
                    .inventory()
                    .hierarchy(&HierarchyName::V2)
                    .filter(|(_, hierarchy)| hierarchy.live);
                let own =
                    v2.and_then(|(index, _)| tracked.read_from(index)).filter(|from| !from.shared);
                self.traffic.request(workload, own.map(|from| from.directory.location.as_path()));
            }
            _ => {}
        }
    }

    fn keep_only(&mut self, loaded: &[Arc<Demand>]) {
        self.latest.retain(|name, table| {
            if loaded.iter().any(|demand| demand.tables.contains_key(name)) {
                return true;
            }
            self.cgroups.close(name, self.tracker.inventory());
            table.age() < UNWANTED_TABLE_LIFETIME
        });
    }

    fn tidy(&mut self) {
        let ended = self.tracker.maybe_ended();
        if !ended.is_empty() {
            self.cgroups.reader.forget(&ended);
            self.interfaces.retain(|id, _| ended.binary_search(id).is_err());
        }
    }
}

impl Sources {
    fn read_table(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        demand: &Demand,
    ) -> Arc<Table> {
        let Sources { root, tracker, monitor, .. } = self;
        let inventory = tracker.inventory();
        let subject = inventory.run_target();
        let watched = subject.zip(inventory.workloads().first().map(Tracked::id));
        Arc::new(match name {
            TableName::Cgroup { .. } | TableName::Named("cgroup:subtree") => {
                self.cgroups.read(name, columns, demand, inventory, &self.descriptors)
            }
            TableName::Named("process:tree") => {
                let read = watched.and_then(|(subject, workload)| {
                    Some(subject.tree.as_ref()?.read(workload, columns))
                });
                read.unwrap_or_else(|| Table::new(columns))
            }
            TableName::Named("disk:temp") => {
                let given = subject.and_then(|subject| subject.temp_dir.as_deref());
                self.temp.read(
                    inventory.workloads(),
                    given,
                    columns,
                    &root.join("proc"),
                    &monitor.disk,
                )
            }
            TableName::Named("disk:usage") => {
                self.disk_usage.read(inventory.workloads(), columns, root, &monitor.disk)
            }
            TableName::Named("network:interfaces") => network::read(
                inventory,
                &mut self.interfaces,
                columns,
                root,
                &self.descriptors,
                &monitor.network,
            ),
            TableName::Named(name) if name.starts_with("machine:") => {
                return self.machine.read(name, columns);
            }
            TableName::Named("docker:engines") => monitor.runtimes.docker.read(columns),
            TableName::Named("docker:logs") => self.logs.read(columns),
            TableName::Named("network:traffic") => self.traffic.read(columns),
            TableName::Named("network:infiniband") => {
                infiniband::read(root, columns, &monitor.infiniband)
            }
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
        self.interfaces.retain(|id, _| ids.binary_search(id).is_err());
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
