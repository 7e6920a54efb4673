//! The writer and the reader together, on real files. The frames carry made-up times.

mod faults;
mod properties;
mod queries;
mod restarts;
mod retention;

use std::collections::BTreeMap;
use std::sync::Arc;

use gaugelet_model::snapshot::{
    Catalogue, Cell, Ended, Frame, Frames, Marks, Snapshot, Table, TableName, Tables, Workload,
    WorkloadId,
};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::reports::Report;
use crate::write::Store;
use crate::{History, Query, Retention};

const SECOND: u64 = 1_000_000_000;
/// The Unix time at which the monotonic clock of these tests is 0.
const BOOT: u64 = 1_800_000_000 * SECOND;

struct Directory(TempDir);

impl Directory {
    fn new() -> Directory {
        Directory(tempfile::tempdir().unwrap())
    }

    fn store(&self) -> Store {
        self.store_with(Retention::default(), "first boot")
    }

    fn store_with(&self, retention: Retention, boot_id: &str) -> Store {
        Store::new(self.0.path(), retention, Catalogue::default(), boot_id.to_owned())
    }

    fn history(&self) -> History {
        History::open(self.0.path(), Catalogue::default()).unwrap()
    }

    fn sql(&self) -> Connection {
        Connection::open(self.0.path().join(crate::FILE_NAME)).unwrap()
    }

    fn count(&self, rows: &str) -> i64 {
        self.sql().query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)).unwrap()
    }

    fn read(&self, query: Query) -> Vec<Frame> {
        rest_of(&mut self.history().frames(query).unwrap())
    }

    fn file_names(&self) -> Vec<String> {
        let entries = self.0.path().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn rest_of(frames: &mut impl Frames) -> Vec<Frame> {
    std::iter::from_fn(|| frames.next_frame().unwrap()).collect()
}

fn table_name(file: &str) -> TableName {
    Catalogue::default().parse(&format!("cgroup2:{file}")).unwrap()
}

fn workload(id: WorkloadId, attributes: &[(&str, &str)]) -> Arc<Workload> {
    let attributes = attributes.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Arc::new(Workload { id, attributes: attributes.collect() })
}

/// A `cpu.stat` with the given text for each workload.
fn tables(seconds: u64, workloads: &[Arc<Workload>], text: impl Fn(&Workload) -> String) -> Tables {
    let mut table = Table::new(&["#text".to_owned()].into());
    table.read_at_nanos = seconds * SECOND;
    for workload in workloads {
        table.push_row(workload.id, "", Marks::default())[0] = Cell::text(text(workload));
    }
    [(table_name("cpu.stat"), Arc::new(table))].into()
}

/// Each workload's row says its uid and the time.
fn frame(seconds: u64, live: &[Arc<Workload>], ended: &[Arc<Workload>]) -> Frame {
    let text = |workload: &Workload| format!("{} {seconds}", workload.attribute("uid").unwrap());
    let unix_nanos = BOOT + seconds * SECOND;
    let snapshot = Snapshot {
        unix_nanos,
        monotonic_nanos: seconds * SECOND,
        workloads: live.to_vec(),
        tables: tables(seconds, live, text),
    };
    let batch =
        Ended { unix_nanos, workloads: ended.to_vec(), tables: tables(seconds, ended, text) };
    let ended = if ended.is_empty() { Vec::new() } else { vec![Arc::new(batch)] };
    Frame { snapshot: Arc::new(snapshot), ended }
}

/// A frame of one workload that takes about 10 kB, since its numbers are random.
fn large_frame(seconds: u64) -> Frame {
    let live = [workload(1, &[("uid", "a")])];
    let mut random = fastrand::Rng::with_seed(seconds);
    let text: String = (0..1200).map(|_| format!("{} ", random.u64(1 << 60..1 << 62))).collect();
    let mut frame = frame(seconds, &live, &[]);
    Arc::get_mut(&mut frame.snapshot).unwrap().tables = tables(seconds, &live, |_| text.clone());
    frame
}

fn with_wall_clock(mut frame: Frame, unix_nanos: u64) -> Frame {
    Arc::get_mut(&mut frame.snapshot).unwrap().unix_nanos = unix_nanos;
    frame
}

fn report(id: usize, padding: usize) -> Report {
    let line = serde_json::json!({
        "id": id.to_string(), "kind": "job", "name": "a", "ended": "2027-01-15T08:00:00Z",
        "final": true, "padding": " ".repeat(padding),
    });
    Report::parse(&line.to_string()).unwrap()
}

fn append_all(store: &mut Store, frames: impl IntoIterator<Item = Frame>) {
    for frame in frames {
        assert!(store.append(&frame, false));
    }
}

fn seconds(frames: &[Frame]) -> Vec<u64> {
    frames.iter().map(|frame| frame.snapshot.monotonic_nanos / SECOND).collect()
}

fn ended_uids(frame: &Frame) -> Vec<&str> {
    let ended = frame.ended.iter().flat_map(|ended| &ended.workloads);
    ended.map(|workload| workload.attribute("uid").unwrap()).collect()
}

fn rows(tables: &Tables) -> Vec<(WorkloadId, String)> {
    let table = &tables[&table_name("cpu.stat")];
    let text = |row| match table.cell(row, 0) {
        Cell::Text(text) => text.to_string(),
        other => panic!("{other:?}"),
    };
    (0..table.row_count()).map(|row| (table.workloads()[row], text(row))).collect()
}

/// All that a frame holds, in a form that can be compared.
fn describe(frame: &Frame) -> String {
    let sorted = |tables: &Tables| tables.clone().into_iter().collect::<BTreeMap<_, _>>();
    let Snapshot { unix_nanos, monotonic_nanos, workloads, tables } = &*frame.snapshot;
    let ended = frame.ended.iter();
    let ended: Vec<_> =
        ended.map(|ended| (ended.unix_nanos, &ended.workloads, sorted(&ended.tables))).collect();
    format!("{unix_nanos} {monotonic_nanos} {workloads:?} {:?} {ended:?}", sorted(tables))
}
