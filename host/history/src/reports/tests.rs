//! The table, in a database in memory.

use std::time::{Duration, UNIX_EPOCH};

use rusqlite::Connection;
use serde_json::{Value, json};

use super::select::select;
use super::{Order, Report, ReportQuery, SCHEMA, insert};

const ALL: ReportQuery = ReportQuery {
    name: None,
    since: None,
    until: None,
    order: Order::OldestFirst,
    limit: 1000,
    cursor: None,
};
const START_MILLIS: u64 = 1_767_225_600_000;

/// A report that ended this long after `START_MILLIS`.
fn report(id: &str, millis: u64, more: Value) -> Value {
    let ended = UNIX_EPOCH + Duration::from_millis(START_MILLIS + millis);
    let ended = humantime::format_rfc3339_millis(ended).to_string();
    let mut report =
        json!({"id": id, "kind": "container", "name": "web", "ended": ended, "final": true});
    report.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    report
}

fn table(reports: impl IntoIterator<Item = Value>) -> Connection {
    let connection = Connection::open_in_memory().unwrap();
    connection.execute_batch(SCHEMA).unwrap();
    for report in reports {
        insert(&connection, &Report::parse(&report.to_string()).unwrap(), 0).unwrap();
    }
    connection
}

/// One key of each report, through all the pages.
fn found(connection: &Connection, mut query: ReportQuery, key: &str) -> Vec<Value> {
    let mut values = Vec::new();
    loop {
        let page = select(connection, &query).unwrap();
        assert!(page.reports.len() <= query.limit);
        for report in &page.reports {
            values.push(serde_json::from_str::<Value>(report).unwrap()[key].take());
        }
        let Some(next) = page.next else { return values };
        query.cursor = Some(next.to_string().parse().unwrap());
    }
}

#[test]
fn a_report_is_stored_once_and_gives_way_only_to_a_final_one() {
    let version = |id, is_final, cpu| report(id, 0, json!({"final": is_final, "cpu_seconds": cpu}));
    let connection = table([
        version("a", true, 1),
        version("a", true, 2),
        version("a", false, 3),
        version("b", false, 4),
        version("b", false, 5),
        version("c", false, 6),
        version("c", true, 7),
    ]);
    assert_eq!(found(&connection, ALL, "cpu_seconds"), [1, 4, 7]);
}

#[test]
fn a_line_that_is_no_report_is_refused_with_its_fault() {
    let with = |more| report("a", 0, more).to_string();
    for (line, fault) in [
        ("cpu 1.5".to_owned(), "not a JSON object"),
        ("{}".to_owned(), "missing field `id`"),
        (with(json!({})) + ",{}", "trailing characters"),
        (with(json!({"id": ""})), "`id` is empty"),
        (with(json!({"ended": "-2h"})), "ended"),
        (with(json!({"cpu_seconds": "many"})), "invalid type"),
        (with(json!({"image": "x".repeat(1 << 20)})), "over 1048576 bytes"),
    ] {
        let error = format!("{:#}", Report::parse(&line).err().unwrap());
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn a_name_is_matched_whole_and_only_then_as_the_start_of_a_containers_id() {
    let connection = table([
        report("a", 1, json!({"name": "cafe", "container_id": "12345f"})),
        report("b", 2, json!({"name": "web", "container_id": "cafe01", "pod": "shop"})),
        report("c", 3, json!({"name": "shop", "pod": "shop"})),
        report("d", 4, json!({"name": "train", "job_id": "1234"})),
    ]);
    for (name, expected) in [
        ("cafe", &["a"][..]),
        ("cafe0", &["b"]),
        ("1234", &["d"]),
        ("12345", &["a"]),
        ("shop", &["b", "c"]),
        ("d", &["d"]),
        ("123", &[]),
        ("%%%%", &[]),
        ("' OR 1 --", &[]),
    ] {
        let query = ReportQuery { name: Some(name.to_owned()), ..ALL };
        assert_eq!(found(&connection, query, "id"), expected, "{name}");
    }
}

#[test]
fn pages_of_any_size_give_each_report_in_the_range_once_and_in_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut ends: Vec<_> = (0..60).map(|index| (random.u64(0..20), index)).collect();
    let connection = table(ends.iter().map(|(millis, index)| {
        let more = if index % 2 == 0 { json!({"pod": "web"}) } else { json!({}) };
        report(&index.to_string(), *millis, more)
    }));
    ends.retain(|(millis, _)| (3..=17).contains(millis));
    ends.sort();
    let mut expected: Vec<_> = ends.iter().map(|(_, index)| index.to_string()).collect();
    let [since, until] = [3, 17].map(|millis| Some((START_MILLIS + millis) * 1_000_000));
    for order in [Order::OldestFirst, Order::NewestFirst] {
        for (limit, name) in [(1, None), (7, None), (7, Some("web".to_owned()))] {
            let query = ReportQuery { name, since, until, order, limit, cursor: None };
            assert_eq!(found(&connection, query, "id"), expected, "{order:?} by {limit}");
        }
        expected.reverse();
    }
}

#[test]
fn a_page_of_large_reports_ends_early_and_loses_none() {
    let labels = json!({"labels": {"note": "x".repeat(900_000)}});
    let connection = table((0..12).map(|index| report(&index.to_string(), index, labels.clone())));
    assert_eq!(select(&connection, &ALL).unwrap().reports.len(), 10);
    assert_eq!(found(&connection, ALL, "id").len(), 12);
}
