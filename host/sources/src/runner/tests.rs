use std::collections::BTreeSet;
use std::fs;
use std::sync::mpsc::{Sender, channel};

use gaugelet_cgroupfs::descriptors::FdBudget;
use gaugelet_model::snapshot::{Access, Cell, Demand, FeedStatus, Filter, TableSpec};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::*;
use crate::inventory::{Selection, Tracker};
use crate::runtimes::Runtimes;

const DEADLINE: Duration = Duration::from_millis(500);

const STUCK: SourceSpec = SourceSpec {
    name: "stuck",
    tables: &[TableSpec::new("test:stuck", Access::Everyone, &["value"])],
    open: |_, _| unreachable!("the test makes its sources"),
};
const SOUND: SourceSpec = SourceSpec {
    name: "sound",
    tables: &[TableSpec::new("test:sound", Access::Everyone, &["value"])],
    ..STUCK
};

/// Gives every workload the next value that it is sent, and blocks until there is one.
struct Gated {
    values: Receiver<u64>,
    forgotten: Arc<Mutex<Vec<WorkloadId>>>,
}

impl Source for Gated {
    fn read(
        &mut self,
        _: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let value = self.values.recv().unwrap_or_default();
        let mut table = Table::new(columns);
        for tracked in collection.inventory.workloads() {
            table.push_named(tracked.id(), tracked.path(), [("value", Cell::Unsigned(value))]);
        }
        table
    }

    fn deadline(&self) -> Option<Duration> {
        Some(DEADLINE)
    }

    fn forget(&mut self, workloads: &[WorkloadId]) {
        self.forgotten.lock().extend(workloads);
    }
}

/// A tree with the cgroups `/` and `/a`, and two sources that are read one after the other.
struct Rig {
    root: TempDir,
    tracker: Tracker,
    runtimes: Runtimes,
    monitor: Monitor,
    worker: Worker,
    stuck: Runner,
    sound: Runner,
    stuck_values: Sender<u64>,
    sound_values: Sender<u64>,
    forgotten: Arc<Mutex<Vec<WorkloadId>>>,
}

impl Rig {
    async fn new() -> Rig {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("sys/fs/cgroup/a")).unwrap();
        fs::write(root.path().join("sys/fs/cgroup/cgroup.controllers"), "").unwrap();
        let selection = Selection::new(Filter::default(), 100);
        let monitor = Monitor::new(selection.clone());
        let forgotten = Arc::<Mutex<_>>::default();
        let gated = |spec| {
            let (sender, values) = channel();
            let source = Gated { values, forgotten: forgotten.clone() };
            (Runner::new(spec, Box::new(source), &monitor), sender)
        };
        let (stuck, stuck_values) = gated(&STUCK);
        let (sound, sound_values) = gated(&SOUND);
        Rig {
            tracker: Tracker::new(root.path(), selection, Health::new("cgroup"), None),
            root,
            runtimes: Runtimes::follow(&[], &[], None).await,
            monitor,
            worker: Worker::default(),
            stuck,
            sound,
            stuck_values,
            sound_values,
            forgotten,
        }
    }

    /// Collects once, checks that the sound source is unharmed, and describes the other's rows.
    fn collect(&mut self) -> Vec<String> {
        let names = ["test:stuck", "test:sound"].map(TableName::Named);
        let tables = names.clone().map(|name| (name, BTreeSet::from(["value".to_owned()])));
        let demand = Demand { tables: tables.into(), ..Demand::default() };
        self.tracker.update(&demand, &self.runtimes);
        let collection = Collection {
            root: self.root.path().into(),
            demand: Arc::new(demand),
            inventory: self.tracker.inventory().clone(),
            descriptors: Arc::new(FdBudget::claim()),
        };
        let stuck = self.stuck.read(&collection, &mut self.worker, Duration::ZERO);
        self.sound_values.send(9).unwrap();
        let sound = self.sound.read(&collection, &mut self.worker, Duration::ZERO);
        assert_eq!(describe(&sound[&names[1]])[0], "/ Unsigned(9)");
        assert!(self.monitor.health("sound").report().up);
        describe(&stuck[&names[0]])
    }
}

fn describe(table: &Table) -> Vec<String> {
    let rows = (0..table.row_count()).map(|row| {
        let stale = if table.marks(row).stale { " stale" } else { "" };
        format!("{} {:?}{stale}", table.key(row), table.cell(row, 0))
    });
    rows.collect()
}

#[tokio::test]
async fn a_source_that_blocks_loses_only_its_own_tables_until_it_returns() {
    let mut rig = Rig::new().await;
    rig.stuck_values.send(1).unwrap();
    assert_eq!(rig.collect(), ["/ Unsigned(1)", "/a Unsigned(1)"]);
    let workload_a = rig.tracker.inventory().workloads()[1].id();

    assert_eq!(rig.collect(), ["/ Unsigned(1) stale", "/a Unsigned(1) stale"]);
    let report = rig.monitor.sources().remove(0);
    assert_eq!((report.name, report.up, report.errors), ("stuck", false, 1));
    assert!(report.last_error.unwrap().contains("over 500ms"));
    assert_eq!(rig.monitor.now_reading(), Some(TableName::Named("test:stuck")));

    // The inventory moves on, and no collection waits for the source again.
    fs::remove_dir(rig.root.path().join("sys/fs/cgroup/a")).unwrap();
    let started = Instant::now();
    for _ in 0..10 {
        assert_eq!(rig.collect(), ["/ Unsigned(1) stale"]);
    }
    assert!(started.elapsed() < DEADLINE * 5);
    rig.stuck.max_stale_age = Duration::ZERO;
    assert_eq!(rig.collect(), [""; 0]);

    rig.stuck_values.send(2).unwrap();
    rig.stuck_values.send(3).unwrap();
    while rig.collect() != ["/ Unsigned(3)"] {
        assert!(started.elapsed() < Duration::from_secs(60), "the source never came back");
    }
    assert!(rig.monitor.sources()[0].up);
    assert_eq!(rig.monitor.now_reading(), None);
    assert_eq!(*rig.forgotten.lock(), [workload_a]);
}

#[tokio::test]
async fn a_source_that_returns_in_time_does_not_make_the_inventory_be_copied() {
    let mut rig = Rig::new().await;
    rig.stuck_values.send(1).unwrap();
    rig.collect();
    assert_eq!(Arc::strong_count(rig.tracker.inventory()), 1);
}
