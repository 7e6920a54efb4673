//! `record`, `--replay` and `demo`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::binary::{Daemon, Running, collecting, gaugelet, once};
use crate::support::docker::{Image, engine_url};
use crate::support::engine_double::EngineDouble;
use crate::support::guests::{PROBE, ROGUE};
use crate::support::jobs::ran;
use crate::support::machine::Machine;
use crate::support::scrape::Scrape;
use crate::support::scripted_engine::ScriptedEngine;
use crate::support::tree::{Tree, fixture};
use crate::support::{eventually, needs, stdout_of};

fn record(tree: &Tree, flags: &[&str]) -> String {
    let file = format!("{}/readings", tree.root());
    stdout_of(&mut collecting(&["record", &file, "--interval", "200ms", "--count", "3"], flags));
    file
}

fn replay(file: &str, flags: &[&str]) -> String {
    stdout_of(gaugelet(&["once", "--replay", file]).args(flags))
}

/// By the real gzip, which stops at a cut.
fn unpacked(file: &str) -> String {
    let output = Command::new("sh").args(["-c", "gzip -d <\"$0\"", file]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_replay_gives_what_the_same_plugins_give_live() {
    for layout in ["v1", "v2", "hybrid"] {
        let (root, tree) = (fixture(layout), Tree::empty());
        let engine = EngineDouble::of_capture(&root);
        let machine = ["--root", &root, "--docker", &engine.url];
        let file =
            record(&tree, &[&machine[..], &["--env", "*", "--mounts", "*", "--commands"]].concat());
        let plugins = [
            "--plugin",
            "containers",
            "--plugin",
            "mesos-stats",
            "--plugin",
            "summary",
            "--format",
            "text",
        ];
        let timeless = |text: String| {
            text.lines()
                .filter(|line| !line.contains("last_seen"))
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let live = timeless(once(&[&machine[..], &plugins].concat()));
        assert!(live.len() > 100);
        assert_eq!(timeless(replay(&file, &plugins)), live, "{layout}");
    }
}

#[test]
fn a_real_container_is_replayed_after_it_is_gone_with_a_key_that_no_plugin_had_asked_for() {
    if !needs::docker() {
        return;
    }
    let (image, tree) = (Image::new(), Tree::empty());
    let container = image.run(&["--memory", "48m"], "exec sleep 600");
    let file = format!("{}/readings", tree.root());
    stdout_of(&mut gaugelet(&[
        "record",
        &file,
        "--count",
        "1",
        "--docker",
        &engine_url(),
        "--nvml",
        "none",
    ]));
    let (limit, id) = (container.series("container_spec_memory_limit_bytes"), container.id.clone());
    drop(container);
    assert_eq!(Scrape::parse(&replay(&file, &[])).value(&limit), 50_331_648.0);
    let lines = replay(
        &file,
        &[
            "--plugin",
            &PROBE,
            "--format",
            "text",
            "--set",
            "probe.readings=u64 cgroup2:cgroup.events populated",
        ],
    );
    assert!(
        lines.lines().any(|line| line.contains(&id) && line.ends_with("populated Present(1)")),
        "{lines}"
    );
}

#[test]
fn secrets_are_left_out_unless_asked_for_and_then_the_file_is_private() {
    let reply = json!({
        "Name": "/web", "Path": "/bin/app", "Args": ["--key=in-command"], "Logs": "in-log\n",
        "Config": {"Env": ["JOB=in-job", "TOKEN=in-token"]}, "Mounts": [{"Source": "/in-mount", "Destination": "/data"}],
    });
    let (machine, tree) = (Machine::with_containers(vec![reply]), Tree::empty());
    let kept = |flags: &[&str]| {
        let text = unpacked(&record(&tree, &machine.arguments(flags)));
        assert!(text.contains("\"web\""));
        ["command", "log", "job", "token", "mount"]
            .into_iter()
            .filter(|secret| text.contains(&format!("in-{secret}")))
            .collect::<Vec<_>>()
    };
    assert_eq!(kept(&[]), [""; 0]);
    assert_eq!(kept(&["--env", "JOB", "--logs"]), ["log", "job"]);
    assert_eq!(
        kept(&["--env", "*", "--mounts", "*", "--commands"]),
        ["command", "job", "token", "mount"]
    );
    let file = tree.path("readings");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);
    // A plugin still needs its grant.
    assert!(
        !replay(file.to_str().unwrap(), &["--plugin", &PROBE, "--format", "text"])
            .contains("in-token")
    );
}

#[test]
fn every_replay_is_the_same_even_of_a_plugin_that_reads_clocks_and_dice() {
    for flags in [
        &[][..],
        &["--plugin", &ROGUE, "--set", "rogue.act=dice"],
        &["--format", "json"],
        &["--route", "/monitor/statistics"],
    ] {
        assert_eq!(replay("demo", flags), replay("demo", flags));
    }
    let live = || {
        Scrape::parse(&once(&[
            "--root",
            &fixture("v2"),
            "--plugin",
            &ROGUE,
            "--set",
            "rogue.act=dice",
        ]))
        .value(r#"rogue_value{got="random"}"#)
    };
    assert_ne!(live(), live());
}

#[test]
fn a_killed_recording_replays_up_to_the_cut_with_the_workloads_that_ended() {
    let (machine, tree) = (Tree::v2(&[("job/memory.current", "4096\n")]), Tree::empty());
    let file = format!("{}/readings", tree.root());
    let mut recorder = Running(
        collecting(
            &["record", &file],
            &["--root", machine.root(), "--count", "9999", "--interval", "50ms"],
        )
        .spawn()
        .unwrap(),
    );
    eventually("the job is recorded", || unpacked(&file).contains("4096").then_some(()));
    machine.unlist_cgroup("job");
    eventually("its end is recorded", || unpacked(&file).contains("\"ended\":[2]").then_some(()));
    recorder.signal(Signal::KILL);
    recorder.0.wait().unwrap();

    let frames: Vec<_> = unpacked(&file)
        .split_inclusive('\n')
        .skip(1)
        .filter(|line| line.ends_with('\n'))
        .map(str::to_owned)
        .collect();
    let said = ran(&mut gaugelet(&["once", "--replay", &file])).expect(
        0,
        &format!("it is cut short after collection {}; it is replayed up to there", frames.len()),
    );
    assert_eq!(
        Scrape::parse(&said.stdout).value("gaugelet_collections_total"),
        frames.len() as f64
    );
    let lines = replay(
        &file,
        &[
            "--plugin",
            &PROBE,
            "--route",
            "/probe",
            "--set",
            "probe.readings=u64 cgroup2:memory.current",
        ],
    );
    assert!(lines.contains("ended 2 /job cgroup2:memory.current Present(4096)"), "{lines}");
}

#[test]
fn a_recording_keeps_an_oom_kill_and_a_range_of_it_can_be_replayed_or_cut() {
    let (engine, tree) = (ScriptedEngine::new(), Tree::empty());
    let id = engine.add("web");
    let file = format!("{}/readings", tree.root());
    let mut record =
        collecting(&["record", &file], &["--root", engine.tree.root(), "--docker", &engine.url]);
    let mut recorder =
        Running(record.args(["--count", "9999", "--interval", "50ms"]).spawn().unwrap());
    eventually("the container is recorded", || unpacked(&file).contains("\"web\"").then_some(()));
    let before = jiff::Timestamp::now().to_string();
    engine.send("oom", &id);
    eventually("the kill is recorded", || unpacked(&file).contains("oom.kills").then_some(()));
    recorder.signal(Signal::TERM);
    assert!(recorder.0.wait().unwrap().success());

    let kills = |file: &str, range: &[&str]| {
        let events = replay(file, &[&["--plugin", &PROBE, "--route", "/probe"], range].concat());
        events.lines().filter(|line| line.ends_with(" oom.kills=1")).count()
    };
    assert_eq!(kills(&file, &[]), 1);
    assert_eq!([kills(&file, &["--from", &before]), kills(&file, &["--to", &before])], [1, 0]);
    let cut = format!("{}/cut", tree.root());
    stdout_of(&mut gaugelet(&["record", &cut, "--replay", &file, "--from", &before]));
    assert_eq!(kills(&cut, &[]), 1);
    ran(&mut gaugelet(&["record", &cut, "--replay", &cut])).expect(1, "cut into itself");
    ran(&mut gaugelet(&["once", "--replay", &cut, "--to", "-1d"])).expect(1, "; it goes from 2");
}

#[test]
fn no_cut_or_flipped_byte_makes_a_replay_crash_or_pass_in_silence() {
    let tree = Tree::empty();
    let whole = fs::read(record(&tree, &["--root", &fixture("v2")])).unwrap();
    let mut random = fastrand::Rng::with_seed(5);
    for round in 0..40 {
        // After gzip's own header, most of which means nothing, and before the last bits of padding.
        let (mut bytes, at) = (whole.clone(), random.usize(10..whole.len() - 20));
        if round % 2 == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 0xff
        }
        let said = ran(&mut gaugelet(&[
            "once",
            "--plugin",
            "summary",
            "--replay",
            &tree.write("broken", bytes),
        ]));
        let is_told = ["cut short", "damaged"].iter().any(|word| said.stderr.contains(word));
        assert!(matches!(said.status, Some(0 | 1)) && is_told, "round {round}: {}", said.stderr);
    }
}

#[test]
fn other_files_are_neither_replayed_nor_overwritten() {
    let tree = Tree::empty();
    let notes = tree.write("notes", "precious");
    ran(&mut gaugelet(&["once", "--replay", &notes])).expect(1, "not a Gaugelet recording");
    ran(&mut collecting(&["record", &notes], &[])).expect(1, "is left as it is");
    assert_eq!(fs::read_to_string(&notes).unwrap(), "precious");
    stdout_of(
        Command::new("gzip")
            .arg(tree.write("later", "{\"format\":\"gaugelet-recording\",\"version\":9}\n")),
    );
    ran(gaugelet(&["once", "--replay"]).arg(tree.path("later.gz")))
        .expect(1, "it has format version 9, and this Gaugelet reads versions 1 to 2");
}

#[test]
fn a_table_that_no_kernel_has_is_refused_with_the_right_name_and_costs_no_recording() {
    let machine = Tree::v2(&[("job/site.widgets", "7\n")]);
    let tree = Tree::empty();
    let file = format!("{}/readings", tree.root());
    let record = |table: &str| {
        let flags = ["--root", machine.root(), "--count", "1", "--table", table];
        ran(&mut collecting(&["record", &file], &flags))
    };
    record("cgroup2:misc.current").expect(0, "");
    record("cgroup2:site.widgets").expect(0, "");
    for (wrong, right) in [
        ("cgroup2:memory.curent", "`cgroup2:memory.current`?"),
        ("cgroup2:misc.curent", "`cgroup2:misc.current`?"),
        ("misc.current", "`cgroup2:misc.current`?"),
        ("cgroup1.memroy:memory.stat", "`cgroup1.memory:memory.stat`?"),
        ("cgroup2:cpuacct.usage", "`cgroup1.cpuacct:cpuacct.usage`?"),
        ("machine:meminf", "`machine:meminfo`?"),
        ("cgroup2:nothing.of.the.kind", "cgroup2:FILE"),
    ] {
        record(wrong).expect(1, right);
    }
    assert!(unpacked(&file).contains("cgroup2:site.widgets"));
}

#[test]
fn a_served_replay_is_labelled_and_ends_where_once_does() {
    let daemon = Daemon::start(&["--replay", "demo", "--interval", "20ms"]);
    daemon.wait_for_log("the recording has ended", 1);
    assert_eq!(daemon.fresh_scrape().text, replay("demo", &[]));
    assert!(daemon.get("/").contains("This is a replay, and not this machine: Demo: "));
}

#[test]
fn the_demo_shows_every_plugin_at_work() {
    let tour = ran(gaugelet(&["demo"]).env("DOCKER_HOST", "unix:///nowhere")).expect(0, "");
    assert_eq!(tour.stderr, "");
    assert!(tour.stdout.starts_with("Demo: "));
    // Each family that the tour names is there to be shown.
    let named: toml::Table = include_str!("../../plugins/demo/tour.toml").parse().unwrap();
    assert_eq!(named.len(), 5);
    for family in named.values().flat_map(|stop| stop["families"].as_array().unwrap()) {
        assert!(
            tour.stdout.contains(&format!("  {}{{", family.as_str().unwrap())),
            "no {family} in:\n{}",
            tour.stdout
        );
    }
    // As `tests/rigs/record_demo.py` sets them up.
    let scrape = Scrape::parse(&stdout_of(&mut gaugelet(&["demo", "--format", "prometheus"])));
    for (series, value) in [
        (r#"mesos_cpus_limit{executor_id="nightly-report"}"#, 0.25),
        (r#"container_GPUPerc{container_label_PAI_JOB_NAME="resnet"}"#, 93.0),
        ("zombie_container_count", 1.0),
        ("gaugelet_replay_info", 1.0),
    ] {
        assert_eq!(scrape.value(series), value, "{series}");
    }
}
