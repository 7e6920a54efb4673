use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::*;
use crate::{FILE_NAME, Search, Writer};

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn a_damaged_frame_costs_only_the_rest_of_its_block() {
    let directory = Directory::new();
    append_all(&mut directory.store(), (1..=70).map(|tick| frame(tick, &[], &[])));
    directory
        .sql()
        .execute("UPDATE frames SET data = zeroblob(20) WHERE id IN (4, 70)", [])
        .unwrap();
    append_all(&mut directory.store(), [frame(71, &[], &[])]);
    let expected: Vec<_> = (1..=3).chain(61..=69).chain([71]).collect();
    assert_eq!(seconds(&directory.read(Query::default())), expected);
}

#[test]
fn a_damaged_file_is_set_aside_and_its_sound_rows_are_kept() {
    let directory = Directory::new();
    let mut store = directory.store();
    assert!(store.add_reports(&[report(1, 0)]));
    append_all(&mut store, (1..=130).map(large_frame));
    drop(store);
    let sql =
        "SELECT pageno FROM dbstat WHERE name = 'frames' AND pagetype = 'leaf' LIMIT 1 OFFSET 5";
    let page: u32 = directory.sql().query_row(sql, [], |row| row.get(0)).unwrap();
    let path = directory.0.path().join(FILE_NAME);
    let file = File::options().write(true).open(&path).unwrap();
    file.write_all_at(&[0xff; 4096], u64::from(page - 1) * 4096).unwrap();
    let damaged = fs::read(&path).unwrap();

    append_all(&mut directory.store(), [large_frame(131)]);
    let aside = directory.file_names().into_iter().find(|name| name.contains("damaged")).unwrap();
    assert!(fs::read(directory.0.path().join(aside)).unwrap() == damaged);
    let frames = directory.read(Query::default());
    let kept = seconds(&frames);
    assert!(kept.starts_with(&[1, 2, 3]) && kept.ends_with(&Vec::from_iter(61..=131)), "{kept:?}");
    assert!(frames.iter().all(|frame| frame.snapshot.workloads[0].id == 1));
    assert_eq!(directory.count("reports"), 1);
}

#[test]
fn a_file_that_was_deleted_is_begun_anew() {
    let directory = Directory::new();
    let live = [workload(5, &[("uid", "web")])];
    let mut store = directory.store();
    append_all(&mut store, [frame(1, &live, &[])]);
    fs::remove_file(directory.0.path().join(FILE_NAME)).unwrap();
    append_all(&mut store, [frame(2, &live, &[])]);
    let frames = directory.read(Query::default());
    assert_eq!(seconds(&frames), [2]);
    assert_eq!(rows(&frames[0].snapshot.tables), [(5, "web 2".into())]);
}

#[test]
fn endings_and_reports_wait_out_a_fault_and_frames_do_not_pile_up() {
    let directory = Directory::new();
    let mut first = directory.store();
    let job = |id: u64| workload(id, &[("uid", &format!("j{id}"))]);
    append_all(&mut first, [frame(0, &[job(1)], &[])]);

    let writer = Writer::open(directory.0.path(), Retention::default(), Catalogue::default());
    writer.add_reports(vec![report(1, 0)]);
    (1..=100).for_each(|tick| writer.append(frame(tick, &[job(tick + 1)], &[job(tick)])));
    assert!(!writer.flush(Duration::from_millis(50)));
    drop(first);
    assert!(writer.flush(PATIENCE));
    writer.close(PATIENCE);
    assert_eq!(fs::metadata(directory.0.path().join("history.sqlite-wal")).unwrap().len(), 0);

    let frames = directory.read(Query::default());
    assert!(frames.len() < 40);
    let all: Vec<_> = (1..=100).map(|id| format!("j{id}")).collect();
    assert_eq!(frames.iter().flat_map(ended_uids).collect::<Vec<_>>(), all);
    assert_eq!(directory.count("reports"), 1);
}

#[test]
fn a_workload_whose_ending_was_dropped_still_ends() {
    let directory = Directory::new();
    let mut store = directory.store();
    assert!(store.append(&frame(1, &[workload(1, &[("uid", "job")])], &[]), false));
    assert!(store.append(&frame(2, &[], &[]), true));
    assert_eq!(rows(&directory.read(Query::default())[1].ended[0].tables), [(1, "job 1".into())]);
    assert!(directory.history().workloads(&Search::default()).unwrap()[0].ended.is_some());
}
