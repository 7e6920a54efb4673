//! What an operator can say of one plugin: a pin, prefixes, a filter, grants and nested settings.

use std::process::Command;

use serde_json::json;

use crate::support::binary::{Daemon, collecting, gaugelet};
use crate::support::guests::{PROBE, ROGUE, TEAM_COST};
use crate::support::jobs::{Ran, ran};
use crate::support::machine::Machine;
use crate::support::scrape::Scrape;
use crate::support::stdout_of;
use crate::support::tree::{Tree, fixture};

fn once_with(config: &str, flags: &[&str]) -> Ran {
    let tree = Tree::empty();
    ran(collecting(
        &["once", "--count", "1", "--config", &tree.write("config.toml", config)],
        flags,
    )
    .current_dir(tree.root()))
}

#[test]
fn a_pin_admits_only_the_file_with_that_hash() {
    let hash = stdout_of(Command::new("sha256sum").arg(&*ROGUE))[..64].to_owned();
    assert!(
        stdout_of(&mut gaugelet(&["plugin", "inspect", &ROGUE]))
            .contains(&format!("sha256   {hash}\n"))
    );
    let root = fixture("v2");
    let pinned = |pin: &str| {
        once_with(
            &format!("plugins.rogue.sha256 = {pin:?}"),
            &["--root", &root, "--plugin", &ROGUE],
        )
    };
    pinned(&hash.to_uppercase()).expect(0, "");
    pinned(&"0".repeat(64)).expect(1, &format!("its SHA-256 is {hash}, and the config pins 0000"));
    pinned(&hash[1..]).expect(1, "line 1: `plugins.rogue.sha256`: expected 64 hexadecimal digits");
}

#[test]
fn one_file_runs_twice_under_prefixes_that_cannot_reach_the_hosts_names() {
    let entry = |name: &str, more: &str| format!("[plugins.{name}]\nfile = {:?}\n{more}\n", *ROGUE);
    let (tree, root) = (Tree::empty(), fixture("v2"));
    let both = entry("one", "")
        + &entry(
            "two",
            "metric_prefix = 'other_'\nroute_prefix = '/other'\nsettings = { act = 'panic', when = 'route' }",
        );
    let daemon = Daemon::start(&["--root", &root, "--config", &tree.write("config.toml", both)]);
    daemon.scrape().expect("", &[("rogue_value", Some(1.0)), ("other_rogue_value", Some(1.0))]);
    // It panics only if it is given its own path, without the prefix.
    assert_eq!(
        ["/rogue", "/other/rogue", "/other/healthy"].map(|route| daemon.request(route, &[]).status),
        [200, 503, 200]
    );

    for (more, cause) in [
        ("metric_prefix = 'gaugelet_'", "which is the host's"),
        ("metric_prefix = 'gauge'\nsettings.family = 'let_up'", "which is the host's"),
        (
            "metric_prefix = 'container_'\nsettings.family = 'threads'",
            "belongs to plugin containers",
        ),
        ("metric_prefix = 'a-'", "plugins.one.metric_prefix: `a-` is not a valid metric name"),
        ("route_prefix = '/api'", "belongs to the host"),
        ("route_prefix = 'other/'", "not a plain path"),
    ] {
        once_with(&entry("one", more), &["--root", &root]).expect(1, cause);
    }
}

#[test]
fn other_exporters_names_need_a_grant_however_they_are_made() {
    let root = fixture("v2");
    let once = |entry: &str| {
        once_with(&format!("[plugins.rogue]\n{entry}"), &["--root", &root, "--plugin", &ROGUE])
    };
    for (entry, name, pattern) in [
        ("settings.family = 'up'", "up", "up"),
        ("settings.family = 'ALERTS_FOR_STATE'", "ALERTS_FOR_STATE", "ALERTS*"),
        ("settings.family = 'scrape_duration_seconds'", "scrape_duration_seconds", "scrape_*"),
        ("metric_prefix = 'kube_'", "kube_rogue_value", "kube_*"),
        ("metric_prefix = 'no'\nsettings.family = 'de_load1'", "node_load1", "node_*"),
        ("settings = { act = 'histogram', when = 'configure' }", "node_bucket", "node_*"),
    ] {
        let grant = format!("grants.metrics = [{pattern:?}]");
        once(entry).expect(1, &format!("`{name}` is reserved")).expect(1, &grant);
        once(&format!("{entry}\ngrants.metrics = ['kube_pod_info']")).expect(1, &grant);
        let scrape = once(&format!("{entry}\n{grant}")).expect(0, "").stdout;
        assert!(name == "node_bucket" || scrape.contains(&format!("\n{name} 1\n")), "{scrape}");
    }
    assert!(
        once("settings.family = 'upload_bytes'").expect(0, "").stdout.contains("upload_bytes 1")
    );
}

