//! `run --cidfile`, `limit` and `crunchstat` on real containers.

use crate::support::binary::{Daemon, gaugelet};
use crate::support::docker::{Container, Image, engine_url};
use crate::support::jobs::{BURN, Reports, ran};
use crate::support::{assert_near, needs, stdout_of, unique_name};

const HARD_LIMIT: (&str, &str) = ("memory.limit_in_bytes", "memory.max");

fn limit(target: &str, flags: &str) -> String {
    stdout_of(gaugelet(&["limit", target]).args(flags.split(' ')))
}

fn limits_of(container: &Container<'_>) -> String {
    container.inspect("{{with .HostConfig}}{{.CpuShares}} {{.CpuQuota}} {{.NanoCpus}} {{.MemoryReservation}} {{.Memory}}{{end}}")
}

#[test]
fn a_cid_file_names_the_container_to_measure() {
    if !needs::docker() {
        return;
    }
    let (image, reports) = (Image::new(), Reports::new());
    let cidfile = reports.tree.path("cid").display().to_string();
    let script = format!(
        "exec docker run --rm --cidfile {cidfile} --memory 200m {} sh -c 'dd if=/dev/zero bs=40M count=1 | (ulimit -t 2; {BURN}); exit 5'",
        image.0
    );
    let flags = ["--cidfile", &cidfile, "--set", "crunchstat.dialect=current"];
    ran(&mut gaugelet(&reports.run(&flags, &script))).expect(5, "watched-container");
    let id = std::fs::read_to_string(&cidfile).unwrap();
    assert!(reports.only_summary()["cgroup"].as_str().unwrap().contains(&id));
    assert_near(reports.figure("cpu_seconds"), 2.0, 0.3);
    assert_near(reports.figure("memory_peak_without_cache_bytes"), 42e6, 0.1);
    assert_eq!(reports.figure("memory_limit_bytes"), 209_715_200.0);
    // The container's own namespace, in which next to nothing has been sent.
    assert!(reports.numbers("net:eth0 ").last().unwrap()[0] < 10_000.0);

    let never = format!("{cidfile}.never");
    ran(&mut gaugelet(&["run", "--cidfile", &never, "false"]))
        .expect(1, "never named a running container");
}

#[test]
fn a_containers_limits_are_changed_through_the_engine() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let plain = image.run(&[], "sleep 600");
    let said = limit(&plain.name, "--cpus 0.5 --memory 100M");
    assert!(
        said.contains("none -> 50000/100000 us (0.5 CPUs)") && said.contains("--force"),
        "{said}"
    );
    assert_eq!(limits_of(&plain), "512 50000 0 104857600 0");
    limit(&plain.id[..12], "--memory 100M --force");
    assert_eq!(plain.kernel(HARD_LIMIT, ("", "")), 104_857_600.0);
    // By its cgroup too, since the engine would undo a write to the files.
    limit(plain.v2_cgroup().to_str().unwrap(), "--cpus 1 --no-cpu-quota --memory 300M");
    assert_eq!(limits_of(&plain), "1024 -1 0 314572800 314572800");

    let bounded = image.run(&["--cpus", "1", "--memory", "100m"], "sleep 600");
    let said = limit(&format!("docker:{}", bounded.name), "--cpus 0.25 --memory 500M");
    assert!(said.contains("(1 CPUs) -> 25000/100000 us"), "{said}");
    assert_eq!(limits_of(&bounded), "256 0 250000000 524288000 524288000");
    assert_eq!(bounded.kernel(HARD_LIMIT, ("", "")), 524_288_000.0);
    limit(&bounded.name, "--memory 64M");
    assert_eq!(limits_of(&bounded), "256 0 250000000 67108864 524288000");

    ran(&mut gaugelet(&["limit", &format!("docker:{}", unique_name()), "--cpus", "1"]))
        .expect(1, "no container");
}

#[test]
fn serve_gives_a_containers_cpu_and_temporary_space_for_each_interval() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let script = format!("dd if=/dev/zero of=/tmp/file bs=1M count=3; {BURN}");
    let container = image.run(&["--cpus", "0.2", "--tmpfs", "/tmp:size=8m"], &script);
    let daemon =
        Daemon::start(&["--docker", &engine_url(), "--plugin", "crunchstat", "--interval", "2s"]);
    let scrape = daemon.scrape_until("it has had a whole interval at its quota", |scrape| {
        let figure = |name: &str| scrape.get(&container.series(&format!("crunchstat_{name}")));
        let cpus = || {
            Some(
                (figure("cpu_user_delta_seconds")? + figure("cpu_system_delta_seconds")?)
                    / figure("interval_seconds")?,
            )
        };
        cpus().is_some_and(|cpus| (cpus - 0.2).abs() < 0.02)
    });
    scrape.expect(
        &container.label(),
        &[
            ("crunchstat_temp_used_bytes", Some(3_145_728.0)),
            ("crunchstat_temp_size_bytes", Some(8_388_608.0)),
        ],
    );
    assert!(scrape.value(&container.series("crunchstat_network_transmit_delta_bytes")) < 10_000.0);
}
