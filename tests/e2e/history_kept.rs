//! What `serve` keeps as history, and what it does not.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::binary::{collecting, gaugelet};
use crate::support::eventually;
use crate::support::guests::PROBE;
use crate::support::history::{Kept, let_timer_tick, stop};
use crate::support::jobs::ran;
use crate::support::machine::Machine;
use crate::support::scripted_engine::ScriptedEngine;
use crate::support::tree::{Tree, fixture};

const EVERY_SECRET: [&str; 8] =
    ["--env", "*", "--mounts", "*", "--labels", "*", "--commands", "--logs"];

/// Runs a daemon whose plugins are given every secret, through an ending.
fn keep_secrets(config: &str) -> Kept {
    let reply = json!({
        "Name": "/web", "Path": "/bin/app", "Args": ["--key=in-command"], "Logs": "in-log\n",
        "Config": {
            "Env": ["JOB_NAME=in-job", "JOB_TOKEN=in-token"],
            "Labels": {"team": "shop", "auth": "in-label"},
        },
        "Mounts": [{"Source": "/in-mount", "Destination": "/data"}],
    });
    let (kept, machine) = (Kept::new(), Machine::with_containers(vec![reply]));
    let cgroup = format!("docker/{}", "0".repeat(64));
    machine.tree.write("proc/100/stat", format!("100 (app) S{}\n", " 1".repeat(49)));
    machine.tree.write("proc/100/cmdline", "app\0--key=in-process");
    let grants = "env = ['*'], mounts = ['*'], labels = ['*'], commands = true, logs = true";
    let config = format!(
        "{config}\n[plugins.probe]\nfile = '{}'\ngrants = {{ {grants} }}\n\
         settings.readings = ['text process:list command', 'text docker:logs tail']",
        *PROBE
    );
    let daemon = kept.serve(&config, &machine.arguments(&["--plugin", "probe"]));
    let_timer_tick(&daemon);
    if config.contains("history.logs") {
        eventually("the log is fetched", || machine.engine.logs_fetched().pop());
        let_timer_tick(&daemon);
    }
    machine.tree.unlist_cgroup(&cgroup);
    eventually("the plugin has the ending with its secrets", || {
        let has_it = |line: &str| line.starts_with("ended") && line.contains("in-process");
        daemon.get("/probe").lines().any(has_it).then_some(())
    });
    stop(daemon);
    kept
}

fn secrets_in(text: &str) -> Vec<&'static str> {
    let secrets = ["command", "process", "log", "job", "token", "mount", "label"];
    secrets.into_iter().filter(|secret| text.contains(&format!("in-{secret}"))).collect()
}

#[test]
fn no_secret_is_kept_by_default_and_a_plugin_that_reads_one_is_told_the_setting() {
    let kept = keep_secrets("");
    let decoded = kept.cut(&EVERY_SECRET);
    assert!(["endings", "ended_at", "shop"].iter().all(|word| decoded.contains(word)));
    assert_eq!(secrets_in(&decoded), [""; 0]);
    for entry in fs::read_dir(&kept.state_dir).unwrap() {
        let bytes = fs::read(entry.unwrap().path()).unwrap_or_default();
        assert_eq!(secrets_in(&String::from_utf8_lossy(&bytes)), [""; 0]);
    }
    let config = format!("{}/config.toml", kept.tree.root());
    ran(&mut kept.once(&["--config", &config, "--plugin", "probe"])).expect(
        0,
        "would keep: history.commands = true, history.env = [\"JOB_*\"], history.labels = [\"*\"], \
         history.logs = true, history.mounts = [\"/data\"]",
    );
}

#[test]
fn the_secrets_that_are_asked_for_are_kept_and_a_cut_has_only_those_of_its_flags() {
    let kept =
        keep_secrets("history.env = ['JOB_NAME']\nhistory.logs = true\nhistory.commands = true");
    assert_eq!(secrets_in(&kept.cut(&EVERY_SECRET)), ["command", "process", "log", "job"]);
    assert_eq!(secrets_in(&kept.cut(&["--env", "*"])), ["job"]);
    assert_eq!(secrets_in(&kept.cut(&[])), [""; 0]);
}

#[test]
fn an_oom_event_is_kept_without_its_victims_secrets() {
    let (kept, engine) = (Kept::new(), ScriptedEngine::new());
    let id = engine.add("web");
    let labels = json!({"team": "shop", "auth": "in-label"});
    engine.change(&id, |reply| reply["Config"]["Labels"] = labels);
    let daemon = kept.serve("", &engine.arguments());
    engine.send("oom", &id);
    let kills = r#"container_oom_events_total{name="web"}"#;
    daemon.scrape_until("it is counted", |scrape| scrape.get(kills) == Some(1.0));
    stop(daemon);

    assert_eq!(secrets_in(&kept.cut(&EVERY_SECRET)), [""; 0]);
    let events = ran(&mut kept.once(&["--plugin", &PROBE, "--route", "/probe"])).stdout;
    let is_event = |line: &&str| line.starts_with("oom") && line.ends_with("label.team=shop");
    assert_eq!(events.lines().filter(is_event).count(), 1, "{events}");
}

