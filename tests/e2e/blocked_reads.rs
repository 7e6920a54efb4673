//! A file that blocks costs only itself. A pipe with no writer stands for one.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::support::binary::{Daemon, Running, collecting, once};
use crate::support::eventually;
use crate::support::guests::PROBE;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;

const CONTAINERS: [&str; 2] = ["--plugin", "containers"];

fn start(tree: &Tree) -> Daemon {
    let config = tree.write("config.toml", "request_deadline = '50s'");
    Daemon::start(&[&["--root", tree.root(), "--config", &config], &CONTAINERS[..]].concat())
}

/// How many of the daemon's threads read files, the blocked ones included.
fn helpers(daemon: &Daemon) -> usize {
    let tasks = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.filter(|name| name == "files\n").count()
}

/// Puts a plain file in the pipe's place, and lets a reader of the pipe go on.
fn unblock(tree: &Tree, pipe: &Path, text: &str) {
    let writer = fs::File::options().read(true).write(true).open(pipe).unwrap();
    tree.write(pipe.strip_prefix(tree.root()).unwrap().to_str().unwrap(), text);
    drop(writer);
}

#[test]
fn a_blocked_cgroup_file_costs_its_own_figures_until_it_returns() {
    let tree = Tree::v2(&[
        ("a/memory.current", "1000\n"),
        ("b/memory.current", "2000\n"),
        ("b/memory.stat", "anon 200\n"),
    ]);
    let daemon = start(&tree);
    let pipe = tree.fifo("sys/fs/cgroup/a/memory.stat");
    let errors = r#"gaugelet_source_errors_total{source="cgroup"}"#;
    let mut counted = 0.0;
    for _ in 0..3 {
        let scrape = daemon.fresh_scrape();
        assert_eq!(scrape.value(r#"gaugelet_plugin_up{plugin="containers"}"#), 1.0);
        assert_eq!(scrape.value(r#"container_memory_usage_bytes{id="/a"}"#), 1000.0);
        assert_eq!(scrape.get(r#"container_memory_rss{id="/a"}"#), None);
        assert_eq!(scrape.value(r#"container_memory_rss{id="/b"}"#), 200.0);
        assert_eq!(scrape.value("container_scrape_error"), 1.0);
        assert!(scrape.value(errors) > counted);
        counted = scrape.value(errors);
    }
    eventually("one thread is blocked and one is idle", || (helpers(&daemon) == 2).then_some(()));
    daemon.wait_for_log("a/memory.stat: it blocks", 1);
    assert_eq!(daemon.log().matches("a/memory.stat").count(), 1);

    unblock(&tree, &pipe, "anon 100\n");
    daemon.scrape_until("it is back", |scrape| {
        scrape.get(r#"container_memory_rss{id="/a"}"#) == Some(100.0)
    });
    eventually("the blocked thread has ended", || (helpers(&daemon) == 1).then_some(()));
}

#[test]
fn a_file_that_blocks_in_every_cgroup_holds_few_threads_and_those_that_replace_it_are_read() {
    let tree = Tree::v2(&[]);
    for number in 0..20 {
        tree.cgroup_files(&[(&format!("{number}/pids.current"), "3\n")]);
        tree.fifo(&format!("sys/fs/cgroup/{number}/cpu.stat"));
    }
    let daemon = start(&tree);
    daemon.wait_for_log("4 files named cpu.stat block", 1);
    daemon
        .scrape_until("the rest is read", |scrape| scrape.select("container_threads").len() == 20);
    daemon.fresh_scrape();
    eventually("four are blocked and one is idle", || (helpers(&daemon) == 5).then_some(()));

    for number in 0..20 {
        tree.cgroup_files(&[(&format!("{number}/cpu.stat"), "usage_usec 1\n")]);
    }
    daemon.scrape_until("the new files are read", |scrape| {
        scrape.select("container_cpu_usage_seconds_total").len() == 20
    });
}

#[test]
fn blocked_files_of_the_machine_and_of_discovery_cost_no_other() {
    let tree = Tree::v2(&[("a.service/memory.current", "1000\n")]);
    tree.write("proc/stat", "cpu0 1\n");
    tree.fifo("sys/fs/cgroup/a.service/cgroup.procs");
    tree.fifo("sys/fs/cgroup/a.service/memory.events");
    let meminfo = tree.fifo("proc/meminfo");
    let machine_id = tree.fifo("etc/machine-id");
    let daemon = start(&tree);
    let scrape = daemon.scrape_until("the rest is read", |scrape| {
        scrape.get("container_memory_usage_bytes") == Some(1000.0)
            && scrape.get("machine_cpu_cores") == Some(1.0)
    });
    assert_eq!(scrape.get("machine_memory_bytes"), None);
    assert_eq!(scrape.get(r#"container_processes{id="/a.service"}"#), None);
    assert_eq!(scrape.value(r#"gaugelet_source_up{source="machine"}"#), 0.0);
    daemon.wait_for_log("proc/meminfo: it blocks", 1);

    unblock(&tree, &meminfo, "MemTotal: 2 kB\n");
    unblock(&tree, &machine_id, "abc\n");
    daemon.scrape_until("they are back", |scrape| {
        scrape.get(r#"machine_memory_bytes{machine_id="abc"}"#) == Some(2048.0)
    });
}

#[test]
fn a_blocked_namespace_or_process_costs_no_other() {
    let tree = Tree::v2(&[("a/cgroup.procs", "7\n"), ("b/cgroup.procs", "8\n")]);
    tree.add_namespace(1, 1, 100);
    tree.add_namespace(8, 1, 80);
    tree.fifo("proc/7/net/dev");
    for pid in [8, 9] {
        tree.write(&format!("proc/{pid}/stat"), format!("{pid} (job) S {}\n", "1 ".repeat(49)));
    }
    tree.fifo("proc/7/stat");
    tree.write("proc/8/cgroup", "0::/b\n");
    tree.fifo("proc/9/cgroup");
    let config = tree.write("config.toml", "request_deadline = '50s'");
    let readings =
        r#"probe.readings=["text process:list name", "u64 network:interfaces rx_bytes"]"#;
    let arguments = ["--root", tree.root(), "--config", &config, "--format", "text"];
    let lines = once(&[&arguments[..], &["--plugin", &PROBE, "--set", readings]].concat());
    let rows = |table: &str| -> Vec<_> {
        let rows = lines.lines().filter(|line| line.contains(table) && line.contains("] Present"));
        rows.map(|line| line.split(' ').next().unwrap()).collect()
    };
    assert_eq!(rows("process:list"), ["/b"], "{lines}");
    assert_eq!(rows("network:interfaces"), ["/", "/b"], "{lines}");
}

#[test]
fn a_blocked_file_does_not_hand_its_counter_to_another() {
    let tree = Tree::empty();
    tree.cgroup_files(&[
        ("blkio/a/blkio.throttle.io_service_bytes", "8:0 Read 5\n8:0 Write 5\nTotal 10\n"),
        ("blkio/a/blkio.io_service_bytes_recursive", "8:0 Read 7\n8:0 Write 7\nTotal 14\n"),
        ("memory/a/memory.usage_in_bytes", "1000\n"),
    ]);
    tree.fifo("sys/fs/cgroup/blkio/a/blkio.throttle.io_service_bytes_recursive");
    let scrape = start(&tree).scrape_until("it is read", |scrape| {
        scrape.get("container_memory_usage_bytes") == Some(1000.0)
    });
    assert_eq!(scrape.get("container_fs_reads_bytes_total"), None);
}

#[test]
fn record_goes_on_and_ends_on_a_signal_while_a_file_blocks() {
    let tree = Tree::v2(&[("a/memory.current", "1000\n")]);
    tree.fifo("sys/fs/cgroup/a/memory.stat");
    let file = format!("{}/recording", tree.root());
    let log = tree.write("log", "");
    let mut command = collecting(&["record", &file], &["--root", tree.root(), "--count", "1000"]);
    let mut record = Running(command.stderr(fs::File::create(&log).unwrap()).spawn().unwrap());
    eventually("it has met the file", || {
        fs::read_to_string(&log).unwrap().contains("memory.stat: it blocks").then_some(())
    });
    eventually("the first collection has ended", || fs::exists(&file).unwrap().then_some(()));
    record.signal(Signal::TERM);
    assert!(eventually("it ends", || record.0.try_wait().unwrap()).success());
    let replayed = Scrape::parse(&once(&[&["--replay", &file], &CONTAINERS[..]].concat()));
    assert_eq!(replayed.value("container_memory_usage_bytes"), 1000.0);
}
