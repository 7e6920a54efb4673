//! What `gaugelet run` says of a job that uses a card.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::binary::Running;
use crate::support::eventually;
use crate::support::jobs::{Anywhere, Reports, ran};
use crate::support::nvml::{Driver, MIB, card};
use crate::support::scrape::Scrape;

/// The environment that tells the double what to act out.
pub fn scenario(driver: &Driver) -> Vec<(String, String)> {
    let command = driver.command(&[], "1s", &[]);
    let set = command.get_envs().filter(|(key, _)| *key == "NVML_DOUBLE_SCENARIO");
    set.map(|(key, value)| (key.display().to_string(), value.unwrap().display().to_string()))
        .collect()
}

#[test]
fn the_summary_has_the_time_the_peak_memory_and_the_energy_of_the_jobs_own_card() {
    let (anywhere, reports) = (Anywhere::new(), Reports::new());
    let driver = Driver::with_cards(&[]);
    let set = |processes: Value, millijoules: u64| {
        let used = json!({"processes": processes, "utilization": [80, 0], "energy": millijoules});
        // The other card is busy with this test's own process, which is no part of the job.
        let stranger = json!([{"pid": std::process::id(), "memory": 900 * MIB, "percent": 99}]);
        let other =
            json!({"processes": stranger, "utilization": [99, 0], "energy": 7 * millijoules});
        driver.set_cards(&[card("GPU-a", 0, used), card("GPU-b", 1, other)]);
    };
    set(json!([]), 5_000);
    let textfile = format!("{}/job.prom", reports.tree.root());
    let stderr = reports.tree.path("stderr");
    let flags = ["--nvml", &driver.library, "--textfile", &textfile, "--push-interval", "1s"];
    let mut command = anywhere.gaugelet(&reports.run(&flags, "echo $$; read line || true"));
    command.envs(scenario(&driver)).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut job = Running(command.stderr(fs::File::create(&stderr).unwrap()).spawn().unwrap());
    let pid: u32 = job.read_line().parse().unwrap();
    let until = |family: &str, holds: &dyn Fn(f64) -> bool| {
        eventually(family, || {
            let scrape = Scrape::parse(&fs::read_to_string(&textfile).ok()?);
            scrape.get(family).filter(|value| holds(*value))
        })
    };

    let using = |mebibytes: u64| json!([{"pid": pid, "memory": mebibytes * MIB, "percent": 80}]);
    set(using(300), 5_000);
    until("summary_gpu_busy_seconds_total", &|seconds| seconds > 0.0);
    until("summary_gpu_memory_peak_bytes", &|bytes| bytes > 0.0);
    set(using(100), 255_500);
    until("summary_gpu_energy_joules_total", &|joules| joules > 0.0);
    drop(job.0.stdin.take());
    assert!(job.0.wait().unwrap().success());

    assert_eq!(reports.figure("gpu_memory_peak_bytes"), (300 * MIB) as f64);
    assert_eq!(reports.figure("gpu_energy_joules"), 250.5);
    let (busy, held) = (reports.figure("gpu_busy_seconds"), reports.figure("gpu_held_seconds"));
    assert!(busy > 0.0 && busy < 0.81 * held, "{busy} of {held}");
    assert_eq!(reports.figure("leftovers_killed"), 0.0);
    let said = fs::read_to_string(stderr).unwrap();
    let line = format!(
        "  GPU          {busy:.3} s busy, {held:.3} s held, 300.0 MiB peak memory, 250 J\n"
    );
    assert!(said.contains(&line), "{said}");
}

#[test]
fn a_job_that_uses_no_card_has_no_figure_and_does_not_wait_for_a_hung_driver() {
    let (anywhere, reports) = (Anywhere::new(), Reports::new());
    let driver = Driver::with_cards(&[]);
    driver.set(&json!({"hang": true, "cards": []}));
    let mut command = anywhere.gaugelet(&reports.run(&["--nvml", &driver.library], "sleep 1"));
    let said = ran(command.envs(scenario(&driver))).expect(0, "gaugelet: summary").stderr;
    // One that waited would have warned that NVML is slow to start.
    assert!(!said.contains("GPU") && !said.contains("NVML"), "{said}");
    let summary = reports.only_summary();
    for key in ["gpu_busy_seconds", "gpu_memory_peak_bytes", "gpu_energy_joules"] {
        assert_eq!(summary.get(key), Some(&Value::Null), "{key}");
    }
}
