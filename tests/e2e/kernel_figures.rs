//! Figures that are wrong if the kernel's files are taken at their word, on trees made for the purpose.

use std::process::Command;

use crate::support::binary::{Daemon, once};
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{repository, stdout_of};

const WRAPPED: &str = "18446744073709547520";

fn scrape(tree: &Tree) -> Scrape {
    Scrape::parse(&once(&["--root", tree.root(), "--plugin", "containers", "--plugin", "summary"]))
}

/// LUKS on LVM on a mirror of two partitions, a volume on an NVMe partition, and a plain disk.
fn with_stacked_devices(tree: &Tree) {
    let devices = [
        ("8 0", "sda", true),
        ("8 1", "sda1", false),
        ("8 16", "sdb", true),
        ("8 17", "sdb1", false),
        ("65 160", "sdaa", true),
        ("9 0", "md0", true),
        ("253 0", "dm-0", true),
        ("253 1", "dm-1", true),
        ("259 0", "nvme0n1", true),
        ("259 3", "nvme0n1p3", false),
        ("253 2", "dm-2", true),
    ];
    let lines = devices.map(|(numbers, name, _)| format!("{numbers} {name}{}\n", " 0".repeat(11)));
    tree.write("proc/diskstats", lines.concat());
    for (_, name, _) in devices.iter().filter(|(.., is_whole)| *is_whole) {
        tree.write(&format!("sys/block/{name}/dev"), "");
    }
    for link in [
        "md0/slaves/sda1",
        "md0/slaves/sdb1",
        "dm-0/slaves/md0",
        "dm-1/slaves/dm-0",
        "dm-2/slaves/nvme0n1p3",
    ] {
        tree.write(&format!("sys/block/{link}/dev"), "");
    }
}

#[test]
fn io_through_stacked_devices_is_summed_once() {
    type BytesByDevice = &'static [(&'static str, u32)];
    let cases: [(&str, BytesByDevice, f64); 6] = [
        ("lvm", &[("259:0", 300), ("253:2", 300)], 300.0),
        ("deep", &[("8:0", 50), ("8:16", 50), ("9:0", 50), ("253:0", 50), ("253:1", 50)], 50.0),
        ("gap", &[("8:0", 50), ("8:16", 50), ("253:1", 50)], 50.0),
        ("apart", &[("65:160", 7), ("259:0", 20), ("253:1", 50), ("8:0", 50)], 77.0),
        ("direct", &[("259:0", 300), ("253:2", 0)], 300.0),
        ("partition", &[("8:0", 40), ("8:1", 40)], 40.0),
    ];
    let v2 = Tree::v2(&[]);
    let v1 = Tree::empty();
    for (name, written, _) in cases {
        let line = |(device, bytes): &(&str, u32)| format!("{device} rbytes=0 wbytes={bytes}\n");
        let text: String = written.iter().map(line).collect();
        v2.cgroup_files(&[(&format!("{name}/io.stat"), &text)]);
        let text = text.replace("rbytes=0 wbytes=", "Write ");
        let file = format!("blkio/{name}/blkio.throttle.io_service_bytes_recursive");
        v1.cgroup_files(&[(&file, &text)]);
    }
    for tree in [v2, v1] {
        with_stacked_devices(&tree);
        let scrape = scrape(&tree);
        for (name, written, total) in cases {
            let of = |family: &str| format!("{family}{{id=\"/{name}\"}}");
            assert_eq!(scrape.value(&of("summary_io_written_bytes_total")), total, "{name}");
            assert_eq!(scrape.select(&of("container_fs_writes_bytes_total")).len(), written.len());
        }
    }
}

