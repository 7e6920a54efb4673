//! The plugin on a made-up machine, through the SDK's harness.

use gaugelet_sdk::Result;
use gaugelet_sdk::testing::{Given, Harness, MadeUp};

use crate::Crunchstat;

const CURRENT: &str = "dialect = 'current'\nprefix = ''";

/// The workload of a `gaugelet run`.
fn job(harness: &mut Harness<Crunchstat>) -> &mut MadeUp {
    harness.cgroup("/job").attribute("watch", "started")
}

fn set_cpu(workload: &mut MadeUp, user: impl Into<Given>, system: impl Into<Given>) {
    workload.set("cgroup2:cpu.stat", "user_usec", user);
    workload.set("cgroup2:cpu.stat", "system_usec", system);
}

fn set_disk(workload: &mut MadeUp, written: u64, read: u64) {
    workload
        .set("cgroup2:io.stat", "#lines", 1)
        .set_in_row("cgroup2:io.stat", "8:0", "wbytes", written)
        .set_in_row("cgroup2:io.stat", "8:0", "rbytes", read);
}

#[test]
fn the_classic_lines_give_a_percentage_of_all_cpus_even_from_zero() -> Result<()> {
    let mut harness = Harness::<Crunchstat>::new("")?;
    job(&mut harness)
        .set("cgroup1.cpuset:cpuset.cpus", "#count", 4)
        .set("cgroup1.cpuacct:cpuacct.stat", "user", 0)
        .set("cgroup1.cpuacct:cpuacct.stat", "system", 0)
        .set("cgroup1.memory:memory.stat", "rss", 5000)
        .set("cgroup1.memory:memory.stat", "total_rss", 9000);
    assert_eq!(
        harness.collect()?.lines,
        [
            "crunchstat: Using cgroup /job",
            "crunchstat: cpuset.cpus 4",
            "crunchstat: memory.stat rss 5000",
        ]
    );
    // Four CPUs have 4,000 ticks in 10 s, and a percentage is rounded down.
    job(&mut harness).set("cgroup1.cpuacct:cpuacct.stat", "user", 1990);
    job(&mut harness).set("cgroup1.cpuacct:cpuacct.stat", "system", 400);
    assert_eq!(
        harness.collect()?.lines,
        [
            "crunchstat: cpuacct.stat user 49",
            "crunchstat: cpuacct.stat sys 10",
            "crunchstat: memory.stat rss 5000",
        ]
    );
    Ok(())
}

#[test]
fn the_current_lines_give_totals_and_their_growth() -> Result<()> {
    let mut harness = Harness::<Crunchstat>::new(CURRENT)?;
    let id = job(&mut harness).id();
    job(&mut harness)
        .attribute("network.owner", &id.to_string())
        .set("cgroup2:cpu.max", "#0", 150_000)
        .set("cgroup2:cpu.max", "#1", 100_000)
        .set("cgroup2:memory.current", "", 9000)
        .set("cgroup2:memory.swap.current", "", 0)
        .set("cgroup2:memory.stat", "pgmajfault", 27);
    let mut lines = Vec::new();
    for scale in [1, 3] {
        let job = job(&mut harness);
        set_cpu(job, scale * 1_250_000, scale * 500_000);
        set_disk(job, scale * 100, scale * 200);
        for interface in ["eth0", "lo"] {
            job.set_in_row("network:interfaces", interface, "tx_bytes", scale * 10);
            job.set_in_row("network:interfaces", interface, "rx_bytes", scale * 20);
        }
        lines = harness.collect()?.lines;
    }
    assert_eq!(
        lines,
        [
            "mem 0 swap 27 pgmajfault 9000 rss",
            "cpu 3.7500 user 1.5000 sys 1.50 cpus -- interval 10.0000 seconds 2.5000 user 1.0000 sys",
            "blkio:8:0 300 write 600 read -- interval 10.0000 seconds 200 write 400 read",
            "net:eth0 30 tx 60 rx -- interval 10.0000 seconds 20 tx 40 rx",
        ]
    );
    Ok(())
}

