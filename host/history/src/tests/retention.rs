use std::time::Duration;

use gaugelet_model::snapshot::monotonic_nanos;

use super::*;

fn size_limit(max_bytes: u64) -> Retention {
    Retention { max_bytes, ..Retention::default() }
}

fn bytes_on_disk(directory: &Directory) -> u64 {
    directory
        .0
        .path()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum()
}

#[test]
fn frames_endings_and_reports_expire() {
    let directory = Directory::new();
    let retention = Retention { max_age: Duration::from_secs(400), ..Retention::default() };
    let mut store = directory.store_with(retention, "boot");
    // A report is dated by the real clock.
    let start = monotonic_nanos() / SECOND;
    assert!(store.add_reports(&(0..100).map(|id| report(id, 0)).collect::<Vec<_>>()));
    let [web, job] = [workload(1, &[("uid", "web")]), workload(2, &[("uid", "job")])];
    let ticks = |ticks: std::ops::Range<u64>| {
        ticks.map(|tick| frame(start + tick * 10, std::slice::from_ref(&web), &[]))
    };
    append_all(&mut store, [frame(start, &[], &[job])].into_iter().chain(ticks(1..40)));
    assert_eq!(
        ["frames", "workloads", "reports"].map(|table| directory.count(table)),
        [40, 2, 100]
    );

    append_all(&mut store, ticks(40..100));
    assert_eq!(["workloads", "reports"].map(|table| directory.count(table)), [1, 0]);
    let expected: Vec<_> = (50..100).map(|tick| start + tick * 10).collect();
    assert_eq!(seconds(&directory.read(Query::default())), expected);
}

#[test]
fn the_files_stay_within_the_limit_and_shrink_when_it_is_lowered() {
    let directory = Directory::new();
    let mut store = directory.store_with(size_limit(4 << 20), "boot");
    for tick in 1..=450 {
        assert!(store.append(&large_frame(tick), false));
        assert!(bytes_on_disk(&directory) <= 4 << 20, "at tick {tick}");
    }
    assert!((200..400).contains(&directory.count("frames")));
    drop(store);

    let mut store = directory.store_with(size_limit(1 << 20), "boot");
    for tick in 451..=500 {
        assert!(store.append(&large_frame(tick), false));
        assert!(bytes_on_disk(&directory) <= 1 << 20, "at tick {tick}");
    }
    assert!(seconds(&directory.read(Query::default())).ends_with(&Vec::from_iter(470..=500)));
}

#[test]
fn reports_outlive_frames_within_their_share() {
    let directory = Directory::new();
    let mut store = directory.store_with(size_limit(1 << 20), "boot");
    assert!(store.add_reports(&[report(0, 1000)]));
    append_all(&mut store, (1..=100).map(large_frame));
    assert_eq!([directory.count("frames WHERE id = 1"), directory.count("reports")], [0, 1]);

    for id in 1..=1000 {
        assert!(store.add_reports(&[report(id, 1000)]));
    }
    assert!(bytes_on_disk(&directory) <= 1 << 20);
    assert!((200..400).contains(&directory.count("reports")));
    assert_eq!(directory.count("reports WHERE id = '1000'"), 1);
    assert!(directory.count("frames") >= 10);
    assert_eq!(
        directory.count("state WHERE report_bytes = (SELECT sum(length(report)) FROM reports)"),
        1
    );
}

#[test]
fn a_read_goes_on_when_blocks_are_deleted_beneath_it() {
    let directory = Directory::new();
    let retention = Retention { max_age: Duration::from_secs(400), ..Retention::default() };
    let mut store = directory.store_with(retention, "boot");
    let job = [workload(1, &[("uid", "job")])];
    append_all(&mut store, [frame(0, &job, &[]), frame(10, &[], &job)]);
    append_all(&mut store, (2..40).map(|tick| frame(tick * 10, &[], &[])));
    let mut frames = directory.history().frames(Query::default()).unwrap();
    frames.next_frame().unwrap().unwrap();

    append_all(&mut store, (40..70).map(|tick| frame(tick * 10, &[], &[])));
    let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
    assert!(!directory.sql().query_row(sql, [], |row| row.get::<_, bool>(0)).unwrap());
    let rest = rest_of(&mut frames);
    assert_eq!(seconds(&rest), Vec::from_iter((200..400).step_by(10)));
    assert_eq!(ended_uids(&rest[0]), ["job"]);
}

#[test]
fn a_sites_open_transaction_cannot_grow_the_log_without_bound() {
    let directory = Directory::new();
    let mut store = directory.store_with(size_limit(1 << 20), "boot");
    assert!(store.append(&large_frame(1), false));
    let site = directory.sql();
    site.execute_batch("BEGIN; SELECT count(*) FROM frames").unwrap();
    let refused = (2..200).find(|tick| !store.append(&large_frame(*tick), false)).unwrap();
    assert!(bytes_on_disk(&directory) < 1200 << 10);

    drop(site);
    assert!(store.append(&large_frame(refused), false));
    assert!(bytes_on_disk(&directory) <= 1 << 20);
}

#[test]
fn a_frame_that_the_limit_cannot_hold_is_refused() {
    let directory = Directory::new();
    let mut store = directory.store_with(size_limit(1 << 20), "boot");
    let live: Vec<_> = (1..=500).map(|id| workload(id, &[("uid", &"x".repeat(1000))])).collect();
    assert!(!store.append(&frame(1, &live, &[]), false));
    assert!(store.append(&frame(2, &live[..100], &[]), false));
}
