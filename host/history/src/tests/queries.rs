use std::time::Duration;

use super::*;
use crate::{Search, Span};

/// A frame every 10 s up to 1500 s. `web` always runs, and a job `jN` ends at each N00 s.
fn filled() -> Directory {
    let directory = Directory::new();
    let job =
        |number: u64| workload(number + 1, &[("uid", &format!("j{number}")), ("kind", "job")]);
    let frames = (1..=150).map(|tick| {
        let ended = if tick % 10 == 0 { vec![job(tick / 10)] } else { Vec::new() };
        frame(tick * 10, &[workload(1, &[("uid", "web")]), job(tick / 10 + 1)], &ended)
    });
    append_all(&mut directory.store(), frames);
    directory
}

fn at(seconds: u64) -> Option<u64> {
    Some(BOOT + seconds * SECOND)
}

#[test]
fn a_range_may_begin_in_one_block_and_end_in_the_next() {
    let directory = filled();
    assert_eq!(directory.count("frames WHERE id = block"), 3);
    let frames = directory.read(Query { from: at(585), to: at(620), ..Query::default() });
    assert_eq!(seconds(&frames), [590, 600, 610, 620]);
    assert_eq!(rows(&frames[0].snapshot.tables), [(1, "web 590".into()), (7, "j6 590".into())]);
    assert_eq!(rows(&frames[1].ended[0].tables), [(7, "j6 600".into())]);
    assert!(directory.read(Query { from: at(1501), ..Query::default() }).is_empty());

    let history = directory.history();
    assert_eq!(
        history.span().unwrap(),
        Some(Span { from: BOOT + 10 * SECOND, to: BOOT + 1500 * SECOND })
    );
    let moment = |seconds| history.frame_at(at(seconds).unwrap(), Query::default()).unwrap();
    assert_eq!(seconds(moment(777).as_slice()), [770]);
    assert!(moment(9).is_none());
}

#[test]
fn thinned_frames_carry_every_ending() {
    let directory = filled();
    for (step, expected) in [(450, &[10, 460, 910, 1360, 1500][..]), (700, &[10, 1210, 1500])] {
        let frames = directory.read(Query { step: Duration::from_secs(step), ..Query::default() });
        assert_eq!(seconds(&frames), expected);
        let all: Vec<_> = (1..=15).map(|number| format!("j{number}")).collect();
        assert_eq!(frames.iter().flat_map(ended_uids).collect::<Vec<_>>(), all);
    }
}

#[test]
fn a_query_gets_only_its_workloads_and_tables() {
    let directory = filled();
    let frames = directory.read(Query { workloads: Some([4].into()), ..Query::default() });
    let seen: Vec<_> = frames.iter().flat_map(|frame| rows(&frame.snapshot.tables)).collect();
    assert_eq!(seen, (20..30).map(|tick| (4, format!("j3 {tick}0"))).collect::<Vec<_>>());
    assert_eq!(frames.iter().flat_map(ended_uids).collect::<Vec<_>>(), ["j3"]);

    let tables = Some([table_name("memory.stat")].into());
    let frames = directory.read(Query { tables, ..Query::default() });
    assert!(frames.len() == 150 && frames.iter().all(|frame| frame.snapshot.tables.is_empty()));
}

#[test]
fn workloads_are_found_by_attribute_and_time() {
    let directory = filled();
    let find = |search: Search| directory.history().workloads(&search).unwrap();
    let numbers = |search| find(search).iter().map(|found| found.workload.id).collect::<Vec<_>>();
    let pair = |name: &str, value: &str| vec![(name.to_owned(), value.to_owned())];
    let all = Search::default;

    let found = find(Search { attributes: pair("uid", "j1"), ..all() });
    let found: Vec<_> =
        found.iter().map(|one| (one.workload.id, Some(one.first_seen), one.ended)).collect();
    assert_eq!(found, [(2, at(10), at(100))]);
    assert_eq!(
        numbers(Search { prefixes: pair("uid", "j1"), ..all() }),
        [17, 16, 15, 14, 13, 12, 11, 2]
    );
    assert_eq!(numbers(Search { from: at(250), to: at(350), ..all() }), [1, 5, 4]);
    assert_eq!(numbers(Search { only_ended: true, limit: 2, ..all() }), [16, 15]);
    assert_eq!(numbers(Search { number: Some(3), attributes: pair("kind", "job"), ..all() }), [3]);
}

#[test]
fn a_step_of_the_wall_clock_breaks_no_order_and_deletes_nothing() {
    let directory = Directory::new();
    let year = 365 * 86_400;
    let walls = [1000, 1010, 1000 + year, 1010 + year, 500, 510, 1005];
    let frames = walls
        .iter()
        .zip(1..)
        .map(|(wall, tick)| with_wall_clock(frame(tick * 1000, &[], &[]), BOOT + wall * SECOND));
    append_all(&mut directory.store(), frames);

    assert_eq!(
        seconds(&directory.read(Query::default())),
        [1000, 2000, 3000, 4000, 5000, 6000, 7000]
    );
    let frames = directory.read(Query { from: at(1000), to: at(2000), ..Query::default() });
    assert_eq!(seconds(&frames), [1000, 2000, 7000]);
    let latest = directory.history().frame_at(u64::MAX, Query::default()).unwrap();
    assert_eq!(seconds(latest.as_slice()), [7000]);
}

#[test]
fn reading_creates_no_file() {
    let directory = filled();
    let before = directory.file_names();
    assert_eq!(directory.read(Query::default()).len(), 150);
    assert_eq!(directory.file_names(), before);
}
