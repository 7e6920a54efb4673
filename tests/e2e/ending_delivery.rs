//! Each ending reaches a collection that succeeds, once, whatever happens to the plugin.

use std::fs;

use rustix::process::Signal;

use crate::support::binary::{Daemon, collecting, gaugelet};
use crate::support::cgroups::Cgroup;
use crate::support::guests::{ROGUE, patched};
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{eventually, needs, stdout_of};

const ON_ENDING: &str = r#"runs = ["ending" ]"#;
const ON_TIMER: &str = r#"runs = ["timer"  ]"#;

/// A rogue that counts endings, and a tree whose cgroups make it fail.
struct Rig {
    tree: Tree,
    daemon: Daemon,
}

impl Rig {
    fn start(runs: &str, interval: &str, cgroups: &[&str]) -> Rig {
        let tree = Tree::v2(&[]);
        cgroups.iter().for_each(|name| add(&tree, name));
        write_rogue(&tree, runs);
        // Each ending makes 10 kB of output.
        let entry = "settings.act = 'count-endings'\nlimits.output = '300k'";
        let config = format!("[plugins.rogue]\nfile = 'rogue.wasm'\n{entry}");
        let config = tree.write("config.toml", config);
        let state = tree.path("state");
        let daemon = Daemon::start(&[
            "--root",
            tree.root(),
            "--config",
            &config,
            "--plugin",
            "rogue",
            "--interval",
            interval,
            "--state-dir",
            state.to_str().unwrap(),
        ]);
        Rig { tree, daemon }
    }

    fn wait_for(&self, series: &str, at_least: f64) -> Scrape {
        self.daemon.scrape_until(series, |scrape| scrape.get(series) >= Some(at_least))
    }

    /// Ends one more cgroup, after which nothing is left to come, and returns each path's count.
    fn counts_after(&self, last: &str) -> Vec<(String, f64)> {
        self.tree.remove_cgroup(last);
        let scrape = self.wait_for(&format!("rogue_value{{got=\"/{last}\"}}"), 1.0);
        let counted = scrape.select("rogue_value").into_iter();
        counted.filter_map(|one| Some((one.labels.get("got")?.clone(), one.value))).collect()
    }
}

fn add(tree: &Tree, name: &str) {
    tree.add_cgroup(name, &[("cgroup.procs", "")]);
}

fn write_rogue(tree: &Tree, runs: &str) -> String {
    tree.write("rogue.wasm", patched(&ROGUE, r#"runs = ["request"]"#, runs))
}

fn once_each(paths: &[&str]) -> Vec<(String, f64)> {
    paths.iter().map(|path| (format!("/{path}"), 1.0)).collect()
}

fn errors(reason: &str) -> String {
    format!("gaugelet_plugin_errors_total{{reason=\"{reason}\"}}")
}

#[test]
fn a_plugin_that_runs_on_endings_is_called_with_no_tick_and_no_scrape() {
    // Only a real kernel tells of an ending.
    if !needs::root() {
        return;
    }
    let (tree, cgroup) = (Tree::empty(), Cgroup::new());
    let path = cgroup.path.clone();
    let config = tree.write("config.toml", format!("workloads.include = [{{ path = '{path}' }}]"));
    let rogue = write_rogue(&tree, ON_ENDING);
    let act = "rogue.act=count-endings";
    let daemon =
        Daemon::start(&["--config", &config, "--plugin", &rogue, "--set", act, "--interval", "1h"]);
    drop(cgroup.occupy());
    drop(cgroup);
    daemon.wait_for_log(&format!("{path} has ended"), 1);
}

#[test]
fn endings_outlast_an_error_a_trap_and_a_replacement() {
    let rig = Rig::start(ON_TIMER, "100ms", &["a", "b", "z"]);
    add(&rig.tree, "error");
    rig.wait_for(&errors("error"), 1.0);
    rig.tree.remove_cgroup("a");
    rig.daemon.wait_for_log("it failed with 1 endings", 1);

    add(&rig.tree, "trap");
    rig.wait_for(&errors("trap"), 1.0);
    rig.tree.remove_cgroup("b");
    write_rogue(&rig.tree, ON_ENDING);
    rig.daemon.signal(Signal::HUP);
    eventually("the new version runs", || {
        rig.daemon.get("/api/v1/plugins").contains(r#"["ending"]"#).then_some(())
    });
    rig.tree.remove_cgroup("error");
    rig.tree.remove_cgroup("trap");
    assert_eq!(rig.counts_after("z"), once_each(&["a", "b", "error", "trap", "z"]));
}

#[test]
fn a_backlog_over_the_output_limit_comes_in_portions() {
    let names: Vec<_> = (10..50).map(|number| format!("all/{number}")).collect();
    let mut names: Vec<_> = names.iter().map(String::as_str).collect();
    names.push("z");
    let rig = Rig::start(ON_TIMER, "100ms", &names);
    // The plugin is stopped while the backlog builds up.
    add(&rig.tree, "trap");
    rig.wait_for(&errors("trap"), 1.0);
    rig.tree.remove_cgroup("all");
    rig.tree.remove_cgroup("trap");
    names.splice(40..40, ["trap"]);
    names.insert(0, "all");
    assert_eq!(rig.counts_after("z"), once_each(&names));
    assert!(rig.daemon.scrape().value(&errors("output")) > 0.0);
}

#[test]
fn an_ending_on_which_the_plugin_always_fails_is_dropped_alone() {
    let rig = Rig::start(ON_TIMER, "100ms", &["a", "poison", "z"]);
    rig.tree.remove_cgroup("poison");
    rig.tree.remove_cgroup("a");
    let dropped = r#"gaugelet_plugin_dropped_endings_total{reason="failing"}"#;
    rig.wait_for(dropped, 1.0);
    assert_eq!(rig.counts_after("z"), once_each(&["a", "z"]));
    assert_eq!(rig.daemon.scrape().value(dropped), 1.0);
    rig.daemon.wait_for_log("it always fails on the ending of `/poison`", 1);
}

#[test]
fn a_clean_stop_delivers_the_pending_endings_before_it_stores_the_state() {
    let Rig { tree, daemon } = Rig::start(ON_TIMER, "1h", &["job"]);
    tree.remove_cgroup("job");
    let (status, log) = daemon.stop(Signal::TERM);
    assert!(status.success() && log.contains("/job has ended"), "{log}");
    let state = fs::read(tree.path("state/rogue.state")).unwrap();
    assert!(String::from_utf8_lossy(&state).contains(r#"{"/job":1.0}"#));
}

#[test]
fn a_plugin_with_only_endings_reports_in_once_and_passes_the_check() {
    let tree = Tree::v2(&[]);
    let rogue = write_rogue(&tree, ON_ENDING);
    let printed =
        stdout_of(&mut collecting(&["once"], &["--root", tree.root(), "--plugin", &rogue]));
    assert_eq!(Scrape::parse(&printed).value("rogue_value"), 1.0);
    stdout_of(&mut gaugelet(&["plugin", "check", &rogue]));
}
