//! Real Docker containers, against the kernel's files and `docker stats`.

use std::fs;
use std::time::Duration;

use serde_json::Value;

use crate::support::binary::{Daemon, let_collection_age, once};
use crate::support::docker::{Container, Image, docker, engine_url, is_v1};
use crate::support::guests::PROBE;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{assert_has_lines, assert_near, eventually, needs, unique_name};

const MIB: f64 = 1_048_576.0;
const IDLE: &str = "exec sleep 600";

fn daemon(arguments: &[&str]) -> Daemon {
    Daemon::start(&[&["--docker", &engine_url()], arguments].concat())
}

fn statistics(daemon: &Daemon, container: &Container<'_>) -> Value {
    daemon.json(&format!("/monitor/statistics.json?container_id={}", container.id))[0]["statistics"]
        .take()
}

fn docker_stats(container: &Container<'_>, field: &str) -> String {
    docker(&["stats", "--no-stream", "--format", &format!("{{{{.{field}}}}}"), &container.id])
}

#[test]
fn a_burner_under_a_quota() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let burner = image.run(&["--cpus", "0.2", "--cpu-shares", "20480"], "while :; do :; done");
    let daemon = daemon(&[]);
    let sample = || {
        let_collection_age();
        let fields = statistics(&daemon, &burner);
        let field = |name: &str| fields[name].as_f64().unwrap();
        (field("timestamp"), field("cpus_user_time_secs") + field("cpus_system_time_secs"))
    };
    let kernel = burner.trace_cpu();
    let start = sample();
    let mut percents: Vec<f64> = (0..3)
        .map(|_| docker_stats(&burner, "CPUPerc").trim_end_matches('%').parse().unwrap())
        .collect();
    percents.sort_by(f64::total_cmp);
    let end = sample();
    let cpus = (end.1 - start.1) / (end.0 - start.0);
    kernel.assert_had_rate(cpus);
    assert!(cpus < 0.22, "{cpus}");
    // Docker takes its figure over a single second.
    assert_near(cpus * 100.0, percents[1], 0.25);

    // Frozen, its counters hold still, so both plugins must have the kernel's very numbers.
    docker(&["pause", &burner.id]);
    let (scrape, mesos) = (daemon.fresh_scrape(), statistics(&daemon, &burner));
    let (per_second, ticks) = if is_v1("cpuacct") { (1e9, 100.0) } else { (1e6, 1e6) };
    assert_eq!(
        scrape.value(&burner.series("container_cpu_usage_seconds_total")),
        burner.kernel(("cpuacct.usage", "cpu.stat"), ("", "usage_usec")) / per_second
    );
    for (family, field, expected) in [
        (
            "container_cpu_user_seconds_total",
            "cpus_user_time_secs",
            burner.kernel(("cpuacct.stat", "cpu.stat"), ("user", "user_usec")) / ticks,
        ),
        (
            "container_cpu_cfs_throttled_periods_total",
            "cpus_nr_throttled",
            burner.kernel(("cpu.stat", "cpu.stat"), ("nr_throttled", "nr_throttled")),
        ),
        (
            "container_cpu_cfs_throttled_seconds_total",
            "cpus_throttled_time_secs",
            burner.kernel(("cpu.stat", "cpu.stat"), ("throttled_time", "throttled_usec"))
                / per_second,
        ),
    ] {
        assert!(expected > 0.0);
        assert_eq!(scrape.value(&burner.series(family)), expected, "{family}");
        assert_near(mesos[field].as_f64().unwrap(), expected, 1e-12);
    }
    assert_eq!(mesos["cpus_limit"], 0.2);
    scrape.expect(
        &burner.label(),
        &[
            ("container_spec_cpu_quota", Some(20_000.0)),
            ("container_spec_cpu_shares", Some(20_480.0)),
        ],
    );
}