#[test]
fn a_failed_reading_loses_no_growth_and_a_reset_gives_none() -> Result<()> {
    let mut harness = Harness::<Crunchstat>::new("")?;
    for (user_usec, expected) in [
        (Given::from(5_000_000), [None, None]),
        (Given::Failed, [None, None]),
        (8_000_000.into(), [Some(3.0), Some(20.0)]),
        (1_000_000.into(), [None, None]),
        (1_500_000.into(), [Some(0.5), Some(10.0)]),
    ] {
        set_cpu(harness.container("web"), user_usec.clone(), 0);
        let collected = harness.collect()?;
        let found = ["crunchstat_cpu_user_delta_seconds", "crunchstat_interval_seconds"]
            .map(|family| collected.get(family, &[("name", "web")]));
        assert_eq!(found, expected, "at {user_usec:?}");
    }
    Ok(())
}

#[test]
fn an_ancestors_figures_stand_in_only_for_a_cgroup_that_was_pointed_at() -> Result<()> {
    for (watch, expected) in [("existing", &["mem 9000 rss"][..]), ("started", &[])] {
        let mut harness = Harness::<Crunchstat>::new(CURRENT)?;
        job(&mut harness).attribute("watch", watch).memory(9000.0).share("cgroup2:memory.current");
        assert_eq!(harness.collect()?.lines, expected, "{watch}");
    }
    Ok(())
}

#[test]
fn each_memory_threshold_is_told_once() -> Result<()> {
    let mut harness = Harness::<Crunchstat>::new(CURRENT)?;
    for (rss, percents) in [(899, &[][..]), (900, &[90]), (100, &[]), (995, &[95, 99]), (999, &[])]
    {
        job(&mut harness).memory(rss.into()).memory_limit(1000);
        let notice =
            |percent| format!("Container using over {percent}% of memory (rss {rss}/1000 bytes)");
        assert_eq!(harness.collect()?.notices, percents.iter().map(notice).collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn an_ended_job_has_its_totals_and_peaks_told_once() -> Result<()> {
    let mut harness = Harness::<Crunchstat>::new(CURRENT)?;
    job(&mut harness)
        .set("cgroup2:cpuset.cpus.effective", "#count", 2)
        .set("cgroup2:memory.swap.current", "", 0)
        .memory(759.0)
        .memory_limit(1000);
    set_cpu(job(&mut harness), 1_000_000, 0);
    set_disk(job(&mut harness), 100, 200);
    harness.collect()?;
    set_cpu(job(&mut harness), 2_500_000, 250_000);
    job(&mut harness).memory(10.0).remove_rows("cgroup2:io.stat").end();
    assert_eq!(
        harness.collect()?.notices,
        [
            "Total CPU usage was 2.500000 user and 0.250000 sys on 2.00 CPUs",
            "Total disk I/O on 8:0 was 100 bytes written and 200 bytes read",
            "Maximum container memory rss usage was 75%, 759/1000 bytes",
        ]
    );
    assert!(harness.collect()?.notices.is_empty());
    Ok(())
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (key, value) in [("thresholds", "['101']"), ("thresholds", "['0']"), ("memory_limit", "0")]
    {
        let error = Harness::<Crunchstat>::new(&format!("{key} = {value}")).err().expect(key);
        assert!(error.to_string().contains(key), "{error}");
    }
}

#[test]
fn a_container_that_no_sample_saw_has_totals_and_no_peak_of_memory() -> Result<()> {
    let mut harness = Harness::<Crunchstat>::new("")?;
    let short = harness.container("short");
    set_cpu(short, 1_500_000, 250_000);
    short.set("cgroup2:memory.stat", "anon", 4096).set("cgroup2:memory.stat", "file", 8192).end();
    assert_eq!(
        harness.collect()?.notices,
        ["short: Total CPU usage was 1.500000 user and 0.250000 sys"]
    );
    Ok(())
}