#[test]
fn rows_of_unknown_devices_are_passed_over_without_a_word() {
    let v2 = Tree::v2(&[(
        "a/io.stat",
        "(unknown) rbytes=6 wbytes=0\n8:16 (unknown) rbytes=2 wbytes=0\n(unknown) 8:0 rbytes=5 wbytes=0\n\
         (unknown) \n8:32 (unknown)\n(unknown) rbytes=4 wbytes=0\n",
    )]);
    let v1 = Tree::empty();
    v1.cgroup_files(&[(
        "blkio/a/blkio.throttle.io_service_bytes_recursive",
        "(unknown) Read 6\n(unknown) Total 6\n8:0 Read 5\n8:0 Total 5\nTotal 11\n",
    )]);
    for tree in [v2, v1] {
        let scrape = scrape(&tree);
        assert_eq!(scrape.value("container_fs_reads_bytes_total"), 5.0);
        assert_eq!(scrape.value(r#"summary_io_read_bytes_total{id="/a"}"#), 5.0);
        assert_eq!(scrape.value(r#"gaugelet_source_errors_total{source="cgroup"}"#), 0.0);
    }
}

#[test]
fn an_impossible_figure_is_absent_and_costs_no_other() {
    let tree = Tree::empty();
    let stat = format!(
        "mapped_file 4096\ntotal_mapped_file -8192\ntotal_dirty {WRAPPED}\ntotal_active_file 90000000\n\
         total_rss 3000000\ntotal_cache 2000000\ntotal_inactive_file 1000000\ntotal_swap -4096\n"
    );
    tree.cgroup_files(&[
        ("memory/a/memory.usage_in_bytes", "5000000\n"),
        ("memory/a/memory.kmem.usage_in_bytes", "9223372036854771712\n"),
        ("memory/a/memory.stat", &stat),
        ("memory/lagging/memory.usage_in_bytes", "5000000\n"),
        ("memory/lagging/memory.stat", "total_inactive_file 5100000\n"),
        ("memory/leaked/memory.usage_in_bytes", "5000000\n"),
        ("memory/leaked/memory.stat", "total_inactive_file 75000000\n"),
        ("memory/wrapped/memory.usage_in_bytes", WRAPPED),
        ("memory/wrapped/memory.stat", "total_rss 4096\ntotal_inactive_file 0\n"),
        ("cpuacct/a/cpuacct.usage", "10000000000000000000\n"),
        ("cpuacct/wrapped/cpuacct.usage", WRAPPED),
        ("pids/wrapped/pids.current", "-1\n"),
        (
            "blkio/wrapped/blkio.throttle.io_service_bytes",
            &format!("8:0 Read {WRAPPED}\n8:0 Write 5\n"),
        ),
    ]);
    let scrape = scrape(&tree);
    let expected = [
        ("a", "memory_mapped_file", None),
        ("a", "memory_file_dirty_bytes", None),
        ("a", "memory_total_active_file_bytes", None),
        ("a", "memory_swap", None),
        ("a", "memory_kernel_usage", None),
        ("a", "memory_rss", Some(3e6)),
        ("a", "memory_cache", Some(2e6)),
        ("a", "memory_working_set_bytes", Some(4e6)),
        // 256 busy CPUs get this far in 15 months.
        ("a", "cpu_usage_seconds_total", Some(1e10)),
        ("lagging", "memory_working_set_bytes", Some(0.0)),
        ("leaked", "memory_working_set_bytes", None),
        ("leaked", "memory_usage_bytes", Some(5e6)),
        ("wrapped", "memory_usage_bytes", None),
        ("wrapped", "memory_working_set_bytes", None),
        ("wrapped", "memory_rss", Some(4096.0)),
        ("wrapped", "cpu_usage_seconds_total", None),
        ("wrapped", "threads", None),
        ("wrapped", "fs_reads_bytes_total", None),
        ("wrapped", "fs_writes_bytes_total", Some(5.0)),
    ];
    for (cgroup, family, value) in expected {
        scrape.expect(&format!("id=\"/{cgroup}\""), &[(&format!("container_{family}"), value)]);
    }
}

#[test]
fn physical_cores_are_told_apart_where_their_ids_repeat() {
    // Two dies of two cores, each with two threads.
    for file in ["thread_siblings_list", "die_id"] {
        let tree = Tree::v2(&[]);
        tree.write("proc/stat", (0..8).map(|cpu| format!("cpu{cpu} 1\n")).collect::<String>());
        for cpu in 0..8 {
            let core = cpu % 4;
            let topology = format!("sys/devices/system/cpu/cpu{cpu}/topology");
            tree.write(&format!("{topology}/physical_package_id"), "0\n");
            tree.write(&format!("{topology}/core_id"), format!("{}\n", core % 2));
            let text = match file {
                "die_id" => format!("{}\n", core / 2),
                _ => format!("{core},{}\n", core + 4),
            };
            tree.write(&format!("{topology}/{file}"), text);
        }
        assert_eq!(scrape(&tree).value("machine_cpu_physical_cores"), 4.0, "{file}");
    }
}

fn events(alarms: u32, kills: u32, groups: u32) -> String {
    format!("max 40\noom {alarms}\noom_kill {kills}\noom_group_kill {groups}\n")
}

#[test]
fn the_kill_of_a_whole_cgroup_is_one_event_there_and_above() {
    let tree = Tree::v2(&[
        ("pod/memory.events", &events(7, 11, 1)),
        ("pod/group/memory.oom.group", "1\n"),
        ("pod/group/memory.events", &events(5, 9, 1)),
        ("pod/single/memory.oom.group", "0\n"),
        ("pod/single/memory.events", &events(2, 2, 0)),
        ("old-kernel/memory.oom.group", "1\n"),
        ("old-kernel/memory.events", "oom 1\noom_kill 4\n"),
    ]);
    tree.write("proc/vmstat", "pgfault 9\noom_kill 16\n");
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", "containers"]);
    let counts = |scrape: Scrape| {
        ["/pod/group", "/pod/single", "/pod", "/old-kernel", "/"]
            .map(|path| scrape.value(&format!("container_oom_events_total{{id=\"{path}\"}}")))
    };
    assert_eq!(counts(daemon.fresh_scrape()), [1.0, 2.0, 3.0, 1.0, 5.0]);

    // Only a scrape reads the files, so none sees them half changed.
    tree.remove_cgroup("pod/group");
    tree.cgroup_files(&[("pod/memory.events", &events(9, 20, 2))]);
    tree.write("proc/vmstat", "oom_kill 25\n");
    assert_eq!(counts(daemon.fresh_scrape()), [1.0, 2.0, 4.0, 1.0, 6.0]);

    let singles =
        [("pod/memory.events", events(11, 22, 2)), ("pod/single/memory.events", events(4, 4, 0))];
    singles.iter().for_each(|(file, text)| tree.cgroup_files(&[(file, text)]));
    tree.write("proc/vmstat", "oom_kill 27\n");
    assert_eq!(counts(daemon.fresh_scrape()), [1.0, 4.0, 6.0, 1.0, 8.0]);
}

#[test]
fn the_python_quantities_follow_the_same_rules() {
    let mut python = Command::new("python3");
    python.arg("-B").arg(repository().join("tests/rigs/python_quantities.py"));
    stdout_of(python.env("PYTHONPATH", repository().join("sdk/python")));
}
