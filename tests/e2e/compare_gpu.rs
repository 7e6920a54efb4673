//! `docs/deploy/compare-gpu.py`, with doubles of NVML, CUDA and `nvidia-smi`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use crate::run_gpu::scenario;
use crate::support::binary::{BINARY, cache_directory};
use crate::support::jobs::{Ran, ran};
use crate::support::nvml::{Driver, MIB, card};
use crate::support::tree::Tree;
use crate::support::{eventually, has_ended, needs, repository, stdout_of};

const NVIDIA_SMI: &str = r#"#!/bin/sh
case "$*" in
-q) exec cat "$(dirname "$0")/query" ;;
"pmon -c 1 -s u") exec cat "$(dirname "$0")/pmon" ;;
esac
exit 2
"#;

struct Rig {
    files: Tree,
    driver: Driver,
}

impl Rig {
    fn new(card: Value, query: &str) -> Rig {
        let files = Tree::empty();
        fs::set_permissions(
            files.write("nvidia-smi", NVIDIA_SMI),
            fs::Permissions::from_mode(0o755),
        )
        .unwrap();
        files.write("query", query);
        files.write("pmon", "# gpu pid type sm mem\n    0   -    -  -   -\n");
        Rig { files, driver: Driver::with_cards(&[card]) }
    }

    fn compare(&self, flags: &[&str]) -> Ran {
        let mut command = Command::new(repository().join("docs/deploy/compare-gpu.py"));
        command.args(["--gaugelet", BINARY, "--nvml", &self.driver.library]).args(flags);
        command.arg("--nvidia-smi").arg(self.files.path("nvidia-smi"));
        command.envs(scenario(&self.driver)).env("CACHE_DIRECTORY", cache_directory());
        ran(command.env("CUDA_DOUBLE_PID_FILE", self.files.path("pid")))
    }
}

/// In the layout of `nvidia-smi -q`. `more` is further lines of the card's.
fn query(percent: u32, used_mebibytes: u32, more: &str) -> String {
    format!(
        "==============NVSMI LOG==============

Driver Version                : 550.54.15
GPU 00000000:00:00.0
    Product Name              : Test GPU
    GPU UUID                  : GPU-a
    FB Memory Usage
        Total                 : 1000 MiB
        Used                  : {used_mebibytes} MiB
    BAR1 Memory Usage
        Used                  : 77 MiB
    Utilization
        Gpu                   : {percent} %
    Temperature
        GPU Current Temp      : 30 C
        Memory Current Temp   : N/A
{more}
"
    )
}

/// The names of the figures that have this verdict, in the order of the output.
fn with_verdict<'a>(output: &'a Ran, verdict: &str) -> Vec<&'a str> {
    let rests =
        output.stdout.lines().filter_map(|line| line.strip_prefix(&format!("  {verdict} ")));
    rests.map(|rest| rest.trim_start().split("  ").next().unwrap()).collect()
}