#[test]
fn a_holder_of_known_memory() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let holder = image.run(
        &["--memory", "128m", "--shm-size", "64m"],
        "head -c 50331648 /dev/zero >/dev/shm/held; exec sleep 600",
    );
    let daemon = daemon(&[]);
    eventually("it has written all", || {
        docker(&["top", &holder.id]).lines().last()?.ends_with("  sleep 600").then_some(())
    });
    // The kernel hands back its per-CPU charges when it likes, so usage is compared while it holds still.
    let usage = || holder.kernel(("memory.usage_in_bytes", "memory.current"), ("", ""));
    let (usage, scrape, mesos) = eventually("its usage holds still", || {
        let seen = (usage(), daemon.fresh_scrape(), statistics(&daemon, &holder));
        (seen.0 == usage()).then_some(seen)
    });
    assert_near(usage, 48.0 * MIB, 0.1);
    assert_eq!(scrape.value(&holder.series("container_memory_usage_bytes")), usage);
    assert_eq!(mesos["mem_rss_bytes"].as_f64(), Some(usage));
    let cache = holder.kernel(("memory.stat", "memory.stat"), ("total_cache", "file"));
    assert_near(scrape.value(&holder.series("container_memory_cache")), cache, 0.01);
    assert_near(mesos["mem_file_bytes"].as_f64().unwrap(), cache, 0.01);

    let shown = docker_stats(&holder, "MemUsage");
    let [used, limit] = [0, 1].map(|index| {
        shown.split(" / ").nth(index).unwrap().trim_end_matches("MiB").parse::<f64>().unwrap() * MIB
    });
    assert_near(scrape.value(&holder.series("container_memory_working_set_bytes")), used, 0.01);
    assert_eq!(scrape.value(&holder.series("container_spec_memory_limit_bytes")), limit);
    assert_eq!(mesos["mem_limit_bytes"].as_f64(), Some(limit));
    assert_eq!(
        scrape.value(&holder.series("container_threads")).to_string(),
        docker_stats(&holder, "PIDs")
    );
}

#[test]
fn one_is_started_and_one_removed_while_the_daemon_runs() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let old = image.run(&[], IDLE);
    let daemon = daemon(&["--interval", "1s"]);
    let (old_label, old_id) = (old.label(), old.id.clone());
    assert_eq!(daemon.scrape().value(&old.series("container_threads")), 1.0);

    let new = image.run(&["--memory", "32m"], IDLE);
    let scrape = daemon.fresh_scrape();
    assert_eq!(
        scrape.value(&format!(
            "container_spec_memory_limit_bytes{{{},image=\"{}\"}}",
            new.label(),
            image.0
        )),
        32.0 * MIB
    );
    assert_eq!(
        daemon.json(&format!("/monitor/statistics?container_id={}", new.id))[0]["executor_name"],
        new.name
    );

    drop(old);
    let scrape = daemon.fresh_scrape();
    let left = scrape.select(&format!("{{{old_label}}}"));
    assert_eq!(left.iter().map(|series| &series.name).collect::<Vec<_>>(), ["container_last_seen"]);
    assert!(!daemon.get("/monitor/statistics").contains(&old_id));
    assert_eq!(
        daemon.json(&format!("/monitor/history?container_id={old_id}"))[0]["finished"],
        true
    );
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(
        daemon.scrape().value(&format!("container_last_seen{{{old_label}}}")),
        left[0].value
    );
}

