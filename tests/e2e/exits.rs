//! Each run of a container reaches plugins with its own exit, and a crash loop has one restart count.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::binary::Daemon;
use crate::support::cgroups::Cgroup;
use crate::support::docker::{Image, docker, engine_url};
use crate::support::guests::PROBE;
use crate::support::jobs::ran;
use crate::support::prometheus::Prometheus;
use crate::support::runtimes::{Containerd, Podman};
use crate::support::scripted_engine::{Fault, ScriptedEngine};
use crate::support::{eventually, needs, stdout_of, unique_name};

/// Every plugin may see this label.
const PROJECT: &str = "com.docker.compose.project";
const HOG: &str = "sleep 0.2; exec dd if=/dev/zero of=/dev/null bs=200M";
/// Overflows the shell's stack, for a real segmentation fault.
const OVERFLOW: &str = "sleep 0.2; ulimit -c 0; ulimit -s 256; again() { again; }; again";
/// The first run exits with 1, the second with 2, and so on.
const COUNT_RUNS: &str = "sleep 0.2; echo >>/runs; exit $(busybox wc -l </runs)";

type Attributes = BTreeMap<String, String>;

fn serve(arguments: &[&str]) -> Daemon {
    Daemon::start(&[arguments, &["--plugin", &PROBE]].concat())
}

/// Waits until the probe has had `count` endings with this attribute, and returns them oldest first.
#[track_caller]
fn endings(daemon: &Daemon, (name, value): (&str, &str), count: usize) -> Vec<Attributes> {
    eventually(&format!("{count} have ended with {name}={value}"), || {
        daemon.scrape();
        let mut by_number = BTreeMap::<u64, Attributes>::new();
        for line in daemon.get("/probe").lines() {
            if let ["ended", number, _path, pair] = line.splitn(4, ' ').collect::<Vec<_>>()[..]
                && let Some((name, value)) = pair.split_once('=')
            {
                let attributes = by_number.entry(number.parse().unwrap()).or_default();
                attributes.insert(name.to_owned(), value.to_owned());
            }
        }
        by_number.retain(|_, attributes| attributes.get(name).is_some_and(|own| own == value));
        (by_number.len() >= count).then(|| by_number.into_values().collect())
    })
}

