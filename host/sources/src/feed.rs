//! One collection from the machine: update the inventory, then read each source.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::blocking::Guard;
use gaugelet_cgroupfs::descriptors::FdBudget;
use gaugelet_cgroupfs::files::OUT_OF_DESCRIPTORS;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{
    self, Demand, Ended, EndingSignal, Feed, MACHINE, Snapshot, Table, TableName, Tables,
    WorkloadId,
};
use gaugelet_util::stages::Stage;
use parking_lot::Mutex;

use crate::endings::{self, Vanishing};
use crate::gpu::Gpus;
use crate::inventory::watcher::{WantedFiles, WatcherSetup};
use crate::inventory::{Ending, Inventory, Selection, Tracked, Tracker};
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
    loaded: Vec<Arc<Demand>>,
    /// What ended workloads get rows for, and the same as the watcher reads it.
    wanted: Demand,
    wanted_files: Arc<Mutex<Arc<WantedFiles>>>,
    signal: Arc<Mutex<Option<EndingSignal>>>,
    vanishing: Vanishing,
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
            loaded: Vec::new(),
            wanted: Demand::default(),
            wanted_files: Arc::default(),
            signal: Arc::default(),
            vanishing: Vanishing::default(),
        }
    }

    /// Starts to watch the machine's cgroups, so that a workload's ending is exact whenever collections come.
    pub fn watch_endings(&mut self, demand: Demand) {
        let setup = WatcherSetup {
            runtimes: self.runtimes.clone(),
            descriptors: self.descriptors.clone(),
            wanted: self.wanted_files.clone(),
            signal: self.signal.clone(),
            outcomes: self.monitor.outcomes(),
            health: self.discovery_health.clone(),
        };
        self.tracker.watch(setup, &demand);
        self.want(&[Arc::new(demand)]);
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
        if ended.is_empty() { None } else { Some(self.retire(&ended)) }
    }

    fn retire(&mut self, endings: &[Ending]) -> Ended {
        let workloads: Vec<_> = endings.iter().map(|ending| ending.workload.clone()).collect();
        let ids: Vec<_> = workloads.iter().map(|workload| workload.id).collect();
        let mut tables = Tables::new();
        for runner in &mut self.runners {
            let spec = runner.spec;
            for (name, columns) in
                self.wanted.tables.iter().filter(|(name, _)| spec.has_table(name))
            {
                let of_source =
                    runner.source().and_then(|source| source.last_rows(name, columns, &workloads));
                let latest = runner.latest.get(name).map(Arc::as_ref);
                let table =
                    of_source.unwrap_or_else(|| endings::rows(name, columns, endings, latest));
                if table.row_count() > 0 {
                    tables.insert(name.clone(), Arc::new(table));
                }
            }
            if let Some(source) = runner.source() {
                source.forget(&ids);
            }
        }
        Ended { unix_nanos: snapshot::unix_nanos(), workloads, tables }
    }

    /// Sets what ended workloads get rows for: the `loaded` tables, and those that were wanted a short while ago.
    fn want(&mut self, loaded: &[Arc<Demand>]) {
        self.wanted = Demand::of(loaded, loaded);
        for (name, table) in self.runners.iter().flat_map(|runner| &runner.latest) {
            self.wanted
                .tables
                .entry(name.clone())
                .or_insert_with(|| table.columns().iter().cloned().collect());
        }
        self.loaded = loaded.to_vec();
        let files =
            endings::wanted_files(&self.wanted, self.tracker.inventory(), &mut self.runners);
        *self.wanted_files.lock() = Arc::new(files);
    }

    fn snapshot(&self, tables: Tables) -> Snapshot {
        let workloads = self.inventory().workloads().iter();
        Snapshot {
            unix_nanos: snapshot::unix_nanos(),
            monotonic_nanos: snapshot::monotonic_nanos(),
            workloads: workloads.map(|tracked| tracked.workload().clone()).collect(),
            tables,
        }
    }
}

impl Feed for Sources {
    fn read(&mut self, mut demand: Demand) -> (Snapshot, Option<Ended>) {
        let started = Instant::now();
        let ended = self.discover(&mut demand);
        self.tracker.take_writes();
        let discovery_time = started.elapsed();

        let collection = Collection {
            root: self.root.clone(),
            demand: Arc::new(demand),
            inventory: self.tracker.inventory().clone(),
            descriptors: self.descriptors.clone(),
        };
        let mut tables = Tables::with_capacity(collection.demand.tables.len());
        // The cgroup source comes first, and its tables show which workloads are vanishing.
        for runner in &mut self.runners {
            let spent =
                if runner.spec.name == CGROUP_SOURCE { discovery_time } else { Duration::ZERO };
            let before = runner.latest.clone();
            let mut read = runner.read(&collection, &mut self.worker, spent);
            if runner.spec.name == CGROUP_SOURCE {
                self.vanishing.update(&before, &read, &collection.inventory);
            }
            for (name, table) in self.vanishing.with_last_rows(&before, &read) {
                runner.latest.insert(name.clone(), table.clone());
                read.insert(name, table);
            }
            tables.extend(read);
        }
        (self.snapshot(tables), ended)
    }

    fn read_endings(&mut self, mut demand: Demand) -> (Snapshot, Option<Ended>) {
        let ended = self.discover(&mut demand);
        let mut live = vec![MACHINE];
        live.extend(self.inventory().workloads().iter().map(Tracked::id));
        let mut tables = Tables::with_capacity(demand.tables.len());
        for (name, columns) in demand.tables {
            let mut table = Table::new(&columns);
            if let Some(last) = self.runners.iter().find_map(|runner| runner.latest.get(&name)) {
                table.read_at_nanos = last.read_at_nanos;
                table = table.merged_with(&[&last.last_rows_of(&live)]);
            }
            tables.insert(name, Arc::new(table));
        }
        (self.snapshot(tables), ended)
    }

    fn signal_endings(&mut self, signal: EndingSignal) {
        *self.signal.lock() = Some(signal);
    }

    fn stop_holding_endings(&mut self) {
        self.tracker.stop_holding_endings();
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
        let mut has_changed =
            !self.loaded.iter().map(Arc::as_ptr).eq(loaded.iter().map(Arc::as_ptr));
        for runner in &mut self.runners {
            let unwanted: Vec<_> =
                runner.latest.keys().filter(|name| !is_wanted(name)).cloned().collect();
            for name in unwanted {
                if let Some(source) = runner.source() {
                    source.unsubscribe(&name, self.tracker.inventory());
                }
                if runner.latest[&name].age() >= UNWANTED_TABLE_LIFETIME {
                    runner.latest.remove(&name);
                    has_changed = true;
                }
            }
        }
        if has_changed {
            self.want(loaded);
        }
    }

    fn tidy(&mut self) {
        let maybe_ended = self.tracker.maybe_ended();
        if !maybe_ended.is_empty() {
            self.close_files(&maybe_ended);
        }
    }
}
