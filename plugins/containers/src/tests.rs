//! The plugin on a made-up machine, through the SDK's harness.

use std::time::Duration;

use gaugelet_sdk::Result;
use gaugelet_sdk::testing::{Collected, Given, Harness};

use crate::Containers;

const MIB: f64 = 1_048_576.0;
const WEB: &[(&str, &str)] = &[("name", "web")];

#[test]
fn both_cgroup_versions_give_seconds_and_the_working_set() -> Result<()> {
    let mut harness = Harness::<Containers>::new("")?;
    harness
        .container("v1")
        .set("cgroup1.cpuacct:cpuacct.usage", "", 4_500_000_000_u64)
        .set("cgroup1.cpuacct:cpuacct.stat", "user", 325)
        .set("cgroup1.cpu:cpu.cfs_quota_us", "", 50_000)
        .set("cgroup1.cpu:cpu.stat", "throttled_time", 250_000_000)
        .set("cgroup1.memory:memory.usage_in_bytes", "", 100.0 * MIB)
        .set("cgroup1.memory:memory.stat", "inactive_file", 5.0 * MIB)
        .set("cgroup1.memory:memory.stat", "total_inactive_file", 30.0 * MIB);
    harness
        .container("v2")
        .set("cgroup2:cpu.stat", "usage_usec", 4_500_000)
        .set("cgroup2:cpu.stat", "user_usec", 3_250_000)
        .set("cgroup2:cpu.max", "#0", 50_000)
        .set("cgroup2:cpu.stat", "throttled_usec", 250_000)
        .set("cgroup2:memory.current", "", 100.0 * MIB)
        .set("cgroup2:memory.stat", "inactive_file", 30.0 * MIB);
    let collected = harness.collect()?;
    for name in ["v1", "v2"] {
        for (family, expected) in [
            ("container_cpu_usage_seconds_total", 4.5),
            ("container_cpu_user_seconds_total", 3.25),
            ("container_cpu_cfs_throttled_seconds_total", 0.25),
            ("container_spec_cpu_quota", 50_000.0),
            ("container_memory_usage_bytes", 100.0 * MIB),
            ("container_memory_working_set_bytes", 70.0 * MIB),
        ] {
            assert_eq!(collected.get(family, &[("name", name)]), Some(expected), "{name} {family}");
        }
    }
    Ok(())
}

#[test]
fn disks_go_by_name_and_loopback_is_left_out() -> Result<()> {
    let mut harness = Harness::<Containers>::new("")?;
    harness.machine().set_in_row("machine:disks", "8:0", "name", "sda");
    harness
        .container("web")
        .set_in_row("cgroup2:io.stat", "8:0", "rbytes", 4096)
        .set_in_row("cgroup2:io.stat", "8:0", "wbytes", 8192)
        .set_in_row("network:interfaces", "eth0", "rx_bytes", 700)
        .set_in_row("network:interfaces", "lo", "rx_bytes", 900);
    let collected = harness.collect()?;
    let disk = [("name", "web"), ("device", "/dev/sda")];
    assert_eq!(collected.get("container_fs_reads_bytes_total", &disk), Some(4096.0));
    assert_eq!(collected.get("container_fs_writes_bytes_total", &disk), Some(8192.0));
    let received = "container_network_receive_bytes_total";
    assert_eq!(collected.get(received, &[("interface", "eth0")]), Some(700.0));
    assert_eq!(collected.count(received), 1);
    Ok(())
}

#[test]
fn no_limit_is_zero_but_an_unknown_figure_has_no_series() -> Result<()> {
    let mut harness = Harness::<Containers>::new("")?;
    harness.container("free").memory(MIB).memory_limit(Given::Unlimited);
    harness
        .container("unreadable")
        .memory(MIB)
        .set("cgroup2:memory.stat", "inactive_file", Given::Failed)
        .memory_limit(Given::Failed);
    harness.container("rootless").memory(MIB).share("cgroup2:memory.current");
    let collected = harness.collect()?;
    for (name, expected) in [
        ("free", [Some(MIB), Some(MIB), Some(0.0)]),
        ("unreadable", [Some(MIB), None, None]),
        ("rootless", [None; 3]),
    ] {
        let found = [
            "container_memory_usage_bytes",
            "container_memory_working_set_bytes",
            "container_spec_memory_limit_bytes",
        ]
        .map(|family| collected.get(family, &[("name", name)]));
        assert_eq!(found, expected, "{name}");
    }
    Ok(())
}

#[test]
fn a_restarted_container_begins_its_cpu_time_anew_and_keeps_its_oom_count() -> Result<()> {
    let mut harness = Harness::<Containers>::new("")?;
    harness.container("web").cpu_seconds(90.0).set("cgroup2:memory.events", "oom_kill", 2);
    harness.collect()?;
    harness.container("web").end();
    harness.container("web").cpu_seconds(1.0).set("cgroup2:memory.events", "oom_kill", 1);
    let collected = harness.collect()?;
    assert_eq!(collected.get("container_cpu_usage_seconds_total", WEB), Some(1.0));
    assert_eq!(collected.get("container_oom_events_total", WEB), Some(3.0));
    assert_eq!(collected.count("container_cpu_usage_seconds_total"), 1);
    Ok(())
}

#[test]
fn an_ended_container_leaves_its_last_seen_time_for_a_while() -> Result<()> {
    let mut harness = Harness::<Containers>::new("keep_last_seen = '1m'")?;
    harness.container("web").memory(MIB);
    let seen_at = harness.collect()?.get("container_last_seen", WEB).ok_or("it was not seen")?;
    assert_eq!(harness.collect()?.get("container_last_seen", WEB), Some(seen_at + 10.0));

    harness.container("web").end();
    assert_eq!(harness.collect()?.get("container_memory_usage_bytes", WEB), None);
    for (seconds, expected) in [(59, Some(seen_at + 10.0)), (2, None)] {
        let collected = harness.collect_after(Duration::from_secs(seconds))?;
        assert_eq!(collected.get("container_last_seen", WEB), expected);
    }
    Ok(())
}

