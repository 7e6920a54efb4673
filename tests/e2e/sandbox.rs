//! Real misbehaving plugins are contained, and the others never notice.

use crate::support::binary::{Daemon, collecting};
use crate::support::eventually;
use crate::support::guests::{ROGUE, patched};
use crate::support::machine::Machine;
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};

/// Two of the bundle and a rogue, whose limits are low so that the host's memory shows any that is not kept.
fn with_rogue_file(file: &str, act: &str, when: &str) -> Daemon {
    let limits =
        "{ time = '2s', memory = '32M', output = '64M', series = 100000, label_sets = 2500 }";
    let tree = Tree::empty();
    let config = tree.write(
        "config.toml",
        format!(
            "[plugins.rogue]\nsettings = {{ act = {act:?}, when = {when:?} }}\nlimits = {limits}"
        ),
    );
    Daemon::start(&[
        "--root",
        &fixture("hybrid"),
        "--config",
        &config,
        "--plugin",
        file,
        "--plugin",
        "containers",
        "--plugin",
        "mesos-stats",
    ])
}

fn with_rogue(act: &str, when: &str) -> Daemon {
    with_rogue_file(&ROGUE, act, when)
}

fn errors(scrape: &Scrape, plugin: &str, reason: &str) -> f64 {
    scrape.value(&format!(r#"gaugelet_plugin_errors_total{{plugin="{plugin}",reason="{reason}"}}"#))
}

#[track_caller]
fn assert_bundle_is_whole(scrape: &Scrape) {
    assert_eq!(scrape.value("container_spec_cpu_quota"), 25_000.0);
    assert_eq!(scrape.value("mesos_cpus_limit"), 0.25);
}

#[test]
fn a_loop_and_a_leak_are_stopped_again_and_again_while_the_others_report() {
    let tree = Tree::empty();
    tree.write("leak.wasm", patched(&ROGUE, r#""/rogue", "/healthy""#, r#""/other", "/another""#));
    let config = format!(
        "[plugins.spin]\nfile = {:?}\nsettings = {{ act = 'loop' }}\nlimits.time = '500ms'\n\
         [plugins.leak]\nfile = 'leak.wasm'\nsettings = {{ act = 'allocate', family = 'leak_value' }}\nlimits = {{ memory = '32M', time = '30s' }}",
        *ROGUE
    );
    let daemon = Daemon::start(&[
        "--root",
        &fixture("hybrid"),
        "--config",
        &tree.write("config.toml", config),
    ]);
    let scrape = daemon.scrape_until("each has failed three times", |scrape| {
        assert_bundle_is_whole(scrape);
        assert_eq!((scrape.get("rogue_value"), scrape.get("leak_value")), (None, None));
        errors(scrape, "spin", "time") >= 3.0 && errors(scrape, "leak", "memory") >= 3.0
    });
    for (plugin, up, restarted) in [
        ("spin", 0.0, true),
        ("leak", 0.0, true),
        ("containers", 1.0, false),
        ("mesos-stats", 1.0, false),
    ] {
        assert_eq!(scrape.value(&format!("gaugelet_plugin_up{{plugin=\"{plugin}\"}}")), up);
        assert_eq!(
            scrape.value(&format!("gaugelet_plugin_restarts_total{{plugin=\"{plugin}\"}}")) > 0.0,
            restarted
        );
    }
    let log = daemon.log();
    for wait in ["1s", "2s"] {
        assert!(
            log.contains(&format!(
                "plugin spin 0.0.1: stopped: over its time limit of 500ms; it restarts in {wait}"
            )),
            "{log}"
        );
        assert!(log.contains(&format!("plugin leak 0.0.1: stopped: over its memory limit of 33554432 bytes; it restarts in {wait}")), "{log}");
    }
    assert_eq!(daemon.request("/rogue", &[]).status, 503);
}

#[test]
fn each_fault_is_contained_and_reported_with_its_reason() {
    let tree = Tree::empty();
    let spinning = tree.write("rogue.wasm", patched(&ROGUE, "at start: rest", "at start: spin"));
    for (act, when, reason, logged) in [
        ("spin-at-start", "collect", "time", "over its time limit of 2s"),
        ("loop", "configure", "time", "over its time limit of 2s"),
        ("loop", "collect", "time", "over its time limit of 2s"),
        ("sleep", "collect", "time", "over its time limit of 2s"),
        ("allocate", "collect", "memory", "over its memory limit of 33554432 bytes"),
        ("recurse", "collect", "trap", "stack"),
        ("panic", "collect", "trap", "unreachable"),
        ("flood-log", "collect", "log", "over its log limit"),
        ("flood-stdout", "collect", "log", "over its log limit"),
        ("huge-message", "collect", "log", "over its log limit"),
        ("many-series", "collect", "series", "over its limit of 100000 series"),
        ("new-labels", "collect", "churn", "2500 different label sets an hour"),
        ("huge-labels", "collect", "output", "over its output limit"),
        ("aliased-strings", "collect", "memory", "more in one call than its memory limit"),
        ("huge-state", "collect", "state", "over its state limit of 8388608 bytes"),
        ("wrong-lengths", "collect", "contract", "1 values for 2 series"),
        ("wrong-lengths", "configure", "contract", "outside `collect`"),
        ("unknown-column", "collect", "contract", "without a subscription"),
        ("stale-handle", "collect", "trap", "handle"),
        ("many-handles", "collect", "trap", "resource table"),
        ("error", "collect", "error", "the price list is empty"),
    ] {
        let daemon =
            with_rogue_file(if act == "spin-at-start" { &spinning } else { &ROGUE }, act, when);
        daemon.scrape_until(act, |scrape| {
            assert_bundle_is_whole(scrape);
            errors(scrape, "rogue", reason) >= 1.0 && scrape.select("rogue_value").is_empty()
        });
        daemon.wait_for_log(logged, 1);
        let log = daemon.log();
        assert!(
            log.lines()
                .any(|line| line.contains("WARN  plugin rogue 0.0.1: ") && line.contains(logged)),
            "{act} in {when}:\n{log}"
        );
        assert!(
            log.len() < 100_000 && daemon.peak_memory() < 150,
            "{act}: {} MiB",
            daemon.peak_memory()
        );
    }
}

#[test]
fn over_one_and_a_half_million_series_are_over_the_default_limit() {
    let daemon = Daemon::start(&[
        "--root",
        &fixture("v2"),
        "--plugin",
        &ROGUE,
        "--set",
        "rogue.act=many-series",
    ]);
    daemon.wait_for_log("over its limit of 1500000 series", 1);
}

#[test]
fn a_slow_collection_serves_the_requests_that_come_just_after_it() {
    let daemon =
        Daemon::start(&["--root", &fixture("v2"), "--plugin", &ROGUE, "--set", "rogue.act=nap"]);
    let count = || daemon.scrape().get(r#"rogue_value{got="count"}"#);
    let shared = eventually("two scrapes in a row share a collection", || {
        count().filter(|first| count() == Some(*first))
    });
    eventually("it has collected again", || count().filter(|later| *later > shared));
}

#[test]
fn an_ended_workloads_number_is_refused() {
    let tree = Tree::v2(&[("job/cgroup.procs", "")]);
    let daemon = Daemon::start(&[
        "--root",
        tree.root(),
        "--plugin",
        &ROGUE,
        "--set",
        "rogue.act=stale-workload",
    ]);
    assert_eq!(daemon.scrape().value("rogue_value"), 1.0);
    tree.remove_cgroup("job");
    daemon.scrape_until("it has asked again", |scrape| errors(scrape, "rogue", "contract") == 1.0);
    daemon.wait_for_log("workload 2 is not in this collection", 1);
}

#[test]
fn no_file_socket_or_variable_is_given_and_each_attempt_is_told_of() {
    // `containers` has the host read the variable, so that it is there to be leaked.
    let machine = Machine::with_containers(vec![
        serde_json::json!({"Name": "/web", "Config": {"Env": ["TOKEN=hunter2"]}}),
    ]);
    let flags = [
        "--plugin",
        &ROGUE,
        "--set",
        "rogue.act=reach-out",
        "--plugin",
        "containers",
        "--set",
        "containers.env=TOKEN",
    ];
    let daemon = Daemon::start(&machine.arguments(&flags));
    let scrape = daemon.fresh_scrape();
    assert!(!scrape.select(r#"{container_env_token="hunter2"}"#).is_empty());
    for (got, kind, logged) in [
        ("directories", "file", "a directory"),
        ("sockets", "socket", "a socket"),
        ("variables", "secret", "`env.*`"),
    ] {
        assert_eq!(scrape.value(&format!("rogue_value{{got={got:?}}}")), 0.0);
        assert!(
            scrape
                .value(&format!("gaugelet_plugin_denied_total{{plugin=\"rogue\",kind={kind:?}}}"))
                >= 2.0
        );
        assert_eq!(daemon.log().matches(&format!("plugin rogue was denied {logged}")).count(), 1);
    }
}

#[test]
fn invalid_and_duplicate_series_are_dropped_and_counted() {
    let arguments = ["--root", &fixture("v2"), "--plugin", &ROGUE, "--set", "rogue.act=bad-series"];
    let scrape = Scrape::parse(&crate::support::binary::once(&arguments));
    let kept: Vec<_> = scrape.text.lines().filter(|line| line.starts_with("rogue_value")).collect();
    assert_eq!(kept, ["rogue_value 1", "rogue_value{a=\"1\",b=\"2\"} 2"]);
    assert_eq!(scrape.value(r#"gaugelet_plugin_dropped_series_total{reason="invalid"}"#), 3.0);
    assert_eq!(scrape.value(r#"gaugelet_plugin_dropped_series_total{reason="duplicate"}"#), 1.0);
}

#[test]
fn a_route_that_fails_is_switched_off_and_the_plugins_metrics_go_on() {
    for (act, reason) in [("loop", "time"), ("bad-header", "contract")] {
        let daemon = with_rogue(act, "route");
        assert_eq!(daemon.request("/rogue", &[]).status, 503);
        eventually("the route is off", || {
            String::from_utf8(daemon.request("/rogue", &[]).body)
                .unwrap()
                .contains("switched off")
                .then_some(())
        });
        let scrape = daemon.scrape();
        assert!(errors(&scrape, "rogue", reason) >= 1.0);
        assert_eq!(scrape.value("rogue_value"), 1.0);
        assert_bundle_is_whole(&scrape);
    }
}

#[test]
fn a_timer_plugin_is_back_at_once_after_its_route_fails() {
    let tree = Tree::v2(&[]);
    let file = tree.write("timer.wasm", patched(&ROGUE, r#"["request"]"#, r#"[  "timer"]"#));
    let daemon = Daemon::start(&[
        "--root",
        tree.root(),
        "--interval",
        "1h",
        "--plugin",
        &file,
        "--set",
        "rogue.act=panic",
        "--set",
        "rogue.when=route",
    ]);
    assert_eq!(daemon.request("/rogue", &[]).status, 503);
    assert_eq!(daemon.request("/healthy", &[]).status, 200);
}

#[test]
fn a_plugins_words_stay_text_and_it_sees_no_environment() {
    let daemon = with_rogue("talk", "configure");
    let log = daemon.log();
    assert!(
        log.contains("WARN  plugin rogue 0.0.1: one\\n2026-01-01T00:00:00.000Z ERROR forged \\")
            && !log.contains('\u{1b}'),
        "{log}"
    );
    assert!(log.contains("plugin rogue 0.0.1: 0 variables\n"), "{log}");

    let reply = daemon.request("/rogue", &[]);
    assert_eq!(
        (reply.status, reply.headers["x-content-type-options"].to_str().unwrap()),
        (200, "nosniff")
    );
    assert!(reply.headers["content-security-policy"].to_str().unwrap().starts_with("sandbox;"));
}

#[test]
fn once_fails_only_if_no_plugin_reports() {
    let arguments = ["--root", &fixture("hybrid"), "--plugin", &ROGUE, "--set", "rogue.act=error"];
    let alone = collecting(&["once"], &arguments).output().unwrap();
    assert_eq!(alone.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&alone.stderr)
            .contains("plugin rogue 0.0.1: its collection failed: the price list is empty")
    );
    assert!(
        collecting(&["once", "--plugin", "containers"], &arguments)
            .output()
            .unwrap()
            .status
            .success()
    );
}