#[test]
fn a_filter_hides_workloads_with_their_readings() {
    let container = |name: &str, team: &str| json!({"Name": name, "Config": {"Image": "shop:2", "Labels": {"com.example.team": team}}});
    let machine = Machine::with_containers(vec![
        container("/web-1", "shop"),
        container("/web-2", "ml"),
        container("/db", "shop"),
    ]);
    let seen = |filter: &str| {
        let said = once_with(
            &format!("[plugins.containers.workloads]\n{filter}"),
            &machine.arguments(&["--plugin", "containers"]),
        );
        let scrape = Scrape::parse(&said.expect(0, "").stdout);
        let limited = scrape
            .select("container_spec_memory_limit_bytes")
            .into_iter()
            .filter(|series| series.value == 1000.0);
        let names: Vec<_> = limited.map(|series| series.labels["name"].clone()).collect();
        (names.join(" "), scrape.select("container_last_seen").len())
    };
    assert_eq!(seen(""), ("web-1 web-2 db".to_owned(), 6));
    assert_eq!(
        seen("include = [{ name = 'web-*', label.'com.example.team' = 'shop' }, { name = 'db' }]"),
        ("web-1 db".to_owned(), 2)
    );
    assert_eq!(
        seen("include = [{ image = 'shop:*' }]\nexclude = [{ label.'com.example.team' = 'shop' }]"),
        ("web-2".to_owned(), 1)
    );
    assert_eq!(
        seen("exclude = [{ kind = 'container' }, { path = '/session' }]"),
        (String::new(), 2)
    );
    for (filter, cause) in [
        ("include = [{ nmae = 'x' }]", "did you mean `name`"),
        ("exclude = [{}]", "a rule needs"),
        ("include = [{ name = '*-1' }]", "`*` before its end"),
    ] {
        once_with(&format!("[plugins.containers.workloads]\n{filter}"), &[]).expect(1, cause);
    }
}

#[test]
fn each_grant_that_is_lacking_is_named_by_a_line_that_gives_it() {
    let root = fixture("v2");
    let lines_named = |config: &str| {
        let log = once_with(config, &["--root", &root, "--plugin", &PROBE]).expect(0, "").stderr;
        log.lines()
            .filter_map(|line| Some(line.split_once("this config line gives it: ")?.1.to_owned()))
            .collect::<Vec<_>>()
    };
    let lacking = lines_named("");
    assert!(
        lacking.len() > 1 && lacking[0].starts_with("plugins.probe.grants.env = "),
        "{lacking:?}"
    );
    assert_eq!(lines_named("plugins.probe.grants.env = ['ONLY_THIS']"), lacking);
    assert_eq!(lines_named(&lacking[0]), lacking[1..]);
    assert_eq!(lines_named(&lacking.join("\n")), [""; 0]);
}

#[test]
fn nested_settings_come_from_the_config_and_from_dotted_flags() {
    let gpu_cost = |config: &str, more: &[&str]| {
        let tree = Tree::empty();
        let flags = [
            "once",
            "--replay",
            "demo",
            "--count",
            "2",
            "--plugin",
            &TEAM_COST,
            "--config",
            &tree.write("config.toml", config),
        ];
        Scrape::parse(&stdout_of(gaugelet(&flags).args(more)))
            .value(r#"team_cost_total{team="ml",resource="gpu"}"#)
    };
    // The team holds two cards, and the demo's collections are 30 s apart.
    let table = "[plugins.team-cost.settings.prices]\ncpu_hour = 0\ngib_hour = 0\ngpu_hour = 60\n";
    for (config, flags, expected) in [
        ("", &["--set", "team-cost.prices.gpu_hour=120"][..], 2.0),
        (table, &[], 1.0),
        (&format!("{table}gpu_models.Test-double = 180"), &[], 3.0),
        (table, &["--set", "team-cost.prices.gpu_models.double=240"], 4.0),
    ] {
        crate::support::assert_near(gpu_cost(config, flags), expected, 0.05);
    }
    ran(&mut gaugelet(&["once", "--plugin", &TEAM_COST, "--set", "team-cost.label.inner=1"]))
        .expect(1, "not a table");
}

#[test]
fn a_file_that_costs_too_much_to_compile_is_refused() {
    let said = once_with(
        "plugins.rogue.limits.compile_memory = '2M'",
        &["--plugin", &ROGUE, "--cache-dir", "none"],
    );
    said.expect(1, "compiling it needs more than its compile_memory limit of 2097152 bytes");
}