/// The values of these attributes, with `-` for one that is missing.
fn values(attributes: &Attributes, names: &[&str]) -> String {
    let value = |name: &&str| attributes.get(*name).map_or("-", String::as_str);
    names.iter().map(value).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn exits(daemon: &Daemon, attribute: (&str, &str), count: usize) -> Vec<String> {
    let exit_of = |ending: &Attributes| {
        assert_eq!(ending["container.state"], "exited");
        values(ending, &["exit.code", "exit.reason", "exit.signal"])
    };
    endings(daemon, attribute, count).iter().map(exit_of).collect()
}

/// The count reaches `last` in one series, which every scrape has had since its first.
#[track_caller]
fn assert_restarts_rise(prometheus: &Prometheus, labels: &str, last: u32) {
    let series = format!("container_restarts_total{{{labels}}}");
    prometheus.query(&format!("{series} == {last}"));
    let [(_, increase)] = prometheus.query(&format!("increase({series}[1h])"))[..] else {
        panic!("{series} is several series");
    };
    assert!(increase >= f64::from(last), "{increase}");
    let times = |selector: &str| {
        let samples = prometheus.ask(&format!("{selector}[1h]"))[0]["values"].clone();
        samples.as_array().unwrap().iter().map(|sample| sample[0].clone()).collect::<Vec<Value>>()
    };
    let present = times(&series);
    // A scrape that came too late for the plugin says nothing.
    let scrapes = times(r#"container_last_seen{id="/"}"#);
    assert!(scrapes.windows(present.len()).any(|run| run == present), "{present:?} {scrapes:?}");
}

/// A script whose first run waits until `/go` exists, so that Prometheus sees the count at 0.
fn count_runs_after_go() -> String {
    format!("until [ -e /go ]; do sleep 0.1; done; {COUNT_RUNS}")
}

/// Removes the containers' cgroups once the daemon has read the events so far. In a made-up tree, no ending waits for them.
fn remove_cgroups(engine: &ScriptedEngine, daemon: &Daemon, ids: &[String]) {
    let name = unique_name();
    engine.send("start", &engine.add(&name));
    let marker = format!("container_threads{{name=\"{name}\"}}");
    daemon.scrape_until("the events are read", |scrape| scrape.get(&marker).is_some());
    ids.iter().for_each(|id| engine.tree.remove_cgroup(&format!("docker/{id}")));
}

#[test]
fn a_docker_container_that_is_removed_at_once_has_its_description_and_exit() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let daemon = serve(&["--docker", &engine_url()]);
    let label = format!("{PROJECT}=shop");
    let limits = ["--memory", "32m", "--memory-reservation", "16m", "--cpu-shares", "512"];
    for (script, code, expected) in [
        ("sleep 0.2", 0, "0 completed -"),
        ("sleep 0.2; exit 3", 3, "3 error -"),
        (OVERFLOW, 139, "139 signal 11"),
        (HOG, 137, "137 oom 9"),
    ] {
        let name = unique_name();
        let mut run = Command::new("docker");
        run.args(["run", "--rm", "--network=none", "--name", &name, "--label", &label]);
        run.args(limits).args(["--memory-swap", "32m", &image.0, "/bin/sh", "-c", script]);
        ran(&mut run).expect(code, "");
        assert_eq!(exits(&daemon, ("container.name", &name), 1), [expected]);
        let ending = &endings(&daemon, ("container.name", &name), 1)[0];
        assert_eq!(ending["container.image"], image.0);
        assert_eq!(ending[&format!("label.{PROJECT}")], "shop");
        let asked = ["memory_bytes", "memory_reservation_bytes", "cpu_shares"]
            .map(|limit| ending[&format!("container.{limit}")].as_str());
        assert_eq!(asked, ["33554432", "16777216", "512"]);
    }

    let killed = image.run(&["--network=none"], "exec sleep 600");
    docker(&["kill", &killed.id]);
    assert_eq!(exits(&daemon, ("container.name", &killed.name), 1), ["137 signal 9"]);
}

#[test]
fn dockers_crash_loop_has_an_exit_for_each_run_and_one_rising_count() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let daemon = serve(&["--docker", &engine_url(), "--plugin", "containers"]);
    let Some(prometheus) = Prometheus::scraping(&daemon) else { return };
    let options = ["--network=none", "--restart", "on-failure:4"];
    let container = image.run(&options, &count_runs_after_go());
    prometheus.query(&container.series("container_restarts_total"));
    docker(&["exec", "--detach", &container.id, "sh", "-c", ": >/go"]);
    let expected = [1, 2, 3, 4, 5].map(|code| format!("{code} error -"));
    assert_eq!(exits(&daemon, ("container.name", &container.name), 5), expected);
    // Docker counts a restart as soon as it decides on it, and there is none after the last run.
    let restarts = container.inspect("{{.RestartCount}}").parse().unwrap();
    assert_restarts_rise(&prometheus, &container.label(), restarts);
}

