//! Frames that are written to a file, and played from it.

use std::sync::Arc;

use gaugelet_manifest::Grants;
use gaugelet_model::snapshot::{
    Catalogue, Cell, Demand, Ended, Feed, Frame, Marks, Snapshot, Table, TableName, Tables,
    Workload, WorkloadId,
};
use gaugelet_util::time::TimeRange;

use crate::{Player, Reader, Redactor, WHOLE_TEXT, Writer};

const LIVE: Marks = Marks { stale: false, shared: false, is_final: false };
const STALE: Marks = Marks { stale: true, ..LIVE };
const FINAL: Marks = Marks { is_final: true, ..LIVE };

/// A workload, the `usage_usec` of its `cpu.stat`, and that row's marks.
type Row = (WorkloadId, u64, Marks);

fn cpu_stat() -> TableName {
    Catalogue::default().parse("cgroup2:cpu.stat").unwrap()
}

fn parts(rows: &[Row]) -> (Vec<Arc<Workload>>, Tables) {
    let mut table = Table::new(&[WHOLE_TEXT.to_owned()].into());
    for (id, usage, marks) in rows {
        table.push_row(*id, "", *marks)[0] = Cell::text(format!("usage_usec {usage}"));
    }
    let workloads = rows.iter().map(|row| Arc::new(Workload { id: row.0, attributes: vec![] }));
    (workloads.collect(), [(cpu_stat(), Arc::new(table))].into())
}

/// Each ended row is a batch of its own.
fn frame(unix_nanos: u64, live: &[Row], ended: &[Row]) -> Frame {
    let (workloads, tables) = parts(live);
    let snapshot = Snapshot { unix_nanos, monotonic_nanos: unix_nanos, workloads, tables };
    let ended = ended.iter().map(|row| {
        let (workloads, tables) = parts(&[*row]);
        Arc::new(Ended { unix_nanos, workloads, tables })
    });
    Frame { snapshot: Arc::new(snapshot), ended: ended.collect() }
}

fn play(frames: &[Frame], range: TimeRange) -> anyhow::Result<Player> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let redactor = Redactor::new(Catalogue::default(), Grants::default());
    let mut writer = Writer::create(file.path(), String::new(), redactor).unwrap();
    frames.iter().for_each(|frame| writer.add(frame).unwrap());
    writer.finish().unwrap();
    Player::of_recording(Reader::open(file.path(), Catalogue::default())?.within(range))
}

/// The live rows and the ended ones.
fn read(player: &mut Player) -> (Vec<Row>, Vec<Row>) {
    let tables = [(cpu_stat(), ["usage_usec".to_owned()].into())].into();
    let (snapshot, ended) = player.read(Demand { tables, ..Demand::default() });
    let rows = |tables: &Tables| {
        let table = &tables[&cpu_stat()];
        let row = |row| match table.cell(row, 0) {
            Cell::Unsigned(usage) => (table.workloads()[row], *usage, table.marks(row)),
            other => panic!("{other:?}"),
        };
        (0..table.row_count()).map(row).collect::<Vec<_>>()
    };
    (rows(&snapshot.tables), ended.map(|ended| rows(&ended.tables)).unwrap_or_default())
}

fn three_frames() -> [Frame; 3] {
    [
        frame(1, &[(1, 10, LIVE), (2, 20, LIVE), (3, 30, LIVE)], &[]),
        frame(2, &[(1, 10, STALE), (3, 31, LIVE)], &[(4, 45, FINAL), (2, 25, FINAL)]),
        // Workload 3 goes with no ending.
        frame(3, &[(1, 12, LIVE)], &[(5, 50, STALE)]),
    ]
}

#[test]
fn endings_and_marks_are_replayed_and_a_repeated_read_repeats_no_ending() {
    let mut player = play(&three_frames(), TimeRange::default()).unwrap();
    assert_eq!(read(&mut player).1, []);
    assert!(player.advance().unwrap());
    let live = vec![(1, 10, STALE), (3, 31, LIVE)];
    assert_eq!(read(&mut player), (live.clone(), vec![(2, 25, FINAL), (4, 45, FINAL)]));
    assert_eq!(read(&mut player), (live, vec![]));
}

#[test]
fn frames_that_nobody_read_lose_no_ending() {
    let mut player = play(&three_frames(), TimeRange::default()).unwrap();
    while player.advance().unwrap() {}
    let ended = [(2, 25, FINAL), (3, 31, STALE), (4, 45, FINAL), (5, 50, STALE)];
    assert_eq!(read(&mut player).1, ended);
}

#[test]
fn a_range_gives_its_frames_whole_and_an_empty_one_is_refused() {
    let mut player = play(&three_frames(), TimeRange { from: Some(2), to: Some(2) }).unwrap();
    assert_eq!(read(&mut player).0, [(1, 10, STALE), (3, 31, LIVE)]);
    assert!(!player.advance().unwrap());
    let error = play(&three_frames(), TimeRange { from: Some(4), to: None }).err().unwrap();
    assert!(error.to_string().contains("on; it goes from 19"), "{error}");
}

#[test]
fn a_table_that_is_no_longer_read_has_no_rows() {
    let Frame { snapshot, ended } = frame(2, &[(1, 11, LIVE)], &[]);
    let workloads = snapshot.workloads.clone();
    let snapshot = Arc::new(Snapshot { workloads, tables: Tables::new(), ..*snapshot });
    let frames = [frame(1, &[(1, 10, LIVE), (2, 20, LIVE)], &[]), Frame { snapshot, ended }];
    let mut player = play(&frames, TimeRange::default()).unwrap();
    assert!(player.advance().unwrap());
    assert_eq!(read(&mut player), (vec![], vec![(2, 20, STALE)]));
}
