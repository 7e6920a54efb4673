//! Beside a real cAdvisor, on the same live containers.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};

use crate::support::binary::{Daemon, Running};
use crate::support::docker::{Image, docker, engine_url};
use crate::support::scrape::{Scrape, Series};
use crate::support::{eventually, in_namespaces, needs};

/// A series by its name and the labels that it has a value for.
type Values = BTreeMap<String, f64>;

fn values(scrape: &Scrape, names: &[&str]) -> Values {
    let is_compared = |series: &&Series| {
        series.name.starts_with("machine_")
            || series.labels.get("name").is_some_and(|name| names.contains(&name.as_str()))
    };
    let each = scrape.select("{}").into_iter().filter(is_compared).map(|series| {
        let labels: Vec<_> = series.labels.iter().filter(|(_, value)| !value.is_empty()).collect();
        (format!("{} {labels:?}", series.name), series.value)
    });
    each.collect()
}

fn family(series: &str) -> &str {
    series.split(' ').next().unwrap()
}

/// Each exception is one of the documented differences.
fn agrees(series: &str, theirs: f64, ours: Option<f64>) -> bool {
    match (family(series), ours) {
        ("container_last_seen", Some(ours)) => (ours - theirs).abs() < 30.0,
        // Before 0.50 this was the creation time.
        ("container_start_time_seconds", Some(ours)) => (0.0..30.0).contains(&(ours - theirs)),
        (_, Some(ours)) => (ours - theirs).abs() <= theirs.abs() * 1e-9,
        // It has a zero where there is no reading.
        (_, None) => theirs == 0.0,
    }
}

#[test]
fn every_family_that_both_export_agrees() {
    let Some(program) = needs::client("cadvisor/usr/bin/cadvisor").filter(|_| needs::docker())
    else {
        return;
    };
    let image = Image::new();
    let work = "busybox ping -c 2 -i 0.2 $(busybox hostname -i); dd if=/dev/urandom of=/dev/shm/data bs=1M count=20; sleep 600 & : >/dev/shm/done; while :; do :; done";
    let limits = [
        "--cpus",
        "0.2",
        "--cpu-shares",
        "512",
        "--memory",
        "64m",
        "--pids-limit",
        "50",
        "--label",
        "com.example.team=ml",
    ];
    let (busy, plain) = (image.run(&limits, work), image.run(&[], "exec sleep 600"));
    docker(&["exec", &busy.id, "sh", "-c", "until [ -e /dev/shm/done ]; do sleep 0.1; done"]);
    // So that their counters hold still.
    docker(&["pause", &busy.id, &plain.id]);

    let mut command = Command::new(program);
    command.args([
        "--listen_ip=127.0.0.1",
        "--docker_only",
        "--housekeeping_interval=1s",
        "--allow_dynamic_housekeeping=false",
        "--disable_metrics=percpu,sched,tcp,udp,advtcp,hugetlb,memory_numa,cpu_topology,referenced_memory,resctrl,accelerator",
        &format!("--docker={}", engine_url()),
    ]);
    // With no network but its own loopback, it can ask no cloud's metadata service.
    let cadvisor = Running(
        in_namespaces(&["--net"], "ip link set lo up", &command)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let daemon = Daemon::start(&["--docker", &engine_url(), "--set", "containers.labels=*"]);

    let (names, mut tries) = ([busy.name.as_str(), plain.name.as_str()], 0);
    let compared: BTreeSet<String> = eventually("cAdvisor has both containers", || {
        let mut curl = Command::new("nsenter");
        curl.args([
            "--net",
            "--target",
            &cadvisor.0.id().to_string(),
            "curl",
            "--silent",
            "--noproxy",
            "*",
            "http://127.0.0.1:8080/metrics",
        ]);
        let text = String::from_utf8(curl.output().unwrap().stdout).unwrap();
        let untimed = text.lines().filter_map(|line| {
            let (series, rest) = line.rsplit_once("} ")?;
            Some(format!("{series}}} {}\n", rest.split(' ').next()?))
        });
        let theirs = Scrape::parse(&untimed.collect::<String>());
        [&busy, &plain].iter().try_for_each(|container| {
            theirs.get(&container.series("container_memory_rss")).map(drop)
        })?;
        let (theirs, ours) = (values(&theirs, &names), values(&daemon.fresh_scrape(), &names));
        let our_families: BTreeSet<_> = ours.keys().map(|series| family(series)).collect();
        let shared = theirs.iter().filter(|(series, _)| our_families.contains(family(series)));
        let differing: Vec<_> = shared
            .clone()
            .map(|(series, value)| (series, *value, ours.get(series).copied()))
            .filter(|(series, theirs, ours)| !agrees(series, *theirs, *ours))
            .collect();
        // Its samples lag, and the kernel hands back cached charges when it likes.
        tries += 1;
        assert!(differing.is_empty() || tries < 20, "{differing:#?}");
        differing.is_empty().then(|| shared.map(|(series, _)| family(series).to_owned()).collect())
    });
    assert!(compared.len() >= 35, "{compared:#?}");
}
