//! `gaugelet doctor`

use serde_json::json;

use crate::support::binary::collecting;
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, card};
use crate::support::stdout_of;
use crate::support::tree::Tree;

/// Each finding with its advice, on one line.
fn findings(report: &str) -> Vec<String> {
    let lines = report.replace("\n ", " ");
    lines.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[track_caller]
fn assert_finds(report: &str, starts: &[&str]) {
    for start in starts {
        assert!(
            findings(report).iter().any(|line| line.starts_with(start)),
            "no `{start}` in:\n{report}"
        );
    }
    for lack in findings(report).iter().filter(|line| line.starts_with("MISSING")) {
        assert!(lack.contains(" costs: ") && lack.contains(" remedy: "), "{lack}");
    }
}

#[test]
fn it_says_what_it_found() {
    let machine = Machine::with_containers(vec![json!({"Name": "web"})]);
    machine.tree.cgroup_files(&[
        ("cgroup.controllers", "cpu io memory pids\n"),
        ("cpu.pressure", "some avg10=0.00 total=5\n"),
    ]);
    let driver = Driver::with_cards(&[card("GPU-a", 0, json!({}))]);
    let report = stdout_of(&mut driver.command(&["doctor"], "1s", &machine.arguments(&[])));
    assert_finds(
        &report,
        &[
            "ok cgroups v2; workloads by kind: cgroup 2, container 1, root 1",
            "ok Docker API version 20.10.24 at unix://",
            "ok names",
            "ok GPU GPU-a: Test GPU",
            "ok pressure",
            "ok limits 4 workloads",
            "ok plugin containers",
        ],
    );
    assert!(!findings(&report).iter().any(|line| line.starts_with("MISSING cgroups")), "{report}");
}

#[test]
fn it_says_when_no_container_has_block_io_figures() {
    let machine = Machine::with_containers(vec![json!({"Name": "web"}), json!({"Name": "db"})]);
    let report = || stdout_of(&mut collecting(&["doctor"], &machine.arguments(&[])));
    let of_web = format!("docker/{}/io.stat", "0".repeat(64));
    let figures = "8:0 rbytes=1 wbytes=2 rios=3 wios=4\n";
    machine.tree.cgroup_files(&[("io.stat", figures), (&of_web, "")]);
    assert_finds(&report(), &["MISSING block I/O no container has figures costs: containers'"]);
    machine.tree.cgroup_files(&[(&of_web, figures)]);
    assert_finds(&report(), &["ok block I/O containers with figures: 1 of 2"]);
}

#[test]
fn it_says_when_a_gpus_processes_are_hidden_or_a_reading_is_refused() {
    let machine = Machine::with_containers(Vec::new());
    machine.tree.write("proc/self/ns/net", "");
    std::os::unix::fs::symlink("pid:[4026532999]", machine.tree.path("proc/self/ns/pid")).unwrap();
    let in_mig_mode = card("GPU-a", 0, json!({"mig": [{"uuid": "MIG-a", "gpu_instance": 1}]}));
    let driver = Driver::with_cards(&[]);
    driver.set(&json!({"driver": "550.54.15", "cards": [in_mig_mode], "mig_monitor": false}));
    let report = stdout_of(&mut driver.command(&["doctor"], "1s", &machine.arguments(&[])));
    assert_finds(
        &report,
        &["MISSING GPU its processes are hidden", "MISSING GPU GPU-a: no permission to read "],
    );
}

#[test]
fn a_driver_that_cannot_be_loaded_for_a_card_is_down() {
    let tree = Tree::v2(&[]);
    tree.write("sys/bus/pci/devices/0000:3b:00.0/vendor", "0x10de\n");
    tree.write("sys/bus/pci/devices/0000:3b:00.0/class", "0x030200\n");
    let library = format!("{}/libnvidia-ml.so.1", tree.root());
    let report =
        stdout_of(&mut collecting(&["doctor"], &["--root", tree.root(), "--nvml", &library]));
    assert_finds(&report, &["MISSING GPU driver: "]);
    assert!(report.contains("install the driver for a card that has none"), "{report}");
}

#[test]
fn each_thing_that_is_missing_has_its_cost_and_its_remedy() {
    let tree = Tree::empty();
    let container = format!("cpu/kubepods/pod{}/{}/cpu.shares", "1".repeat(32), "a".repeat(64));
    tree.cgroup_files(&[(&container, "2\n")]);
    tree.write("plugins/bad.wasm", "text");
    let (socket, plugins) =
        (format!("{}/run/user/1000/docker.sock", tree.root()), format!("{}/plugins", tree.root()));
    let flags = [
        "--root",
        tree.root(),
        "--docker",
        &socket,
        "--plugin-dir",
        &plugins,
        "--max-workloads",
        "2",
        "--cache-dir",
        "/dev/null/cache",
    ];
    assert_finds(
        &stdout_of(&mut collecting(&["doctor"], &flags)),
        &[
            "ok cgroups v1",
            "MISSING cgroups no memory controller costs: container_memory_*",
            "MISSING cgroups a rootless engine on cgroup v1",
            "MISSING Docker API unix://",
            "MISSING CRI there are pods",
            "MISSING names containers that no runtime names: 1",
            "MISSING GPU",
            "MISSING pressure no cgroup v2 hierarchy is mounted costs: container_pressure_*",
            "MISSING eBPF",
            "MISSING limits 2 workloads of at most 2; 0 filtered out, 2 over the cap",
            "MISSING cache /dev/null/cache",
            "MISSING plugin plugin file",
        ],
    );
    let bare = Tree::empty();
    bare.write("proc/stat", "");
    assert_finds(
        &stdout_of(&mut collecting(&["doctor"], &["--root", bare.root()])),
        &["MISSING cgroups none is mounted"],
    );
}
