//! A generated table is replayed as it was recorded.

use gaugelet_model::snapshot::{Cell, Frames, MACHINE, Marks, Table};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::format::{RecordedEnding, RecordedFrame, Rows};
use crate::fuzz;

fn cell() -> impl Strategy<Value = Cell> {
    prop_oneof![
        Just(Cell::Absent),
        Just(Cell::Unlimited),
        Just(Cell::Failed),
        any::<u64>().prop_map(Cell::Unsigned),
        (i64::MIN..0).prop_map(Cell::Signed),
        any::<i32>().prop_map(|quarters| Cell::Float(f64::from(quarters) / 4.0)),
        "max|(?s).{0,8}".prop_map(Cell::text),
    ]
}

/// The line of a frame whose one table has a row for each cell.
fn line_of(cells: &[Cell]) -> Vec<u8> {
    let mut table = Table::new(&["a".to_owned()].into());
    for (row, cell) in cells.iter().enumerate() {
        table.push_row(MACHINE, &row.to_string(), Marks::default())[0] = cell.clone();
    }
    let frame = RecordedFrame {
        unix_nanos: 1,
        monotonic_nanos: 2,
        workloads: [(1, vec![("path".to_owned(), "/".to_owned())])].into(),
        ended: Vec::new(),
        read_at_nanos: [].into(),
        tables: [("cgroup2:cpu.max".to_owned(), Rows::of(&table, &[]))].into(),
        endings: vec![RecordedEnding {
            unix_nanos: 1,
            workloads: [(2, vec![("path".to_owned(), "/job".to_owned())])].into(),
            tables: [].into(),
        }],
    };
    (serde_json::to_string(&frame).unwrap() + "\n").into_bytes()
}

proptest! {
    #[test]
    fn every_cell_is_replayed_as_it_was_recorded(cells in vec(cell(), 1..10)) {
        let snapshot = fuzz::reader_of(&line_of(&cells)).next_frame().unwrap().unwrap().snapshot;
        let table = snapshot.tables.values().next().unwrap();
        let replayed: Vec<Cell> = (0..table.row_count()).map(|row| table.cell(row, 0).clone()).collect();
        prop_assert_eq!(replayed, cells);
    }

    #[test]
    fn a_changed_byte_causes_no_panic(cells in vec(cell(), 1..4), position: Index, byte in b' '..=b'~') {
        let mut line = line_of(&cells);
        *position.get_mut(&mut line) = byte;
        fuzz::frames(&line);
    }
}
