//! AMD and Intel cards, from captures of their sysfs.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use crate::support::binary::{Daemon, once};
use crate::support::engine_double::EngineDouble;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{needs, stdout_of};

fn captured(card: &str) -> Option<Tree> {
    let archive = needs::upstream_data()?.join("drm-cards.tar.gz");
    let tree = Tree::v2(&[]);
    let pattern = format!("*{card}/sys");
    stdout_of(Command::new("tar").arg("-xf").arg(archive).args([
        "-C",
        tree.root(),
        "--wildcards",
        &pattern,
        "--transform",
        &format!("s,^.*{card}/,,"),
    ]));
    Some(tree)
}

fn collect(tree: &Tree) -> Scrape {
    Scrape::parse(&once(&["--root", tree.root(), "--plugin", "gpu"]))
}

#[test]
fn each_captured_card_has_the_figures_of_its_files() {
    type Expected = &'static [(&'static str, Option<f64>)];
    let cards: [(&str, Expected); 5] = [
        (
            "rx6900xt",
            &[
                ("utilization_ratio{vendor=\"amd\"}", Some(0.03)),
                ("memory_used_bytes", Some(668_274_688.0)),
                ("memory_total_bytes", Some(17_163_091_968.0)),
                ("power_watts", Some(36.0)),
                ("temperature_celsius{sensor=\"junction\"}", Some(59.0)),
                ("clock_hertz{clock=\"mclk\"}", Some(1e9)),
            ],
        ),
        ("rx7900xtx", &[("memory_used_bytes", None), ("power_limit_watts", Some(290.0))]),
        ("vangogh", &[("power_watts", Some(3.218))]),
        (
            "a380-i915",
            &[
                ("utilization_ratio", None),
                ("energy_joules_total{vendor=\"intel\"}", Some(25_637.161_804)),
                ("temperature_celsius", Some(55.0)),
                ("clock_hertz", Some(6e8)),
            ],
        ),
        (
            "b580-6.16",
            &[
                ("energy_joules_total", Some(29_523.753_173)),
                ("clock_hertz{clock=\"tile0/gt0\"}", Some(4e8)),
            ],
        ),
    ];
    for (card, expected) in cards {
        let Some(tree) = captured(card) else { return };
        let scrape = collect(&tree);
        assert_eq!(scrape.value("gpu_up"), 1.0);
        for (series, value) in expected {
            assert_eq!(scrape.get(&format!("gpu_card_{series}")), *value, "{card}: {series}");
        }
    }
}

#[test]
fn a_sleeping_card_is_up_and_its_sensors_are_left_alone() {
    let Some(tree) = captured("rx6900xt") else { return };
    tree.write("sys/class/drm/card0/device/power/runtime_status", "suspended\n");
    let scrape = collect(&tree);
    assert_eq!(scrape.value(r#"gpu_up{UUID="pci-0000:0c:00.0"}"#), 1.0);
    assert!(!scrape.text.contains("gpu_card_"), "{}", scrape.text);
}

#[test]
fn a_workloads_memory_comes_from_its_clients_and_from_the_compute_driver() {
    let Some(tree) = captured("rx6900xt") else { return };
    for (pid, cgroup) in [(7, "video"), (8, "training")] {
        tree.add_cgroup(cgroup, &[("cgroup.procs", &format!("{pid}\n"))]);
        tree.write(&format!("proc/{pid}/cgroup"), format!("0::/{cgroup}\n"));
        fs::create_dir(tree.path(&format!("proc/{pid}/fd"))).unwrap();
    }
    for (descriptor, target) in [(3, "/dev/dri/renderD128"), (4, "/data/film")] {
        symlink(target, tree.path(&format!("proc/7/fd/{descriptor}"))).unwrap();
        let text = format!(
            "drm-pdev:\t0000:0c:00.0\ndrm-client-id:\t{descriptor}\ndrm-memory-vram:\t2048 KiB\n"
        );
        tree.write(&format!("proc/7/fdinfo/{descriptor}"), text);
    }
    tree.write("sys/class/kfd/kfd/topology/nodes/1/gpu_id", "4242\n");
    tree.write("sys/class/kfd/kfd/topology/nodes/1/properties", "location_id 3072\ndomain 0\n");
    tree.write("sys/class/kfd/kfd/proc/8/vram_4242", "5000\n");
    let memory = |id| format!("container_gpu_memory_used_bytes{{id=\"/{id}\",gpu=\"0\"}}");
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", "gpu"]);
    let scrape = daemon
        .scrape_until("the clients are found", |scrape| scrape.get(&memory("video")).is_some());
    assert_eq!(
        [scrape.value(&memory("video")), scrape.value(&memory("training"))],
        [2_097_152.0, 5000.0]
    );
}

#[test]
fn pai_reports_an_amd_card_and_the_job_that_was_given_it() {
    let Some(tree) = captured("rx6900xt") else { return };
    let id = "a".repeat(64);
    tree.add_cgroup(&format!("docker/{id}"), &[("cgroup.procs", "")]);
    let environment = ["PAI_JOB_NAME=train", "PAI_AMD_VISIBLE_DEVICES=0,1"];
    let job = json!({"Id": id, "Name": "/job", "State": {"Status": "running"}, "Config": {"Env": environment}});
    let engine = EngineDouble::new(vec![job]);
    let output = once(&[
        "--root",
        tree.root(),
        "--docker",
        &engine.url,
        "--plugin",
        "pai",
        "--set",
        "pai.dialect=current",
    ]);
    let full = Some(100.0 * 668_274_688.0 / 17_163_091_968.0);
    let expected = [
        ("rocmsmi_utilization_gpu", Some(3.0)),
        ("rocmsmi_utilization_memory", full),
        ("rocmsmi_temperature", Some(56.0)),
        ("task_gpu_percent", Some(3.0)),
        ("task_gpu_mem_percent", full),
        ("nvidiasmi_utilization_gpu", None),
    ];
    let scrape = Scrape::parse(&output);
    scrape.expect(r#"minor_number="0""#, &expected);
    assert_eq!(
        [scrape.value(r#"gpu_utilization{vender="amd"}"#), scrape.value("configured_gpu_count")],
        [3.0, 1.0]
    );
}
