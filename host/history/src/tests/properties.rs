//! Generated frames come back as they were, and changed bytes cause no panic.

use std::collections::BTreeSet;

use gaugelet_model::snapshot::MACHINE;
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::codec::{Decoder, Encoder};
use crate::fuzz;

/// Half of these are drawn from a few values, so that rows often stay as they were.
fn cell() -> impl Strategy<Value = Cell> {
    let few = [Cell::Absent, Cell::Unlimited, Cell::Failed, Cell::Float(0.0), Cell::Float(-0.0)];
    prop_oneof![
        4 => select(few.to_vec()),
        2 => (0..3_u64).prop_map(|pages| Cell::text(format!("anon {}\n", pages * 4096))),
        1 => any::<u64>().prop_map(Cell::Unsigned),
        1 => any::<i64>().prop_map(Cell::Signed),
        1 => any::<f64>().prop_map(Cell::Float),
        2 => "[0-9]{18,22}(\\.[0-9]{1,12})?|[0019. a-]{0,24}|(?s).{0,8}".prop_map(Cell::text),
    ]
}

fn workloads() -> impl Strategy<Value = Vec<Arc<Workload>>> {
    let attributes = vec(("[ab]", "[1\"é]?"), 0..2);
    btree_map(1..5_u64, attributes, 0..4).prop_map(|all| {
        all.into_iter().map(|(id, attributes)| Arc::new(Workload { id, attributes })).collect()
    })
}

/// Workloads, and tables with rows of them and of the machine.
fn readings() -> impl Strategy<Value = (Vec<Arc<Workload>>, Tables)> {
    let columns =
        prop_oneof![4 => Just(BTreeSet::from(["a".to_owned()])), 1 => btree_set("[abc]", 0..3)];
    let marks = prop_oneof![4 => Just([false; 3]), 1 => any::<[bool; 3]>()];
    let row = (any::<Index>(), "[x7]?", marks, [cell(), cell()]);
    let table = (columns, any::<u32>(), vec(row, 0..8));
    (workloads(), btree_map("[st]", table, 0..3)).prop_map(|(workloads, tables)| {
        let ids: Vec<_> = workloads.iter().map(|workload| workload.id).chain([MACHINE]).collect();
        let tables = tables.into_iter().map(|(name, (columns, read_at, mut rows))| {
            let mut table = Table::new(&columns);
            table.read_at_nanos = read_at.into();
            rows.sort_by_key(|row| *row.0.get(&ids));
            for (id, key, [stale, shared, is_final], cells) in rows {
                let row = table.push_row(*id.get(&ids), &key, Marks { stale, shared, is_final });
                row.clone_from_slice(&cells[..columns.len()]);
            }
            (table_name(&name), Arc::new(table))
        });
        (workloads, tables.collect())
    })
}

fn frames() -> impl Strategy<Value = Vec<Printable>> {
    let frame = (any::<[u64; 3]>(), readings(), vec(readings(), 0..2)).prop_map(
        |([unix_nanos, monotonic_nanos, ended_at], (workloads, tables), ended)| {
            let ended = ended.into_iter().filter(|(workloads, _)| !workloads.is_empty());
            let ended =
                ended.map(|(workloads, tables)| Ended { unix_nanos: ended_at, workloads, tables });
            let snapshot = Snapshot { unix_nanos, monotonic_nanos, workloads, tables };
            Printable(Frame { snapshot: Arc::new(snapshot), ended: ended.map(Arc::new).collect() })
        },
    );
    vec(frame, 1..5)
}

/// proptest prints the input that fails.
struct Printable(Frame);

impl std::fmt::Debug for Printable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&describe(&self.0))
    }
}

proptest! {
    #[test]
    fn every_frame_is_read_as_it_was_written(frames in frames()) {
        let mut encoder = Encoder::new().unwrap();
        let mut decoder = Decoder::new(Arc::default()).unwrap();
        for Printable(frame) in &frames {
            let data = encoder.encode(frame).unwrap();
            decoder.advance(frame.snapshot.unix_nanos, frame.snapshot.monotonic_nanos, &data).unwrap();
            let snapshot = Arc::new(decoder.snapshot().unwrap());
            let read = Frame { snapshot, ended: decoder.endings().unwrap() };
            prop_assert_eq!(describe(&read), describe(frame));
        }
    }

    #[test]
    fn a_changed_byte_causes_no_panic(frames in frames(), position: Index, byte: u8) {
        let mut bytes = Encoder::new().unwrap().uncompressed(&frames[0].0);
        *position.get_mut(&mut bytes) = byte;
        fuzz::blocks(&bytes);
    }
}

#[test]
fn a_small_block_cannot_take_much_memory() {
    let live: Vec<_> = (1..=3000).map(|id| workload(id, &[])).collect();
    let text = Cell::text("x".repeat(30_000));
    let mut table = Table::new(&["#text".to_owned()].into());
    live.iter().for_each(|one| table.push_row(one.id, "", Marks::default())[0] = text.clone());
    let tables = [(table_name("cpu.stat"), Arc::new(table))].into();
    let snapshot = Snapshot { unix_nanos: 0, monotonic_nanos: 0, workloads: live, tables };
    let frame = Frame { snapshot: Arc::new(snapshot), ended: Vec::new() };
    let data = Encoder::new().unwrap().encode(&frame).unwrap();

    let error = Decoder::new(Arc::default()).unwrap().advance(0, 0, &data).unwrap_err();
    assert_eq!(error.to_string(), "it would take too much memory");
}

/// The seed was put together from `docs/history-format.md`, and not by the encoder.
#[test]
fn the_fuzzers_seed_is_a_frame() {
    let mut decoder = Decoder::new(Arc::default()).unwrap();
    decoder.apply(include_bytes!("../../../../tests/fuzz/seeds/history_blocks/frame")).unwrap();
    assert_eq!(rows(&decoder.snapshot().unwrap().tables), [(1, "usage_usec 7\navg 0.06\n".into())]);
    assert_eq!(
        rows(&decoder.endings().unwrap()[0].tables),
        [(1, "usage_usec 7\navg 0.00\n".into())]
    );
    let marks = decoder.endings().unwrap()[0].tables[&table_name("cpu.stat")].marks(0);
    assert_eq!(marks, Marks { is_final: true, ..Marks::default() });
}
