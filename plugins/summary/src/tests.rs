//! The plugin on a made-up machine, through the SDK's harness.

use gaugelet_sdk::Result;
use gaugelet_sdk::testing::{Given, Harness};

use crate::Summary;

const MIB: f64 = 1_048_576.0;
const NOW: &str = "figures = 'now'";
const JOB: &[(&str, &str)] = &[("id", "/job")];

#[test]
fn totals_leave_out_what_a_cgroup_used_before_it_was_watched() -> Result<()> {
    for (watch, expected) in [("started", [130.0, 900.0 * MIB]), ("existing", [30.0, 200.0 * MIB])]
    {
        let mut harness = Harness::<Summary>::new("")?;
        harness
            .cgroup("/job")
            .attribute("watch", watch)
            .cpu_seconds(100.0)
            .memory(200.0 * MIB)
            .set("cgroup2:memory.peak", "", 900.0 * MIB);
        harness.collect()?;
        harness.cgroup("/job").cpu_seconds(130.0).memory(50.0 * MIB);
        let collected = harness.collect()?;
        let found = ["summary_cpu_seconds_total", "summary_memory_peak_bytes"]
            .map(|family| collected.get(family, JOB));
        assert_eq!(found, expected.map(Some), "{watch}");
    }
    Ok(())
}

#[test]
fn the_process_tree_stands_in_for_shared_files_and_the_rest_is_unknown() -> Result<()> {
    let mut harness = Harness::<Summary>::new("")?;
    harness
        .cgroup("/job")
        .attribute("watch", "started")
        .cpu_seconds(5000.0)
        .share("cgroup2:cpu.stat")
        .set("cgroup2:memory.events", "oom_kill", Given::Failed)
        .set("process:tree", "user_usec", 1_500_000)
        .set("process:tree", "system_usec", 250_000)
        .set("process:tree", "anon_bytes", 4096);
    let collected = harness.collect()?;
    for (family, expected) in [
        ("summary_cpu_seconds_total", Some(1.75)),
        ("summary_memory_peak_without_cache_bytes", Some(4096.0)),
        ("summary_memory_peak_bytes", None),
        ("summary_oom_kills_total", None),
        ("summary_io_read_bytes_total", None),
    ] {
        assert_eq!(collected.get(family, JOB), expected, "{family}");
    }
    Ok(())
}

#[test]
fn gpu_totals_add_up_the_cards_and_outlast_their_rows() -> Result<()> {
    let mut harness = Harness::<Summary>::new("")?;
    for (uuid, busy_seconds, bytes) in [("GPU-a", 1.5, 1000), ("GPU-b", 2.0, 3000)] {
        harness
            .cgroup("/job")
            .set_in_row("gpu:usage", uuid, "busy_seconds", busy_seconds)
            .set_in_row("gpu:usage", uuid, "energy_millijoules", 2250)
            .set_in_row("gpu:processes", &format!("{uuid}/10"), "memory_bytes", bytes);
    }
    // The GPU tables are read from the second collection on.
    harness.collect()?;
    harness.collect()?;
    harness.cgroup("/job").remove_rows("gpu:usage").remove_rows("gpu:processes");
    let collected = harness.collect()?;
    let found = ["busy_seconds_total", "energy_joules_total", "memory_peak_bytes"]
        .map(|ending| collected.get(&format!("summary_gpu_{ending}"), JOB));
    assert_eq!(found, [Some(3.5), Some(4.5), Some(4000.0)]);
    Ok(())
}

#[test]
fn io_through_a_stack_of_devices_counts_once() -> Result<()> {
    let mut harness = Harness::<Summary>::new("")?;
    harness.machine().set_in_row("machine:disks", "8:0", "covered_by", "253:0");
    for (device, bytes) in [("253:0", 4096), ("8:0", 4096), ("8:16", 512)] {
        harness.cgroup("/job").set_in_row("cgroup2:io.stat", device, "rbytes", bytes);
    }
    assert_eq!(harness.collect()?.get("summary_io_read_bytes_total", JOB), Some(4608.0));
    Ok(())
}

#[test]
fn an_ended_containers_totals_go_and_its_successors_begin_anew() -> Result<()> {
    let mut harness = Harness::<Summary>::new("")?;
    harness.container("web").cpu_seconds(90.0).memory(500.0 * MIB);
    harness.collect()?;
    harness.container("web").end();
    assert_eq!(harness.collect()?.count("summary_cpu_seconds_total"), 0);

    harness.container("web").cpu_seconds(1.0).memory(MIB);
    let collected = harness.collect()?;
    let found = ["summary_cpu_seconds_total", "summary_memory_peak_bytes"]
        .map(|family| collected.get(family, &[("name", "web")]));
    assert_eq!(found, [Some(1.0), Some(MIB)]);
    Ok(())
}

#[test]
fn the_figures_of_now_span_the_last_interval() -> Result<()> {
    let mut harness = Harness::<Summary>::new(NOW)?;
    let id = harness
        .container("web")
        .cpu_seconds(100.0)
        .set("cgroup2:cpu.max", "#0", 200_000)
        .set("cgroup2:cpu.max", "#1", 100_000)
        .set("cgroup2:cpu.stat", "nr_periods", 1000)
        .set("cgroup2:cpu.stat", "nr_throttled", 900)
        .set_in_row("cgroup2:io.pressure", "some", "total", 1_000_000)
        .set_in_row("network:interfaces", "eth0", "rx_bytes", 1000)
        .set_in_row("network:interfaces", "lo", "rx_bytes", 0)
        .id();
    harness.collect()?;
    harness
        .container("web")
        .cpu_seconds(115.0)
        .set("cgroup2:cpu.stat", "nr_periods", 1100)
        .set("cgroup2:cpu.stat", "nr_throttled", 925)
        .set_in_row("cgroup2:io.pressure", "some", "total", 6_000_000)
        .set_in_row("network:interfaces", "eth0", "rx_bytes", 4000)
        .set_in_row("network:interfaces", "lo", "rx_bytes", 9000);
    let collected = harness.collect()?;
    for (family, expected) in [
        ("summary_now_cpus", 1.5),
        ("summary_now_cpu_limit_cpus", 2.0),
        ("summary_now_throttled_ratio", 0.25),
        ("summary_now_pressure_ratio", 0.5),
        ("summary_now_received_bytes_per_second", 300.0),
    ] {
        let found = collected.get(family, &[("workload", &id.to_string())]);
        assert_eq!(found, Some(expected), "{family}");
    }
    Ok(())
}

#[test]
fn a_rate_is_unknown_after_a_reset_or_a_failed_reading() -> Result<()> {
    let mut harness = Harness::<Summary>::new(NOW)?;
    for (usec, expected) in [
        (Given::from(50_000_000), None),
        (50_000_000.into(), Some(0.0)),
        (1_000_000.into(), None),
        (6_000_000.into(), Some(0.5)),
        (Given::Failed, None),
    ] {
        harness.container("web").set("cgroup2:cpu.stat", "usage_usec", usec.clone());
        assert_eq!(harness.collect()?.get("summary_now_cpus", &[]), expected, "at {usec:?}");
    }
    Ok(())
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (key, value) in [("figures", "'peaks'"), ("processes", "20")] {
        let error = Harness::<Summary>::new(&format!("{key} = {value}")).err().expect(key);
        assert!(error.to_string().contains(key), "{error}");
    }
}
