//! A plugin's saved state comes back after a trap, an upgrade and a `kill -9`.

use std::fs;

use rustix::process::Signal;

use crate::support::binary::{Daemon, collecting};
use crate::support::guests::{ROGUE, patched};
use crate::support::jobs::ran;
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};

const COUNT: &str = r#"rogue_value{got="count"}"#;

fn flags(plugin: &str, act: &str, state: &str) -> [String; 8] {
    [
        "--root",
        &fixture("v2"),
        "--plugin",
        plugin,
        "--set",
        &format!("rogue.act={act}"),
        "--state-dir",
        state,
    ]
    .map(str::to_owned)
}

fn serve(plugin: &str, act: &str, state: &str) -> Daemon {
    let flags = flags(plugin, act, state);
    // The history would name each fault of the directory a second time.
    Daemon::start(&[&flags.each_ref().map(String::as_str)[..], &["--no-history"]].concat())
}

/// The count, and the log.
fn count_once(state: &str) -> (f64, String) {
    let said = ran(&mut collecting(
        &["once"],
        &flags(&ROGUE, "count", state).each_ref().map(String::as_str),
    ))
    .expect(0, "");
    (Scrape::parse(&said.stdout).value(COUNT), said.stderr)
}

#[test]
fn no_total_that_was_scraped_is_lost_to_a_kill_or_an_upgrade() {
    let tree = Tree::empty();
    let (state, upgrade) = (
        format!("{}/made/on/demand", tree.root()),
        tree.write("next.wasm", patched(&ROGUE, "0.0.1\"", "0.0.2\"")),
    );
    let mut scraped = 0.0;
    for plugin in [&*ROGUE, &*ROGUE, &upgrade] {
        let daemon = serve(plugin, "count", &state);
        let scrape = daemon.fresh_scrape();
        assert_eq!(
            [scrape.value(COUNT), scrape.value("gaugelet_plugin_state_stored")],
            [scraped + 2.0, 1.0]
        );
        scraped += 2.0;
        daemon.stop(Signal::KILL);
    }
}

#[test]
fn a_disk_that_hangs_costs_no_scrape_and_gets_the_latest_state_when_it_answers() {
    let tree = Tree::empty();
    // Opening a FIFO blocks until its other end is opened.
    let lock = tree.fifo("rogue.lock");
    let daemon = serve(&ROGUE, "count", tree.root());
    let scrape = daemon.scrape_until("it counts on", |scrape| scrape.value(COUNT) >= 3.0);
    assert_eq!(scrape.value("gaugelet_plugin_state_stored"), 0.0);
    assert_eq!(scrape.value(r#"gaugelet_plugin_errors_total{reason="late"}"#), 0.0);

    let _other_end = fs::File::open(lock).unwrap();
    let scrape = daemon
        .scrape_until("it is stored", |scrape| scrape.value("gaugelet_plugin_state_stored") == 1.0);
    let (_, log) = daemon.stop(Signal::KILL);
    assert_eq!(log.matches("rogue.state").count(), 1, "{log}");
    assert_eq!(count_once(tree.root()).0, scrape.value(COUNT) + 1.0);
}

#[test]
fn what_a_call_saved_before_it_trapped_is_not_kept() {
    let daemon = serve(&ROGUE, "count-and-trap", "none");
    let scrape = daemon
        .scrape_until("it has counted after a restart", |scrape| scrape.get(COUNT) >= Some(3.0));
    let counts = [scrape.value(COUNT), scrape.value("gaugelet_plugin_restarts_total")];
    // Each instance counts twice, and traps at its third. Had that been kept, this would be 4.
    assert_eq!(counts, [3.0, 1.0]);
    assert_eq!(scrape.get("gaugelet_plugin_state_stored"), None);
}

#[test]
fn a_damaged_file_is_set_aside_and_never_handed_over() {
    let tree = Tree::empty();
    assert_eq!([count_once(tree.root()).0, count_once(tree.root()).0], [1.0, 2.0]);
    let mut damaged = fs::read(tree.path("rogue.state")).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    tree.write("rogue.state", &damaged);
    let (count, log) = count_once(tree.root());
    assert_eq!(count, 1.0);
    let aside = log.split_once("it is kept as ").unwrap().1.split_once(',').unwrap().0;
    assert_eq!(fs::read(aside).unwrap(), damaged);
}

#[test]
fn a_directory_that_is_anothers_or_unwritable_costs_only_the_storing() {
    let tree = Tree::empty();
    let owner = serve(&ROGUE, "count", tree.root());
    let stored = fs::read(tree.path("rogue.state")).unwrap();
    for (directory, cause) in
        [(tree.root(), "another Gaugelet saves there"), ("/proc/version/state", "Not a directory")]
    {
        let other = serve(&ROGUE, "count", directory);
        let scrape = other.fresh_scrape();
        assert!(scrape.value(COUNT) >= 2.0);
        assert_eq!(scrape.value("gaugelet_plugin_state_stored"), 0.0);
        assert_eq!(other.log().matches(cause).count(), 1, "{}", other.log());
    }
    assert_eq!(fs::read(tree.path("rogue.state")).unwrap(), stored);
    drop(owner);
}
