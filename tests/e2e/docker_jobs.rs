//! `run --cidfile`, `limit` and `crunchstat` on real containers.

use std::process::{Command, Stdio};

use crate::support::binary::{Daemon, Running, gaugelet};
use crate::support::cgroups::Cgroup;
use crate::support::docker::{Container, Image, engine_url};
use crate::support::jobs::{Anywhere, BURN, Reports, ran};
use crate::support::runtimes::Podman;
use crate::support::{assert_near, eventually, needs, stdout_of, unique_name};

const HARD_LIMIT: (&str, &str) = ("memory.limit_in_bytes", "memory.max");

fn limit(target: &str, flags: &str) -> String {
    stdout_of(gaugelet(&["limit", target]).args(flags.split(' ')))
}

#[track_caller]
fn limit_in_vain(target: &str, flags: &str, cause: &str) -> String {
    ran(gaugelet(&["limit", target]).args(flags.split(' '))).expect(1, cause).stdout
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

/// Wraps a client's `run`, whose container holds 40 MiB until a sample has shown that.
fn assert_the_container_is_measured(client: &Command, options: &[&str]) {
    let reports = Reports::new();
    let mut command = gaugelet(&["run", "--summary", &reports.summary, "-o", &reports.lines, "--"]);
    command.arg(client.get_program()).args(client.get_args());
    command.envs(client.get_envs().filter_map(|(key, value)| Some((key, value?))));
    command.args(["run", "--rm", "--interactive", "--network=none", "--memory=200m"]).args(options);
    command.args([
        "sh",
        "-c",
        "exec 3<&0; dd if=/dev/zero bs=40M count=1 | read -r line <&3; exit 5",
    ]);
    let mut wrapper = Running(command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    eventually("the container's memory has been seen", || {
        reports.numbers("memory.stat rss").iter().any(|line| line[0] > 41e6).then_some(())
    });
    assert_eq!(wrapper.0.wait().unwrap().code(), Some(5));
    assert_eq!(reports.only_summary()["method"], "watched-container");
    assert_eq!(reports.figure("memory_limit_bytes"), 209_715_200.0);
}

#[test]
fn the_job_of_a_docker_run_or_a_podman_run_is_its_container() {
    let Some(podman) = Podman::start() else { return };
    let parent = Cgroup::new();
    let options = ["--pull=never", "--cgroup-parent", &parent.path, &podman.image];
    assert_the_container_is_measured(&podman.command(), &options);

    let image = Image::new();
    assert_the_container_is_measured(Command::new("nice").args(["-n", "1", "docker"]), &[&image.0]);
    let files = Reports::new();
    let cidfile = format!("--cidfile={}/cid", files.tree.root());
    assert_the_container_is_measured(&Command::new("docker"), &[&cidfile, &image.0]);
    assert!(files.tree.path("cid").exists());
}

#[test]
fn a_clients_limits_and_figures_are_not_passed_off_as_its_containers() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let place = Anywhere::new();
    let limited = ["run", "--memory", "32M", "docker", "run", "--rm", &image.0, "true"];
    ran(&mut place.gaugelet(&limited)).expect(125, "only the client of `docker run`");

    // In a script the client is known only once it runs. Its container ends three samples later.
    let reports = Reports::new();
    let script = format!(
        "samples() {{ grep -c rss {lines}; }}
        {{ until [ -e {root}/cid ]; do sleep 0.05; done
          seen=$(samples); until [ $(samples) -gt $((seen + 2)) ]; do sleep 0.05; done
        }} | docker run --cidfile {root}/cid --rm --interactive --network=none {image} head",
        lines = reports.lines,
        root = reports.tree.root(),
        image = image.0
    );
    ran(&mut place.gaugelet(&reports.run(&["--quiet", "--interval", "50ms"], &script)))
        .expect(0, "leave out the containers of `docker run`; --cidfile");
    assert_eq!(reports.only_summary()["engine_client"], "docker run");
}

#[test]
fn a_containers_limits_are_changed_through_the_engine() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let plain = image.run(&[], "sleep 600");
    let said = limit_in_vain(&plain.name, "--cpus 0.5 --memory 100M", "--force lowers it");
    assert!(said.contains("none -> 50000/100000 us (0.5 CPUs)"), "{said}");
    assert_eq!(limits_of(&plain), "512 50000 0 104857600 0");
    limit(&plain.id[..12], "--memory 100M --force");
    assert_eq!(plain.kernel(HARD_LIMIT, ("", "")), 104_857_600.0);
    assert_eq!(plain.inspect("{{.HostConfig.MemorySwap}}"), "104857600");
    // By its cgroup too, since the engine would undo a write to the files.
    limit(plain.v2_cgroup().to_str().unwrap(), "--cpus 1 --no-cpu-quota --memory 300M");
    assert_eq!(limits_of(&plain), "1024 -1 0 314572800 314572800");

    let bounded =
        image.run(&["--cpus", "1", "--memory", "100m", "--restart", "on-failure:3"], "sleep 600");
    let said = limit(&format!("docker:{}", bounded.name), "--cpus 0.25 --memory 500M");
    assert!(said.contains("(1 CPUs) -> 25000/100000 us"), "{said}");
    assert_eq!(limits_of(&bounded), "256 0 250000000 524288000 524288000");
    assert_eq!(bounded.kernel(HARD_LIMIT, ("", "")), 524_288_000.0);
    limit_in_vain(&bounded.name, "--memory 64M", "is 500.0 MiB, not 64.0 MiB");
    limit_in_vain(&bounded.name, "--cpus 9999", "it was made with --cpus");
    assert_eq!(limits_of(&bounded), "256 0 250000000 67108864 524288000");
    // Docker gave it as much swap as its first limit.
    let others = "{{with .HostConfig}}{{.MemorySwap}} {{.RestartPolicy.Name}} {{.RestartPolicy.MaximumRetryCount}}{{end}}";
    assert_eq!(bounded.inspect(others), format!("{} on-failure 3", 600 << 20));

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
