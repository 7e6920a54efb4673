//! The plugin on a made-up machine, through the SDK's harness.

use std::time::Duration;

use gaugelet_sdk::Result;
use gaugelet_sdk::testing::{Given, Harness, MadeUp};

use crate::Pai;

const MIB: f64 = 1_048_576.0;
const JOB: &[(&str, &str)] = &[("job_name", "mnist")];

fn in_dialect(dialect: &str) -> Result<Harness<Pai>> {
    Harness::new(&format!("dialect = '{dialect}'"))
}

fn job(harness: &mut Harness<Pai>) -> &mut MadeUp {
    harness.container("worker").label("PAI_JOB_NAME", "mnist")
}

#[test]
fn a_jobs_figures_are_those_of_docker_stats() -> Result<()> {
    let mut harness = in_dialect("current")?;
    job(&mut harness)
        .attribute("env.PAI_USER_NAME", "ada")
        .cpu_seconds(100.0)
        .memory(300.0 * MIB)
        .set("cgroup2:memory.stat", "inactive_file", 100.0 * MIB)
        .memory_limit(800.0 * MIB)
        .set_in_row("cgroup2:io.stat", "8:0", "rbytes", 1000)
        .set_in_row("cgroup2:io.stat", "8:16", "rbytes", 500);
    harness.collect()?;
    job(&mut harness).cpu_seconds(125.0);
    let collected = harness.collect()?;
    let labels = [("job_name", "mnist"), ("username", "ada"), ("role_name", "unknown")];
    for (family, expected) in [
        ("task_cpu_percent", 250.0),
        ("task_mem_usage_byte", 200.0 * MIB),
        ("task_mem_limit_byte", 800.0 * MIB),
        ("task_mem_usage_percent", 25.0),
        ("task_block_in_byte", 1500.0),
    ] {
        assert_eq!(collected.get(family, &labels), Some(expected), "{family}");
    }
    Ok(())
}

#[test]
fn traffic_is_a_rate_except_in_the_dlts_dialect() -> Result<()> {
    for (dialect, family, expected) in [
        ("classic", "container_NetIn", 300.0),
        ("current", "task_net_in_byte", 300.0),
        ("dlts", "task_net_in_byte", 4000.0),
    ] {
        let mut harness = in_dialect(dialect)?;
        let id = job(&mut harness).id();
        job(&mut harness).attribute("network.owner", &id.to_string());
        job(&mut harness).set_in_row("network:interfaces", "eth0", "rx_bytes", 1000);
        harness.collect()?;
        job(&mut harness).set_in_row("network:interfaces", "eth0", "rx_bytes", 4000);
        assert_eq!(harness.collect()?.get(family, &[]), Some(expected), "{dialect}");
    }
    Ok(())
}

#[test]
fn a_job_has_the_figures_of_the_cards_that_it_lists() -> Result<()> {
    for (dialect, families, memory_percent) in [
        ("classic", ["container_GPUPerc", "container_GPUMemPerc"], 10.0),
        ("current", ["task_gpu_percent", "task_gpu_mem_percent"], 25.0),
    ] {
        let mut harness = in_dialect(dialect)?;
        for (uuid, minor, percent) in [("GPU-a", 0, 5), ("GPU-b", 1, 80)] {
            for (key, value) in [
                ("up", 1),
                ("minor", minor),
                ("utilization_percent", percent),
                ("memory_utilization_percent", 10),
                ("memory_used_bytes", 1000),
                ("memory_total_bytes", 4000),
            ] {
                harness.machine().set_in_row("gpu:devices", uuid, key, value);
            }
        }
        job(&mut harness).label("GPU_ID", "1,");
        let collected = harness.collect()?;
        let found = families.map(|family| collected.get(family, &[("minor_number", "1")]));
        assert_eq!(found, [Some(80.0), Some(memory_percent)], "{dialect}");
        assert_eq!(collected.count(families[0]), 1, "{dialect}");
    }
    Ok(())
}

#[test]
fn a_services_containers_add_up_unless_one_is_unknown() -> Result<()> {
    let mut harness = in_dialect("current")?;
    harness.container("k8s_grafana_a").memory(1000.0);
    harness.container("k8s_grafana_b").memory(2000.0);
    harness.container("k8s_POD_grafana_a").memory(4000.0);
    let grafana = [("name", "grafana")];
    assert_eq!(harness.collect()?.get("service_mem_usage_byte", &grafana), Some(3000.0));

    harness.container("k8s_grafana_b").set("cgroup2:memory.current", "", Given::Failed);
    assert_eq!(harness.collect()?.get("service_mem_usage_byte", &grafana), None);

    harness.container("k8s_grafana_b").end();
    assert_eq!(harness.collect()?.get("service_mem_usage_byte", &grafana), Some(1000.0));
    Ok(())
}

#[test]
fn cpu_use_is_unknown_at_first_and_after_a_reset_or_a_restart() -> Result<()> {
    let mut harness = in_dialect("current")?;
    for (seconds, expected) in [(50.0, None), (60.0, Some(100.0)), (2.0, None), (2.0, Some(0.0))] {
        job(&mut harness).cpu_seconds(seconds);
        assert_eq!(harness.collect()?.get("task_cpu_percent", JOB), expected, "at {seconds}");
    }
    harness.restart()?;
    for (seconds, expected) in [(20.0, None), (25.0, Some(50.0))] {
        job(&mut harness).cpu_seconds(seconds);
        assert_eq!(harness.collect()?.get("task_cpu_percent", JOB), expected, "at {seconds}");
    }
    Ok(())
}

#[test]
fn a_job_that_hangs_is_a_zombie_after_300_seconds_until_it_ends() -> Result<()> {
    let mut harness = in_dialect("current")?;
    harness.machine().set_in_row("docker:engines", "unix:///docker.sock", "up", 1);
    job(&mut harness).set("docker:logs", "tail", "epoch 9\nUSER COMMAND END\n");
    let hanging = [("type", "job_exit_hangs")];
    // The first collection requests the log, and the second finds the last line in it.
    for (seconds, expected) in [(10, 0.0), (10, 0.0), (300, 0.0), (1, 1.0)] {
        let collected = harness.collect_after(Duration::from_secs(seconds))?;
        assert_eq!(collected.get("zombie_container_count", &hanging), Some(expected));
    }
    job(&mut harness).end();
    assert_eq!(harness.collect()?.get("zombie_container_count", &hanging), Some(0.0));
    Ok(())
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (key, value) in [("configured_gpu_count", "-1"), ("services", "['']"), ("dialect", "'x'")] {
        let error = Harness::<Pai>::new(&format!("{key} = {value}")).err().expect(key);
        assert!(error.to_string().contains(key), "{error}");
    }
}
