//! What plugins use together, or over time: memory, the log and the disk.

use std::fs;
use std::time::Instant;

use rustix::process::Signal;

use crate::support::binary::Daemon;
use crate::support::cgroups::{Cgroup, by_version};
use crate::support::guests::ROGUE;
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{eventually, needs};

const MIB: f64 = 1048576.0;

fn limit(cgroup: &Cgroup, size: &str) {
    cgroup.write(by_version(("memory.limit_in_bytes", "memory.max")), size);
}

fn serve_in(cgroup: &Cgroup, config: &str) -> Daemon {
    let mut command = cgroup.gaugelet(&["serve", "--listen", "127.0.0.1:0", "--config", config]);
    command.args(["--root", &fixture("hybrid")]);
    for flag in ["--docker", "--cri", "--kubelet", "--nvml", "--state-dir"] {
        command.args([flag, "none"]);
    }
    Daemon::spawn(command)
}

/// An entry for one more copy of the rogue.
fn rogue(name: &str, settings: &str) -> String {
    format!(
        "[plugins.{name}]\nfile = {:?}\nmetric_prefix = '{name}_'\nroute_prefix = '/{name}'\n\
         settings = {{ {settings} }}\nlimits.time = '60s'\n",
        *ROGUE
    )
}

fn memory_errors(scrape: &Scrape, plugin: &str) -> f64 {
    let series = format!(r#"gaugelet_plugin_errors_total{{plugin="{plugin}",reason="memory"}}"#);
    scrape.get(&series).unwrap_or_default()
}

#[test]
fn plugins_within_their_own_limits_are_stopped_before_the_daemons_cgroup_is_full() {
    if !needs::root() {
        return;
    }
    let cgroup = Cgroup::new();
    limit(&cgroup, "512M");
    cgroup.forbid_swap();
    let tree = Tree::empty();
    let config = rogue("one", "act = 'hoard'")
        + &rogue("two", "act = 'hoard'")
        + &rogue("wide", "act = 'many-columns'");
    let daemon = serve_in(&cgroup, &tree.write("config.toml", config));
    let scrape = daemon.scrape_until("each has been stopped twice", |scrape| {
        ["one", "two"].iter().all(|plugin| memory_errors(scrape, plugin) >= 2.0)
    });
    assert_eq!(scrape.value(r#"gaugelet_plugin_restarts_total{plugin="containers"}"#), 0.0);
    daemon
        .scrape_until("the bundle reports", |scrape| scrape.get("mesos_cpus_limit") == Some(0.25));
    daemon.wait_for_log("all plugins together are over their memory budget of 360", 1);
    daemon.wait_for_log("over the 720 columns that the memory budget allows", 1);
}

#[test]
fn the_largest_plugin_makes_room_and_the_budget_follows_an_ancestors_limit() {
    if !needs::root() {
        return;
    }
    let parent = Cgroup::new();
    limit(&parent, "512M");
    let cgroup = parent.child("daemon");
    let tree = Tree::empty();
    let large = rogue("large", "act = 'reserve', mebibytes = 230");
    let daemon = serve_in(&cgroup, &tree.write("config.toml", &large));
    let scrape = daemon.scrape_until("it fits", |scrape| scrape.get("large_rogue_value").is_some());
    assert_eq!(scrape.value("gaugelet_memory_budget_bytes"), 360.0 * MIB);
    assert!(scrape.value("gaugelet_memory_budget_used_bytes") > 230.0 * MIB);

    // The one that asks last is not the one that pays.
    tree.write("config.toml", large + &rogue("small", "act = 'reserve', mebibytes = 180"));
    daemon.signal(Signal::HUP);
    let scrape = daemon.scrape_until("the large one has made room", |scrape| {
        memory_errors(scrape, "large") >= 1.0 && scrape.get("small_rogue_value").is_some()
    });
    assert_eq!(memory_errors(&scrape, "small"), 0.0);

    limit(&parent, "256M");
    let scrape = daemon
        .scrape_until("the other is too large now", |scrape| memory_errors(scrape, "small") >= 1.0);
    assert_eq!(scrape.value("gaugelet_memory_budget_bytes"), 168.0 * MIB);
    assert_eq!(memory_errors(&scrape, "containers"), 0.0);
}

fn serve_rogue(tree: &Tree, entry: &str) -> Daemon {
    let config = tree.write("config.toml", format!("[plugins.rogue]\n{entry}"));
    let root = fixture("v2");
    let state = tree.root();
    Daemon::start(&["--root", &root, "--config", &config, "--plugin", &ROGUE, "--state-dir", state])
}

#[test]
fn neither_routes_nor_notices_fill_the_log_and_the_plugin_goes_on() {
    let tree = Tree::empty();
    for settings in ["act = 'chatter', when = 'route'", "act = 'notices'"] {
        let started = Instant::now();
        let daemon = serve_rogue(&tree, &format!("settings = {{ {settings} }}"));
        for _ in 0..50 {
            daemon.get("/rogue");
        }
        let scrape = daemon.scrape();
        assert!(scrape.value("gaugelet_plugin_dropped_log_lines_total") > 0.0);
        assert_eq!(scrape.value("gaugelet_plugin_restarts_total"), 0.0);
        daemon.wait_for_log("plugin rogue is over its log_rate of 4096 bytes a second", 1);
        let logged = daemon.log().matches('x').count() as f64;
        assert!(logged < 65536.0 + 4096.0 * started.elapsed().as_secs_f64(), "{logged}");
    }
}

/// Which of the rogue's large saves is in its file.
fn stored_save(tree: &Tree) -> u8 {
    fs::read(tree.path("rogue.state")).unwrap()["gaugelet state 1\n".len() + 32]
}

#[test]
fn saves_beyond_the_rate_are_written_late_and_the_last_is_never_lost() {
    let save_often = |tree: &Tree, rate: &str| {
        let settings = "settings = { act = 'save-much', when = 'route' }";
        let limits = format!("limits = {{ state = '2M', state_rate = '{rate}' }}");
        let daemon = serve_rogue(tree, &format!("{settings}\n{limits}"));
        for _ in 0..20 {
            daemon.get("/rogue");
        }
        daemon
    };
    let tree = Tree::empty();
    let daemon = save_often(&tree, "1K");
    assert_eq!(stored_save(&tree), 2);
    assert_eq!(daemon.scrape().value("gaugelet_plugin_state_stored"), 0.0);
    daemon.stop(Signal::TERM);
    assert_eq!(stored_save(&tree), 20);

    let tree = Tree::empty();
    let _daemon = save_often(&tree, "1M");
    eventually("the last save is written unasked", || (stored_save(&tree) == 20).then_some(()));
}