#[test]
fn podman_gives_each_run_its_exit_and_a_crash_loop_one_rising_count() {
    let Some(podman) = Podman::start() else { return };
    let daemon = serve(&["--docker", &podman.socket, "--plugin", "containers"]);
    let Some(prometheus) = Prometheus::scraping(&daemon) else { return };
    podman.run(&["--name", "loop", "--restart", "on-failure:2"], &count_runs_after_go());
    podman.run(&["--name", "hog", "--rm", "--memory", "32m", "--memory-swap", "32m"], HOG);
    podman.run(&["--name", "stopped"], "exec sleep 600");
    stdout_of(podman.command().args(["stop", "--time", "0", "stopped"]));
    prometheus.query(r#"container_restarts_total{name="loop"}"#);
    stdout_of(podman.command().args(["exec", "--detach", "loop", "sh", "-c", ": >/go"]));

    let exits_of = |name, count| exits(&daemon, ("container.name", name), count);
    assert_eq!(exits_of("hog", 1), ["137 oom 9"]);
    assert_eq!(exits_of("stopped", 1), ["137 signal 9"]);
    assert_eq!(exits_of("loop", 3), ["1 error -", "2 error -", "3 error -"], "{}", daemon.log());
    assert_restarts_rise(&prometheus, r#"name="loop""#, 2);
}

#[test]
fn containerd_gives_each_attempt_its_exit_and_a_crash_loop_one_rising_count() {
    let Some(containerd) = Containerd::start() else { return };
    let uid = "d3922967-14e1-4867-9388-461bac94b37e";
    let pod = containerd.run_pod("shop", "web-2", uid, json!({"app": "web"}));
    containerd.run(&pod, "app", 0, "exit 1");
    let mut arguments = vec!["--cri", &containerd.socket, "--plugin", "containers"];
    arguments.extend(["--set", "containers.labels=app", "--set", "containers.keep_last_seen=0s"]);
    let daemon = serve(&arguments);
    let Some(prometheus) = Prometheus::scraping(&daemon) else { return };
    prometheus.query(r#"container_restarts_total{container="app"}"#);
    let attempts = [(1, "sleep 0.2; exit 7", "7 error -"), (2, HOG, "137 oom 9")];
    for (attempt, script, expected) in attempts {
        let id = containerd.run(&pod, "app", attempt, script);
        assert_eq!(exits(&daemon, ("container.id", &id), 1), [expected]);
        let names = ["pod.name", "container.cpu_shares", "container.memory_bytes"];
        let ending = &endings(&daemon, ("container.id", &id), 1)[0];
        assert_eq!(values(ending, &names), "web-2 512 33554432");
    }
    assert_restarts_rise(&prometheus, r#"container="app""#, 2);
}

#[test]
fn a_rush_of_containers_that_are_gone_before_any_inspect_has_names_and_exits() {
    let engine = ScriptedEngine::new();
    let daemon = serve(&engine.arguments());
    let create = |number| {
        let id = engine.add(&format!("short-{number}"));
        engine.change(&id, |reply| reply["Config"]["Labels"][PROJECT] = "rush".into());
        engine.spoil(&format!("/containers/{id}/json"), Fault::NotFound);
        engine.send("create", &id);
        id
    };
    let ids: Vec<_> = (0..200).map(create).collect();
    daemon.scrape_until("they are seen", |scrape| scrape.select("container_threads").len() == 200);
    for (number, id) in ids.iter().enumerate() {
        engine.send_with("die", id, json!({"exitCode": number.to_string()}));
        engine.send("destroy", id);
    }
    remove_cgroups(&engine, &daemon, &ids);
    for ending in endings(&daemon, (&format!("label.{PROJECT}"), "rush"), 200) {
        assert_eq!(ending["container.name"], format!("short-{}", ending["exit.code"]));
        assert_eq!(ending["container.image"], "image:1");
    }
    let scrape = daemon.fresh_scrape();
    let ended = |reason| scrape.value(&format!("container_ended_total{{reason=\"{reason}\"}}"));
    // Of the 31 standard signals, 8 end no process.
    assert_eq!(["completed", "signal", "error", "unknown"].map(ended), [1.0, 23.0, 176.0, 0.0]);
}

#[test]
fn an_exit_comes_from_an_inspect_if_its_event_is_lost_or_a_label_replaces_its_code() {
    let engine = ScriptedEngine::new();
    let [lost, labelled, silent] = ["lost", "labelled", "silent"].map(|name| engine.add(name));
    engine.change(&labelled, |reply| reply["Config"]["Labels"]["exitCode"] = "0".into());
    let daemon = serve(&engine.arguments());
    let healthy = "container_health_state";
    daemon.scrape_until("they are described", |scrape| scrape.select(healthy).len() == 3);
    let now = jiff::Timestamp::now().to_string();
    let exit = |id: &str, code: u32| {
        let state =
            json!({"Status": "exited", "ExitCode": code, "StartedAt": now, "FinishedAt": now});
        engine.change(id, |reply| reply["State"] = state);
    };
    exit(&labelled, 5);
    engine.send_with("die", &labelled, json!({"exitCode": "5"}));
    exit(&lost, 6);
    exit(&silent, 7);
    engine.spoil(&format!("/containers/{silent}/json"), Fault::NotFound);
    engine.cut();
    // The new replies have no health.
    daemon.scrape_until("both are inspected again", |scrape| {
        scrape.select(healthy).iter().filter(|series| series.value == 1.0).count() == 1
    });
    for (id, name, expected) in [
        (labelled, "labelled", "5 error -"),
        (lost, "lost", "6 error -"),
        (silent, "silent", "- - -"),
    ] {
        engine.tree.remove_cgroup(&format!("docker/{id}"));
        assert_eq!(exits(&daemon, ("container.name", name), 1), [expected]);
    }
}

#[test]
fn an_exit_during_a_short_outage_comes_with_the_replay_of_the_events() {
    let engine = ScriptedEngine::new();
    let id = engine.add("restarted");
    let daemon = serve(&engine.arguments());
    engine.send("start", &id);
    let health = "container_health_state";
    engine.change(&id, |reply| reply["State"]["Health"]["Status"] = "unhealthy".into());
    engine.send("health_status: unhealthy", &id);
    daemon.scrape_until("an event has been read", |scrape| scrape.get(health) == Some(0.0));
    engine.spoil("/version", Fault::FailOnce);
    engine.cut();
    eventually("the engine is down", || daemon.log().contains("no Docker at").then_some(()));
    // An inspect shows no exit, as when the container has started again.
    engine.record("die", &id, json!({"exitCode": "3"}));
    remove_cgroups(&engine, &daemon, &[id]);
    assert_eq!(exits(&daemon, ("container.name", "restarted"), 1), ["3 error -"]);
}

#[test]
fn an_exit_that_comes_after_the_next_run_has_begun_is_waited_for() {
    if !needs::root() {
        return;
    }
    let (engine, parent) = (ScriptedEngine::new(), Cgroup::new());
    let id = engine.add("restarted");
    let config = format!("workloads.include = [{{ path = '{}/*' }}]", parent.path);
    let config = engine.tree.write("config.toml", config);
    let daemon = serve(&["--docker", &engine.url, "--config", &config, "--plugin", "containers"]);
    let series = r#"container_threads{name="restarted"}"#;
    let first_run = parent.child(&id);
    let process = first_run.occupy();
    daemon.scrape_until("the first run is seen", |scrape| scrape.get(series).is_some());
    drop((process, first_run));
    let second_run = parent.child(&id);
    let _process = second_run.occupy();
    assert_eq!(daemon.fresh_scrape().select(series).len(), 1);
    engine.send_with("die", &id, json!({"exitCode": "3"}));
    assert_eq!(exits(&daemon, ("container.name", "restarted"), 1), ["3 error -"]);
    daemon.scrape_until("the second run is seen", |scrape| scrape.get(series) == Some(1.0));
}

#[test]
fn a_container_that_waits_to_restart_has_a_count_unless_a_filter_hides_it() {
    let engine = ScriptedEngine::new();
    let id = engine.add("looping");
    engine.tree.remove_cgroup(&format!("docker/{id}"));
    engine.change(&id, |reply| {
        reply["State"]["Status"] = "restarting".into();
        reply["RestartCount"] = 9.into();
    });
    for (config, expected) in [
        ("workloads.exclude = [{ name = 'other' }]", Some(9.0)),
        ("workloads.exclude = [{ name = 'loop*' }]", None),
        ("plugins.containers.workloads.include = [{ kind = 'container' }]", Some(9.0)),
        ("plugins.containers.workloads.exclude = [{ name = 'loop*' }]", None),
    ] {
        let file = engine.tree.write("config.toml", config);
        let daemon = Daemon::start(&[&engine.arguments()[..], &["--config", &file]].concat());
        let count = r#"container_restarts_total{name="looping",image="image:1"}"#;
        assert_eq!(daemon.scrape().get(count), expected, "{config}");
    }
}

#[test]
fn an_ending_that_comes_again_after_a_failed_collection_counts_once() {
    let engine = ScriptedEngine::new();
    let [before, during] = ["before", "during"].map(|name| engine.add(name));
    let file = engine.tree.write("config.toml", "plugins.containers.limits.series = 200");
    let daemon = Daemon::start(&[&engine.arguments()[..], &["--config", &file]].concat());
    let (errors, up) = (r#"container_ended_total{reason="error"}"#, "gaugelet_plugin_up");
    assert_eq!(daemon.scrape().value(errors), 0.0);
    for id in [&before, &during] {
        engine.send_with("die", id, json!({"exitCode": "1"}));
    }
    remove_cgroups(&engine, &daemon, &[before]);
    daemon.scrape_until("the first counts", |scrape| scrape.get(errors) == Some(1.0));

    let crowd: Vec<_> = (0..200).map(|number| format!("crowd-{number}")).collect();
    crowd.iter().for_each(|path| engine.tree.add_cgroup(path, &[("pids.current", "1\n")]));
    engine.tree.remove_cgroup(&format!("docker/{during}"));
    daemon.scrape_until("the plugin fails", |scrape| scrape.get(up) == Some(0.0));
    crowd.iter().for_each(|path| engine.tree.remove_cgroup(path));
    daemon.scrape_until("the second counts", |scrape| scrape.get(errors) >= Some(2.0));
    assert_eq!(daemon.fresh_scrape().value(errors), 2.0);
}