#[test]
fn it_loads_the_card_finds_that_all_agrees_and_answers_its_questions() {
    if !needs::programs(&["/usr/bin/clang"]) {
        return;
    }
    let rig = Rig::new(card("GPU-a", 0, json!({"gpm": {"1": 0.0}})), &query(0, 0, ""));
    let cuda = format!("{}/libcuda.so.1", rig.files.root());
    let source = repository().join("tests/rigs/cuda_double.c");
    stdout_of(Command::new("clang").args(["-shared", "-fPIC", "-o", &cuda]).arg(source));
    let (output, pid) = thread::scope(|scope| {
        let comparing = scope.spawn(|| rig.compare(&["--cuda", &cuda, "--tries", "20"]));
        let pid: u32 = eventually("the load has begun", || {
            fs::read_to_string(rig.files.path("pid")).ok()?.strip_suffix('\n')?.parse().ok()
        });
        let loaded = json!({
            "gpm": {"1": 97.0}, "utilization": [98, 0], "memory": {"total": 1000 * MIB, "used": 300 * MIB},
            "processes": [{"pid": pid, "memory": 290 * MIB, "percent": 97}],
        });
        rig.driver.set_cards(&[card("GPU-a", 0, loaded)]);
        rig.files.write("pmon", format!("# gpu pid type sm mem\n    0 {pid} C 96 0\n"));
        let process = format!(
            "    Processes\n        Process ID : {pid}\n            Used GPU Memory : 290 MiB"
        );
        rig.files.write("query", query(100, 301, &process));
        (comparing.join().unwrap(), pid)
    });
    assert_eq!(output.status, Some(0), "{}{}", output.stdout, output.stderr);
    let agreed = with_verdict(&output, "ok");
    for (name, times) in [
        ("GPU 0 GPU_UTIL", 2),
        ("GPU 0 FB_USED", 2),
        ("GPU 0 processes' MiB", 1),
        ("GPU 0 processes' use", 1),
        ("the load is charged to its cgroup", 1),
    ] {
        assert_eq!(agreed.iter().filter(|one| **one == name).count(), times, "{}", output.stdout);
    }
    for answer in ["GPU 0: SUCCESS, and Gaugelet has PROF_", "No card here has MIG", "s for eight"]
    {
        assert!(output.stdout.contains(answer), "{}", output.stdout);
    }
    assert!(has_ended(pid));
}

#[test]
fn it_fails_for_a_figure_that_is_wrong_missing_or_made_up() {
    let power = "    GPU Power Readings\n        Power Draw : 70.00 W";
    let rig = Rig::new(card("GPU-a", 0, json!({"encoder": 0})), "");
    let text =
        query(0, 500, power).replace("    Temperature", "        Encoder : N/A\n    Temperature");
    rig.files.write("query", text);
    let output = rig.compare(&["--no-load", "--tries", "1"]).expect(1, "");
    assert_eq!(
        with_verdict(&output, "DIFFERS"),
        ["GPU 0 ENC_UTIL", "GPU 0 POWER_USAGE", "GPU 0 FB_USED"],
        "{}",
        output.stdout
    );

    rig.files.write("query", "No devices were found\n");
    rig.compare(&[]).expect(2, "nvidia-smi lists no card");
}

#[test]
fn it_reads_the_instances_and_processes_of_a_real_mig_card() {
    let Some(data) = needs::upstream_data() else { return };
    let capture = fs::read_to_string(data.join("nvidia-smi/h100-mig.txt")).unwrap();
    let under_load = capture.split("# load :: query").nth(1).unwrap();
    let instance = |id: u32, total: u64, used: u64| {
        json!({
            "uuid": format!("MIG-{id}"), "name": "MIG", "gpu_instance": id, "compute_instance": 0,
            "memory": {"total": total * MIB, "used": used * MIB},
        })
    };
    let figures = json!({
        "utilization": null, "temperature": 53, "power": 440_000,
        "mig": [instance(2, 40448, 11091), instance(3, 20096, 900)],
        "processes": [{"pid": std::process::id(), "memory": 11052 * MIB, "gpu_instance": 2}],
    });
    let rig = Rig::new(card("GPU-00000000-0000-0000-0000-000000000000", 0, figures), under_load);
    let output = rig.compare(&["--no-load", "--tries", "1"]).expect(1, "");
    let agreed = with_verdict(&output, "ok");
    for name in ["GPU_UTIL", "GPU_TEMP", "POWER_USAGE", "FB_USED of instance 2", "processes' MiB"] {
        assert!(agreed.contains(&format!("GPU 0 {name}").as_str()), "{}", output.stdout);
    }
    assert!(with_verdict(&output, "DIFFERS").contains(&"GPU 0 FB_USED of instance 3"));
    assert!(output.stdout.contains("under MIG?\n  GPU 0: NOT_"), "{}", output.stdout);
}
