use std::time::Instant;

use gaugelet_manifest::toml_text;
use gaugelet_model::report::Triggers;
use gaugelet_model::snapshot::Cell;

use super::*;

const TABLE: TableName = TableName::Named("processes");

fn named(id: WorkloadId, name: &str) -> Arc<Workload> {
    Arc::new(Workload { id, attributes: vec![("container.name".to_owned(), name.to_owned())] })
}

/// Each of `live` has a row.
fn collection(live: &[Arc<Workload>], ended: &[Arc<Workload>], held_back: &[u64]) -> Collection {
    let mut table = Table::new(&["pid".to_owned()].into());
    for workload in live {
        table.push_named(workload.id, "", [("pid", Cell::Unsigned(1))]);
    }
    let tables = [(TABLE, Arc::new(table))].into();
    let snapshot = Snapshot { unix_nanos: 0, monotonic_nanos: 0, workloads: live.to_vec(), tables };
    let ended = Ended { unix_nanos: 0, workloads: ended.to_vec(), tables: Default::default() };
    Collection {
        snapshot: Arc::new(snapshot),
        ended: vec![Arc::new(ended)],
        held_back: held_back.to_vec(),
        triggers: Triggers::TIMER,
        read_at: Instant::now(),
    }
}

fn without_secret() -> Filter {
    toml_text::parse("exclude = [{ name = 'secret' }]").unwrap()
}

fn ids(workloads: &[Arc<Workload>]) -> Vec<WorkloadId> {
    workloads.iter().map(|workload| workload.id).collect()
}

#[test]
fn a_workload_that_the_filter_comes_to_exclude_ends_without_its_rows_or_its_new_name() {
    let known = [named(1, "web"), named(2, "")];
    let now = collection(&[known[0].clone(), named(2, "secret")], &[], &[]);
    let mut view = View::new(now, &Cursor::default(), &known, false, &without_secret());
    assert_eq!(view.changes.ended, [2]);
    assert_eq!(view.workload(2).unwrap().attribute("container.name"), Some(""));
    assert_eq!(view.table(&TABLE).workloads(), [1]);
}

#[test]
fn a_new_filter_applies_to_the_endings_that_wait() {
    let cursor = Cursor { live: vec![named(1, "web"), named(2, "secret")], ..Cursor::default() };
    let view = View::new(collection(&[], &[], &[1, 2]), &cursor, &[], false, &without_secret());
    assert_eq!(ids(&view.live), [1]);
}

#[test]
fn an_ending_that_waits_after_an_error_is_live_again_if_it_was_seen_live() {
    let (seen, unseen, other) = (named(1, "seen"), named(2, "unseen"), named(3, "other"));
    let mut cursor = Cursor { live: vec![seen.clone()], ..Cursor::default() };
    let live = [other];
    let failed = collection(&live, &[seen, unseen], &[]);
    let failed = View::new(failed, &cursor, &cursor.live, false, &Filter::default());
    cursor.live = failed.live_after_error(&cursor.live);

    let next = collection(&live, &[], &[1, 2]);
    let next = View::new(next, &cursor, &failed.live, false, &Filter::default());
    assert_eq!(ids(&next.live), [1, 3]);
    assert_eq!((next.changes.added, next.changes.ended), (vec![1], vec![]));
}