/// Each table of a recording's first collection, with the number of its rows.
fn first_tables(recording: &str) -> BTreeSet<String> {
    let frame: Value = serde_json::from_str(recording.lines().nth(1).unwrap()).unwrap();
    let tables = frame["tables"].as_object().unwrap().iter();
    tables
        .map(|(name, table)| format!("{name} {}", table["rows"].as_array().unwrap().len()))
        .collect()
}

/// A failure here means that `host/src/history/views.rs` must follow a change in `summary`.
#[test]
fn what_the_views_read_is_kept_though_their_plugin_is_not_loaded() {
    let summary =
        ["--plugin", "summary", "--set", "summary.figures=now", "--set", "summary.processes=true"];
    let root = fixture("hybrid");
    let [without, with] = [&[][..], &summary].map(|more| {
        let kept = Kept::new();
        stop(kept.serve("", &[&["--root", &root, "--plugin", "gpu"], more].concat()));
        kept
    });
    assert_eq!(first_tables(&without.cut(&[])), first_tables(&with.cut(&[])));
    assert_eq!(ran(&mut without.once(&summary)).expect(0, "").stderr, "");
}

#[test]
fn the_tables_follow_the_plugins_through_a_reload_and_the_setting_adds_more() {
    let machine =
        Tree::v2(&[("job/site.widgets", "made 7\nsold 5\n"), ("job/site.gadgets", "9\n")]);
    let kept = Kept::new();
    let config = |readings: &str| {
        format!(
            "history.tables = ['cgroup2:site.gadgets', 'cgroup2:memory.curent']\n\
             [plugins.probe]\nfile = '{}'\nsettings.readings = [{readings}]",
            *PROBE
        )
    };
    let daemon = kept.serve(&config(""), &["--root", machine.root(), "--plugin", "probe"]);
    daemon.wait_for_log("did you mean `cgroup2:memory.current`?", 1);
    let before = jiff::Timestamp::now().to_string();
    kept.tree.write("config.toml", config("'u64 cgroup2:site.widgets made'"));
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("reloaded", 1);
    let_timer_tick(&daemon);
    stop(daemon);

    let readings = "probe.readings=u64 cgroup2:site.widgets sold,u64 cgroup2:site.gadgets";
    let probe = ["--plugin", &PROBE, "--set", readings, "--format", "text"];
    let whole =
        ran(&mut kept.once(&probe)).expect(0, "later part of the range: cgroup2:site.widgets");
    assert!(
        ["sold Present(5)", "gadgets Present(9)"].iter().all(|line| whole.stdout.contains(line))
    );
    ran(kept.once(&probe).args(["--to", &before]))
        .expect(0, "would keep: history.tables = [\"cgroup2:site.widgets\"]\n");
}

#[test]
fn it_can_be_switched_off_and_a_wrong_setting_is_named() {
    let machine = Tree::v2(&[]);
    for (config, flags) in [("history = false", &[][..]), ("history = true", &["--no-history"])] {
        let kept = Kept::new();
        stop(kept.serve(config, &[&["--root", machine.root(), "--plugin", "gpu"], flags].concat()));
        assert!(!Path::new(&kept.state_dir).join("history.sqlite").exists(), "{config}");
    }
    let kept = Kept::new();
    stop(kept.serve("history.processes = false", &["--root", machine.root(), "--plugin", "gpu"]));
    let tables = first_tables(&kept.cut(&[]));
    assert!(tables.contains("cgroup2:memory.stat 0") && !tables.contains("process:list 0"));
    for (config, said) in [
        ("history = 'off'", "expected false, or a table"),
        ("history.max_agee = '1d'", "did you mean `max_age`?"),
        ("history.max_age = 7", "`7` is not a duration with a unit"),
        ("history.max_size = 512", "needs at least 1.0 MiB"),
        ("history.tables = ['misc.current']", "did you mean `cgroup2:misc.current`?"),
        ("history.tables = ['docker:logs']", "`logs = true` keeps it"),
        ("history.env = ['^JOB']", "history: "),
    ] {
        let config = machine.write("config.toml", config);
        ran(&mut collecting(&["once", "--config", &config], &[])).expect(1, said);
    }
    ran(&mut gaugelet(&["record", "/dev/null", "--from", "-1h", "--interval", "1s"]))
        .expect(2, "cannot be used with");
}
