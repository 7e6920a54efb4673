//! What was made with release 1.0 works on this host. Nothing in `tests/frozen` is ever made again.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::support::binary::{Daemon, gaugelet, once};
use crate::support::guests::build;
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{assert_has_lines, repository, stdout_of};

const LIMITED: &str =
    "id=\"/docker/e8e2c0f6e7d117dafe90f23072a37f54432a4474d3c9dae4f62fb6978b719cf8\"";

fn frozen(file: &str) -> String {
    format!("{}/tests/frozen/1.0/{file}", repository().display())
}

/// A copy, since the host writes beside them.
fn installed() -> Tree {
    let tree = Tree::empty();
    for file in ["config.toml", "witness.wasm", "witness.state"] {
        fs::copy(frozen(file), tree.path(file)).unwrap();
    }
    tree
}

/// The recording has two collections of the `v2` fixture, and then one in which the container without limits has
/// ended and the other has grown to 8 MiB and used 4 s.
fn check_replay(plugin: &str) {
    let tree = installed();
    fs::copy(plugin, tree.path("witness.wasm")).unwrap();
    let replay = |more: &[&str]| {
        let config = format!("{}/config.toml", tree.root());
        stdout_of(
            gaugelet(&["once", "--config", &config, "--replay", &frozen("machine.recording")])
                .args(more),
        )
    };
    let scrape = Scrape::parse(&replay(&[]));
    scrape.expect(
        &format!("{LIMITED},job_id=\"42\""),
        &[("old_witness_cpu_seconds_total", Some(4.0))],
    );
    scrape.expect(
        LIMITED,
        &[
            ("container_memory_usage_bytes", Some(8388608.0)),
            ("container_spec_cpu_quota", Some(10000.0)),
        ],
    );
    scrape.expect(
        "",
        &[
            ("old_witness_ram_bytes", Some(1498036.0 * 1024.0)),
            ("old_witness_collections_total", Some(3.0)),
            ("old_witness_memory_bytes_count", Some(5.0)),
            ("old_witness_memory_bytes_sum", Some(2.0 * (442368.0 + 319488.0) + 8388608.0)),
        ],
    );
    assert_eq!(scrape.value("old_witness_memory_bytes_bucket{le=\"4194304.0\"}"), 4.0);
    assert_has_lines(
        &replay(&["--count", "1", "--format", "text"]),
        &["Unlimited Some(\"max 100000\")", "Present(67108864) Some(\"10000 100000\")"],
    );
    assert_eq!(
        replay(&["--route", "/old/witness?name=a%20b"]),
        "hi a b, 120 s, [\"Some(442368)\"]\n"
    );
}

#[test]
fn the_files_are_those_of_the_release() {
    for folder in
        [frozen(""), frozen("../team-cost-1.0"), frozen("../files-1"), frozen("../labels-1")]
    {
        let check = ["--check", "--strict", "SHA256SUMS"];
        stdout_of(Command::new("sha256sum").args(check).current_dir(folder));
    }
}

#[test]
fn its_plugin_reads_its_recording_under_its_config() {
    check_replay(&frozen("witness.wasm"));
}

#[test]
fn its_plugins_source_builds_with_this_sdk_and_does_the_same() {
    check_replay(&build("tests/frozen/1.0/source"));
}

#[test]
fn its_saved_state_is_handed_back() {
    let tree = installed();
    let config = format!("{}/config.toml", tree.root());
    let daemon = Daemon::spawn(gaugelet(&[
        "serve",
        "--config",
        &config,
        "--root",
        &fixture("v2"),
        "--state-dir",
        tree.root(),
    ]));
    let (status, log) = daemon.stop(Signal::TERM);
    assert!(status.success() && log.contains("plugin witness 1.0.0: it starts from 7\n"), "{log}");
    let pushed = Scrape::parse(&fs::read_to_string(tree.path("metrics.prom")).unwrap());
    assert!(pushed.value("old_witness_collections_total{rack=\"r1\"}") >= 8.0);
}

#[test]
fn the_first_plugin_that_read_files_and_declared_families_late_still_does() {
    let tree = Tree::v2(&[]);
    tree.write("proc/loadavg", "0.21 0.37 0.39 1/719 19737\n");
    tree.write("etc/teams", "web shop\n");
    let config = frozen("../files-1/config.toml");
    let flags = ["--root", tree.root(), "--config", &config, "--plugin", "conformance"];
    assert_has_lines(
        &once(&flags),
        &["site_wait{quantile=\"0.5\"} 2", "site_wait_count 10", "site_level -3"],
    );
    let lines =
        ["machine f64 file:/proc/loadavg #1: 0.37", "machine text file:/etc/teams web: \"shop\""];
    assert_has_lines(&once(&[&flags[..], &["--format", "text"]].concat()), &lines);
}

#[test]
fn the_first_plugin_that_set_labels_still_does() {
    let tree = Tree::v2(&[("web/cpu.stat", "usage_usec 2000000\n")]);
    tree.write("etc/gaugelet/owners.txt", "/web shop\n");
    let scrape = Scrape::parse(&once(&[
        "--root",
        tree.root(),
        "--config",
        &frozen("../labels-1/config.toml"),
    ]));
    assert_eq!(scrape.value(r#"container_cpu_usage_seconds_total{team="shop"}"#), 2.0);
}
