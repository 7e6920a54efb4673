//! Real misbehaving plugins are contained, and the others never notice.

use crate::support::binary::{Daemon, collecting};
use crate::support::eventually;
use crate::support::guests::{ROGUE, patched};
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};

/// The bundle and the rogue, with the default limits.
fn with_rogue(act: &str, when: &str) -> Daemon {
    let (act, when) = (format!("rogue.act={act}"), format!("rogue.when={when}"));
    Daemon::start(&[
        "--root",
        &fixture("hybrid"),
        "--plugin",
        &ROGUE,
        "--plugin",
        "containers",
        "--plugin",
        "mesos-stats",
        "--set",
        &act,
        "--set",
        &when,
    ])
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
fn each_fault_is_reported_with_its_reason() {
    for (act, when, reason) in [
        ("loop", "configure", "time"),
        ("sleep", "collect", "time"),
        ("recurse", "collect", "trap"),
        ("panic", "collect", "trap"),
        ("flood-log", "collect", "log"),
        ("flood-stdout", "collect", "log"),
        ("many-series", "collect", "series"),
        ("huge-labels", "collect", "output"),
        ("wrong-lengths", "collect", "contract"),
        ("wrong-lengths", "configure", "contract"),
        ("unknown-column", "collect", "contract"),
        ("error", "collect", "error"),
    ] {
        let scrape = with_rogue(act, when).scrape();
        assert!(errors(&scrape, "rogue", reason) >= 1.0, "{act} in {when}:\n{}", scrape.text);
        assert_eq!(scrape.get("rogue_value"), None, "{act} in {when}");
        assert_bundle_is_whole(&scrape);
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