#[test]
fn only_listed_labels_are_exported() -> Result<()> {
    let mut harness = Harness::<Containers>::new("labels = ['com.example.*']")?;
    harness.grant_labels("com.example.*").grant_labels("tier");
    harness.container("web").memory(MIB).label("com.example.cost-centre", "42").label("tier", "db");
    let collected = harness.collect()?;
    let usage = |label| collected.get("container_memory_usage_bytes", &[label]);
    assert_eq!(usage(("container_label_com_example_cost_centre", "42")), Some(MIB));
    assert_eq!(usage(("container_label_tier", "db")), None);
    Ok(())
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (key, value) in [("keep_last_seen", "'soon'"), ("disk_space", "'yes'"), ("labels", "1")] {
        let error = Harness::<Containers>::new(&format!("{key} = {value}")).err().expect(key);
        assert!(error.to_string().contains(key), "{error}");
    }
}

const RESTARTS: &str = "container_restarts_total";
const WAITING: &str = "docker:restarting";

#[test]
fn the_totals_begin_at_zero_count_what_no_scrape_saw_and_outlast_a_restart() -> Result<()> {
    let totals = |collected: &Collected, reason| {
        let cpu = |is_final| {
            let labels = [("reason", reason), ("final", is_final)];
            collected.get("container_ended_cpu_seconds_total", &labels)
        };
        [collected.get("container_ended_total", &[("reason", reason)]), cpu("true"), cpu("false")]
    };
    let mut harness = Harness::<Containers>::new("")?;
    assert_eq!(totals(&harness.collect()?, "oom"), [Some(0.0); 3]);

    harness.container("a").cpu_seconds(1.5).oom_kill();
    harness.container("b").cpu_seconds(2.0).oom_kill();
    harness.container("c").cpu_seconds(4.0).vanish();
    harness.container("hidden").cpu_seconds(8.0).attribute("left_out", "true").end();
    harness.container("pause").attribute("pod.name", "web").cpu_seconds(16.0).end();
    harness.cgroup("/plain").cpu_seconds(32.0).end();
    harness.collect()?;
    harness.restart()?;
    let collected = harness.collect()?;
    assert_eq!(totals(&collected, "oom"), [Some(2.0), Some(3.5), Some(0.0)]);
    assert_eq!(totals(&collected, "unknown"), [Some(1.0), Some(0.0), Some(4.0)]);
    Ok(())
}

#[test]
fn a_restart_count_stays_between_runs_and_goes_when_none_follows() -> Result<()> {
    let mut harness = Harness::<Containers>::new("keep_last_seen = '1m'")?;
    let web = harness.container("web").attribute("container.restart_policy", "always");
    web.attribute("container.restarts", "0");
    harness.container("once").attribute("container.restarts", "0");
    assert_eq!(harness.collect()?.count(RESTARTS), 2);

    harness.container("web").end();
    harness.container("once").end();
    let collected = harness.collect()?;
    assert_eq!((collected.get(RESTARTS, WEB), collected.count(RESTARTS)), (Some(0.0), 1));

    let id = format!("{:0<64}", "776562");
    harness.machine().set_in_row(WAITING, &id, "restarts", 1);
    let collected = harness.collect_after(Duration::from_secs(600))?;
    assert_eq!(collected.get(RESTARTS, &[("id", &format!("/docker/{id}"))]), Some(1.0));

    harness.machine().remove_rows(WAITING);
    assert_eq!(harness.collect_after(Duration::from_secs(61))?.count(RESTARTS), 0);
    Ok(())
}

#[test]
fn a_burst_of_short_containers_is_bounded_and_pushes_out_no_other() -> Result<()> {
    let mut harness = Harness::<Containers>::new("")?;
    harness.container("web").attribute("container.restarts", "2");
    harness.collect()?;
    harness.container("web").end();
    harness.collect()?;
    for number in 0..2100 {
        let short = harness.container(&format!("short-{number}-"));
        short.attribute("container.restart_policy", "on-failure");
        short.attribute("container.restarts", "0").end();
    }
    let collected = harness.collect()?;
    assert!(collected.get("container_last_seen", WEB).is_some());
    assert_eq!(collected.get(RESTARTS, WEB), Some(2.0));
    // The others are `web`, `/` and `/docker`.
    assert_eq!(collected.count("container_last_seen"), 1003);
    assert_eq!(collected.count(RESTARTS), 2000);
    Ok(())
}

#[test]
fn only_final_cpu_time_is_kept_and_only_if_asked_for() -> Result<()> {
    let usage = "container_cpu_usage_seconds_total";
    for (settings, expected) in [("", None), ("keep_cpu_time = true", Some(4.0))] {
        let mut harness = Harness::<Containers>::new(settings)?;
        harness.container("web").cpu_seconds(1.0).memory(MIB);
        harness.container("lost").cpu_seconds(1.0);
        harness.collect()?;
        harness.container("web").cpu_seconds(4.0).exit(0);
        harness.container("lost").vanish();
        for _scraper in 0..2 {
            let collected = harness.collect()?;
            assert_eq!(collected.get(usage, WEB), expected);
            assert_eq!(collected.get(usage, &[("name", "lost")]), None);
            assert_eq!(collected.get("container_memory_usage_bytes", WEB), None);
        }
        assert_eq!(harness.collect_after(Duration::from_secs(300))?.get(usage, WEB), None);
    }
    Ok(())
}
