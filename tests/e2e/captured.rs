//! Trees captured from real v1, v2 and hybrid kernels, against one golden file for each plugin.
//! `GAUGELET_BLESS=1` rewrites the golden files.

use std::fs;

use serde_json::Value;

use crate::support::binary::once;
use crate::support::engine_double::EngineDouble;
use crate::support::repository;
use crate::support::scrape::Scrape;
use crate::support::tree::fixture;

const LAYOUTS: [&str; 3] = ["v1", "v2", "hybrid"];

fn collect(layout: &str, arguments: &[&str]) -> String {
    let root = fixture(layout);
    let engine = EngineDouble::of_capture(&root);
    once(&[&["--root", &root, "--docker", &engine.url], arguments].concat())
}

fn assert_golden(file: &str, actual: &str) {
    let path = repository().join("tests/golden").join(file);
    if std::env::var_os("GAUGELET_BLESS").is_some() {
        fs::write(&path, actual).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    let difference =
        expected.lines().zip(actual.lines()).find(|(expected, actual)| expected != actual);
    assert_eq!(difference, None, "{file}: expected, and found");
    assert_eq!(expected.lines().count(), actual.lines().count(), "{file}");
}

#[test]
fn containers_matches_its_golden_file() {
    let mut golden = String::new();
    for layout in LAYOUTS {
        let text = collect(
            layout,
            &["--plugin", "containers", "--format", "text", "--set", "containers.labels=*"],
        );
        // These come from the clock, and for a plain cgroup from the checkout's file times.
        let mut is_container = false;
        let lines = text.lines().filter(|line| {
            if !line.starts_with(' ') {
                is_container = line.contains("name=");
            }
            !line.contains("last_seen")
                && (is_container
                    || !(line.contains("creation_time") || line.contains("start_time")))
        });
        let text: String = lines.map(|line| format!("{line}\n")).collect();
        golden += &format!("== {layout}\n{}", text.replace(env!("CARGO_PKG_VERSION"), "VERSION"));
    }
    assert_golden("containers.txt", &golden);
}

#[test]
fn mesos_stats_matches_its_golden_file() {
    let mut golden = String::new();
    for (layout, dialect) in
        LAYOUTS.into_iter().flat_map(|layout| [(layout, "classic"), (layout, "current")])
    {
        let text = collect(
            layout,
            &["--route", "/monitor/statistics", "--set", &format!("mesos-stats.dialect={dialect}")],
        );
        golden += &format!("== {layout} {dialect}\n");
        for mut element in serde_json::from_str::<Vec<Value>>(&text).unwrap() {
            let Some(Value::Object(mut statistics)) =
                element.as_object_mut().unwrap().remove("statistics")
            else {
                panic!("{text}")
            };
            assert!(statistics.remove("timestamp").unwrap().is_f64());
            golden += &format!("{element}\n");
            golden.extend(statistics.iter().map(|(field, value)| format!("  {field} {value}\n")));
        }
    }
    assert_golden("mesos-stats.txt", &golden);
}

/// The golden files only hold still. These figures are what the containers were made to do.
#[test]
fn the_captures_show_what_their_containers_did() {
    let hybrid = Scrape::parse(&collect("hybrid", &[]));
    hybrid.expect(
        r#"name="web""#,
        &[
            ("container_spec_cpu_quota", Some(25_000.0)),
            ("container_spec_cpu_shares", Some(512.0)),
            ("container_spec_memory_limit_bytes", Some(64.0 * 1_048_576.0)),
            ("container_threads_max", Some(100.0)),
            ("container_fs_writes_bytes_total", Some(48.0 * 65_536.0)),
            ("container_fs_reads_total", Some(16.0)),
        ],
    );
    assert_eq!(hybrid.value(r#"mesos_cpus_limit{executor_name="web"}"#), 0.25);

    let v1 = Scrape::parse(&collect("v1", &[]));
    assert_eq!(
        v1.value(r#"mesos_cpus_limit{executor_id="nightly.42",framework_id="framework-0001"}"#),
        1.5
    );
    assert!(v1.select("container_pressure_cpu_waiting_seconds_total").is_empty());

    let v2 = Scrape::parse(&collect("v2", &[]));
    assert_eq!(v2.value(r#"mesos_cpus_limit{executor_name="limited"}"#), 0.1);
    v2.expect(
        r#"name="hostnet""#,
        &[
            ("container_spec_cpu_quota", None),
            ("container_cpu_cfs_periods_total", None),
            ("container_spec_cpu_shares", Some(1024.0)),
            ("container_spec_memory_limit_bytes", Some(0.0)),
        ],
    );
}