#[test]
fn renames_updates_health_restarts_and_oom_kills_show() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let daemon = daemon(&[]);
    let options = [
        "--health-cmd",
        "true",
        "--health-interval",
        "1s",
        "--restart",
        "always",
        "--memory",
        "32m",
        "--memory-swap",
        "32m",
    ];
    let mut container =
        image.run(&options, "until [ -e /stop ]; do sleep 0.1; done; busybox rm /stop");
    let wait_for = |container: &Container<'_>, family: &str, value: f64| {
        daemon.scrape_until(family, |scrape| scrape.get(&container.series(family)) == Some(value))
    };
    wait_for(&container, "container_health_state", 1.0);

    container.name = unique_name();
    docker(&["rename", &container.id, &container.name]);
    docker(&["update", "--cpus", "0.5", &container.id]);
    wait_for(&container, "container_spec_cpu_quota", 50_000.0);

    docker(&[
        "exec",
        &container.id,
        "sh",
        "-c",
        "dd if=/dev/zero of=/dev/null bs=64M count=1; true",
    ]);
    wait_for(&container, "container_oom_events_total", 1.0);

    docker(&["exec", "--detach", &container.id, "sh", "-c", ": >/stop"]);
    let scrape = wait_for(&container, "container_restarts_total", 1.0);
    assert_eq!(scrape.select(&container.series("container_last_seen")).len(), 1);
    let started =
        container.inspect("{{.State.StartedAt}}").parse::<jiff::Timestamp>().unwrap().as_second();
    wait_for(&container, "container_start_time_seconds", started as f64);
}

#[test]
fn each_network_namespace_is_reported_once() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let owner = image.run(&[], IDLE);
    let joined = image.run(&["--network", &format!("container:{}", owner.id)], IDLE);
    let on_host = image.run(&["--network", "host"], IDLE);
    let received = || {
        let counters =
            fs::read_to_string(format!("/proc/{}/net/dev", owner.inspect("{{.State.Pid}}")))
                .unwrap();
        counters
            .split_once("eth0:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let (before, scrape, after) =
        (received(), Scrape::parse(&once(&["--docker", &engine_url()])), received());
    let reported = scrape.value(&format!(
        "container_network_receive_bytes_total{{{},interface=\"eth0\"}}",
        owner.label()
    ));
    assert!((before..=after).contains(&reported), "{before} {reported} {after}");
    for container in [&joined, &on_host] {
        scrape.expect(
            &container.label(),
            &[("container_threads", Some(1.0)), ("container_network_receive_bytes_total", None)],
        );
    }
}

#[test]
fn labels_are_exported_by_allow_list_and_secrets_by_grant() {
    if !needs::docker() {
        return;
    }
    let (image, tree) = (Image::new(), Tree::empty());
    let (granted_mount, other_mount) =
        (format!("{}:/data", tree.root()), format!("{}:/other", tree.root()));
    let container = image.run(
        &[
            "-l",
            "team.name=a\"b\\c\nd",
            "-l",
            "team_name=second",
            "-l",
            "tier=1",
            "-e",
            "JOB_ID=7",
            "-e",
            "TOKEN=secret",
            "-v",
            &granted_mount,
            "-v",
            &other_mount,
        ],
        IDLE,
    );
    let url = engine_url();
    let extra_labels = |setting: &str| {
        let scrape = Scrape::parse(&once(&["--docker", &url, "--set", setting]));
        let labels = scrape.select(&container.series("container_threads"))[0].labels.iter();
        labels
            .filter(|(name, _)| name.starts_with("container_"))
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
    };
    assert_eq!(extra_labels("containers.env=JOB_ID"), ["container_env_job_id=7"]);
    assert_eq!(extra_labels("containers.labels=tier"), ["container_label_tier=1"]);
    assert_eq!(
        extra_labels("containers.labels=*"),
        ["container_label_team_name=a\"b\\c\nd", "container_label_tier=1"]
    );

    let config = tree.write(
        "config.toml",
        "plugins.probe.grants = { env = ['*'], mounts = ['*'], commands = false, labels = ['tier'] }",
    );
    let lines =
        once(&["--docker", &url, "--plugin", &PROBE, "--config", &config, "--format", "text"]);
    let own: String = lines
        .lines()
        .filter(|line| line.split(' ').next().unwrap().contains(&container.id))
        .map(|line| format!("{}\n", line.split_once(' ').unwrap().1))
        .collect();
    assert_has_lines(
        &own,
        &[
            "env.JOB_ID=7",
            &format!("mount./data={}", tree.root()),
            "label.tier=1",
            "container.state=running",
            "network.host=false",
        ],
    );
    assert!(!["secret", "/other", "command."].iter().any(|hidden| own.contains(hidden)), "{own}");
}
