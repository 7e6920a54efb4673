//! Plugins see each line of a real container's log once and in order, or are told what they missed.

use serde_json::json;

use crate::docker_faults::Relay;
use crate::support::binary::Daemon;
use crate::support::docker::{Container, Image, docker, engine_url};
use crate::support::guests::{PROBE, patched};
use crate::support::scripted_engine::ScriptedEngine;
use crate::support::tree::Tree;
use crate::support::{eventually, needs, unique_name};

/// Defines `numbers FROM TO`, and `pause`, which lasts until the test calls [`resume`].
const PRELUDE: &str = r#"
    numbers() { n=$1; while [ $n -le $2 ]; do echo $n; n=$((n + 1)); done; }
    pause() { echo paused; until [ -e /go ]; do sleep 0.05; done; /bin/busybox rm /go; }
"#;

/// A daemon with two probes: `fast` runs on the timer, and `slow` only when its route is asked.
struct Rig {
    daemon: Daemon,
    image: Image,
    /// The daemon follows only the containers whose names begin with this.
    prefix: String,
    _tree: Tree,
}

impl Rig {
    fn start(engine: &str) -> Rig {
        let (tree, prefix) = (Tree::empty(), format!("{}-", unique_name()));
        let mut config = format!("workloads.include = [{{ name = '{prefix}*' }}]\n");
        for (name, runs) in
            [("fast", r#"["timer"           ]"#), ("slow", r#"["request"         ]"#)]
        {
            tree.write(&format!("{name}.wasm"), patched(&PROBE, r#"["request", "timer"]"#, runs));
            config += &format!(
                "[plugins.{name}]\nfile = '{name}.wasm'\nsettings.follow = true\ngrants.logs = true\n\
                 metric_prefix = '{name}_'\nroute_prefix = '/{name}'\n"
            );
        }
        let config = tree.write("config.toml", config);
        let daemon = Daemon::start(&[
            "--docker",
            engine,
            "--config",
            &config,
            "--interval",
            "300ms",
            "--plugin",
            "fast",
            "--plugin",
            "slow",
        ]);
        Rig { daemon, image: Image::new(), prefix, _tree: tree }
    }

    fn run(&self, name: &str, options: &[&str], script: &str) -> Container<'_> {
        let options = [options, &["--network", "none"]].concat();
        self.image.run_as(
            &format!("{}{name}", self.prefix),
            &options,
            &format!("{PRELUDE}{script}"),
        )
    }

    /// What a probe has of a container, once that holds `count` times the line `last`.
    fn seen(&self, probe: &str, container: &Container, last: &str, count: usize) -> Vec<String> {
        eventually(&format!("{probe} has `{last}` of {}", container.name), || {
            let reply = self.daemon.request(&format!("/{probe}/probe"), &[]);
            let all: Vec<String> = serde_json::from_slice(&reply.body).ok()?;
            let name = format!("{} ", container.name);
            let own = all.iter().filter_map(|line| line.strip_prefix(&name));
            let own: Vec<_> = own.map(str::to_owned).collect();
            (own.iter().filter(|line| *line == last).count() >= count).then_some(own)
        })
    }

    /// Lets a container go on, once the fast probe has seen it pause for the `count`th time.
    fn resume(&self, container: &Container, count: usize) {
        self.seen("fast", container, "paused", count);
        resume(container);
    }
}

fn resume(container: &Container) {
    // The container may end before the command has, which is no failure.
    docker(&["exec", "--detach", &container.id, "/bin/sh", "-c", ": > /go"]);
}

/// Words, of which `1-3` stands for three lines.
fn lines(words: &str) -> Vec<String> {
    let expand = |word: &str| match word.split_once('-') {
        Some((from, to)) => {
            (from.parse().unwrap()..=to.parse().unwrap()).map(|n: u32| n.to_string()).collect()
        }
        None => vec![word.replace('_', " ")],
    };
    words.split(' ').flat_map(expand).collect()
}

#[test]
fn two_plugins_see_each_line_once_through_a_trap_and_a_restart_with_a_terminal_or_without() {
    if !needs::docker() {
        return;
    }
    let rig = Rig::start(&engine_url());
    let script =
        "numbers 1 1500; pause; printf '%040000d\\n' 0; echo trap; numbers 1501 1600; printf last";
    let containers = [rig.run("plain", &[], script), rig.run("terminal", &["--tty"], script)];
    let one_run = "1-1500 paused LONG_40000 trap 1501-1600 last END";
    for run in 1..=2 {
        containers.iter().for_each(|container| rig.resume(container, run));
        for container in &containers {
            let expected = lines(&vec![one_run; run].join(" "));
            for probe in ["fast", "slow"] {
                assert_eq!(rig.seen(probe, container, "END", run), expected, "{probe}");
            }
        }
        for container in containers.iter().filter(|_| run == 1) {
            docker(&["start", &container.id]);
        }
    }
    assert!(rig.daemon.scrape().value(r#"gaugelet_plugin_restarts_total{plugin="fast"}"#) > 0.0);
}

#[test]
fn a_plugin_is_told_how_many_lines_it_had_no_room_for() {
    if !needs::docker() {
        return;
    }
    let rig = Rig::start(&engine_url());
    let script = "pause; for n in $(numbers 1 300); do printf '%09999d\\n' $n; done; pause";
    let container = rig.run("loud", &[], script);
    rig.resume(&container, 1);
    rig.seen("fast", &container, "paused", 2);
    let seen = rig.seen("slow", &container, "paused", 1);
    // 1 MiB holds 104 of these lines, and a fetch may have lost the text of the first.
    let kept = seen.iter().filter(|line| *line == "LONG 9999").count();
    assert!((103..=104).contains(&kept), "{kept}");
    assert_eq!(seen[0], format!("MISSED {}", 301 - kept));
}

#[test]
fn an_outage_of_the_engine_costs_only_what_is_rotated_away_and_that_is_told() {
    if !needs::docker() {
        return;
    }
    let tree = Tree::empty();
    let relay = Relay::listen(tree.path("docker.sock"));
    let rig = Rig::start(&format!("unix://{}/docker.sock", tree.root()));
    let script = "echo 0; pause; numbers 1 300; pause; numbers 301 310";
    let run =
        |name, files| rig.run(name, &["--log-opt", "max-size=8k", "--log-opt", files], script);
    let (kept, lost) = (run("kept", "max-file=9"), run("lost", "max-file=2"));
    for container in [&kept, &lost] {
        rig.seen("fast", container, "paused", 1);
    }
    relay.cut();
    for container in [&kept, &lost] {
        resume(container);
        eventually("the container has written its lines", || {
            docker(&["logs", "--tail", "2", &container.id]).starts_with("300").then_some(())
        });
    }
    let oldest = docker(&["logs", &lost.id]).lines().next().unwrap().to_owned();
    relay.mend();
    [&kept, &lost].into_iter().for_each(|container| rig.resume(container, 2));

    assert_eq!(rig.seen("fast", &kept, "END", 1), lines("0 paused 1-300 paused 301-310 END"));
    let expected = format!("0 paused GAP {oldest}-300 paused 301-310 END");
    assert_eq!(rig.seen("fast", &lost, "END", 1), lines(&expected));
}

#[test]
fn a_container_that_is_removed_as_it_ends_has_its_last_lines_or_a_gap() {
    if !needs::docker() {
        return;
    }
    let rig = Rig::start(&engine_url());
    let container = rig.run("brief", &["--rm"], "pause; numbers 1 20");
    rig.resume(&container, 1);
    let mut seen = rig.seen("fast", &container, "END", 1);
    eventually("the container is removed", || {
        let filter = format!("id={}", container.id);
        docker(&["ps", "--all", "--quiet", "--filter", &filter]).is_empty().then_some(())
    });
    let expected = lines("paused 1-20 END");
    if seen.extract_if(.., |line| line == "GAP").count() == 0 {
        assert_eq!(seen, expected);
    }
    assert!(expected.starts_with(&seen[..seen.len() - 1]), "{seen:?}");
}

#[test]
fn a_last_line_with_no_newline_comes_while_the_engine_still_says_running() {
    let engine = ScriptedEngine::new();
    let id = engine.add("web");
    let config =
        format!("[plugins.probe]\nfile = {:?}\nsettings.follow = true\ngrants.logs = true", *PROBE);
    let config = engine.tree.write("config.toml", config);
    let own = ["--config", &config, "--plugin", "probe"];
    let daemon = Daemon::start(&[&engine.arguments()[..], &own].concat());
    daemon.scrape();
    engine.log("first\n");
    engine.log("last");
    engine.send_with("die", &id, json!({"exitCode": "0"}));
    engine.tree.remove_cgroup(&format!("docker/{id}"));
    let seen = eventually("the probe has the ending", || {
        daemon.scrape();
        let seen: Vec<String> = serde_json::from_str(&daemon.get("/probe")).unwrap();
        seen.contains(&"web END".to_owned()).then_some(seen)
    });
    assert_eq!(seen, ["web first", "web last", "web END"]);
}
