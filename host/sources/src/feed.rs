//! One collection from the machine: update the inventory, then read each source.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::blocking::Guard;
use gaugelet_cgroupfs::descriptors::FdBudget;
use gaugelet_cgroupfs::files::OUT_OF_DESCRIPTORS;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{
    self, Demand, Ended, Feed, Snapshot, TableName, Tables, Workload, WorkloadId,
};
use gaugelet_util::stages::Stage;

use crate::gpu::Gpus;
use crate::inventory::{Inventory, Selection, Tracked, Tracker};
use crate::monitor::Monitor;
use crate::run::TargetHandle;
use crate::runner::{Runner, Worker};
use crate::runtimes::Runtimes;
use crate::source::{CGROUP_SOURCE, Collection, Setup};
use crate::tables::SOURCES;

/// A plugin that is restarting wants nothing, yet needs the last readings of what ends meanwhile.
const UNWANTED_TABLE_LIFETIME: Duration = Duration::from_secs(300);

pub struct Sources {
    root: Arc<Path>,
    tracker: Tracker,
    runtimes: Runtimes,
    runners: Vec<Runner>,
    worker: Worker,
    descriptors: Arc<FdBudget>,
    discovery_health: Health,
    monitor: Monitor,
}

impl Sources {
    /// With a `run_target`, only that workload is read.
    pub fn new(
        root: &Path,
        runtimes: Runtimes,
        gpus: Gpus,
        selection: Selection,
        run_target: Option<TargetHandle>,
    ) -> Sources {
        let monitor = Monitor::new(selection.clone());
        let discovery_health = monitor.health(CGROUP_SOURCE);
        let setup =
            Setup { root: root.into(), run_target, runtimes, gpus, monitor: monitor.clone() };
        let mut runners = Vec::new();
        for spec in SOURCES {
            let source = (spec.open)(&setup, monitor.health(spec.name));
            runners.push(Runner::new(spec, source, &monitor));
        }
        Sources {
            root: setup.root,
            tracker: Tracker::new(root, selection, discovery_health.clone(), setup.run_target),
            runtimes: setup.runtimes,
            runners,
            worker: Worker::default(),
            descriptors: Arc::new(FdBudget::claim()),
            discovery_health,
            monitor,
        }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn inventory(&self) -> &Inventory {
        self.tracker.inventory()
    }

    fn close_files(&mut self, workloads: &[WorkloadId]) {
        for source in self.runners.iter_mut().filter_map(Runner::source) {
            source.close_files(workloads);
        }
    }

    /// Brings the inventory up to date, and returns the workloads that have ended.
    fn discover(&mut self, demand: &mut Demand) -> Option<Ended> {
        let _guard = Guard::new(&self.discovery_health);
        if self.descriptors.shrink_if_exhausted() {
            self.discovery_health.error(OUT_OF_DESCRIPTORS);
            let all: Vec<_> = self.inventory().workloads().iter().map(Tracked::id).collect();
            self.close_files(&all);
        }
        for source in self.runners.iter_mut().filter_map(Runner::source) {
            source.prepare(demand);
        }
        let ended = Stage::Discovery.time(|| self.tracker.update(demand, &self.runtimes));
        if ended.is_empty() { None } else { Some(self.retire(ended)) }
    }

    fn retire(&mut self, workloads: Vec<Arc<Workload>>) -> Ended {
        let ids: Vec<_> = workloads.iter().map(|workload| workload.id).collect();
        let mut latest = Tables::new();
        for runner in &mut self.runners {
            latest.extend(runner.latest.clone());
            if let Some(source) = runner.source() {
                source.forget(&ids);
            }
        }
        Ended::new(workloads, &latest, snapshot::unix_nanos())
    }
}

impl Feed for Sources {
    fn read(&mut self, mut demand: Demand) -> (Snapshot, Option<Ended>) {
        let started = Instant::now();
        let ended = self.discover(&mut demand);
        let discovery_time = started.elapsed();

        let collection = Collection {
            root: self.root.clone(),
            demand: Arc::new(demand),
            inventory: self.tracker.inventory().clone(),
            descriptors: self.descriptors.clone(),
        };
        let mut tables = Tables::with_capacity(collection.demand.tables.len());
        for runner in &mut self.runners {
            let spent =
                if runner.spec.name == CGROUP_SOURCE { discovery_time } else { Duration::ZERO };
            tables.extend(runner.read(&collection, &mut self.worker, spent));
        }
        let workloads = collection.inventory.workloads().iter();
        let snapshot = Snapshot {
            unix_nanos: snapshot::unix_nanos(),
            monotonic_nanos: snapshot::monotonic_nanos(),
            workloads: workloads.map(|tracked| tracked.workload().clone()).collect(),
            tables,
        };
        (snapshot, ended)
    }

    fn request(&mut self, table: &TableName, workload: WorkloadId) {
        let inventory = self.tracker.inventory();
        if let Some(tracked) = inventory.workload(workload)
            && let Some(runner) = self.runners.iter_mut().find(|one| one.spec.has_table(table))
            && let Some(source) = runner.source()
        {
            source.request(tracked, inventory);
        }
    }

    fn keep_only(&mut self, loaded: &[Arc<Demand>]) {
        let is_wanted =
            |name: &TableName| loaded.iter().any(|demand| demand.tables.contains_key(name));
        for runner in &mut self.runners {
            let unwanted: Vec<_> =
                runner.latest.keys().filter(|name| !is_wanted(name)).cloned().collect();
            for name in unwanted {
                if let Some(source) = runner.source() {
                    source.unsubscribe(&name, self.tracker.inventory());
                }
                if runner.latest[&name].age() >= UNWANTED_TABLE_LIFETIME {
                    runner.latest.remove(&name);
                }
            }
        }
    }

    fn tidy(&mut self) {
        let maybe_ended = self.tracker.maybe_ended();
        if !maybe_ended.is_empty() {
            self.close_files(&maybe_ended);
        }
    }
}
