//! Plugins come, change and go in a running daemon.

use std::fs;

use rustix::process::Signal;

use crate::support::binary::{Daemon, gaugelet, let_collection_age};
use crate::support::guests::{ROGUE, broken_rogue, patched, rogue_version};
use crate::support::jobs::ran;
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{eventually, meanwhile};

const COUNT: &str = r#"rogue_value{got="count"}"#;

fn serve(tree: &Tree, config: &str) -> Daemon {
    fs::create_dir_all(tree.path("plugins")).unwrap();
    Daemon::start(&["--root", &fixture("hybrid"), "--config", &configure(tree, config)])
}

fn configure(tree: &Tree, entries: &str) -> String {
    tree.write("config.toml", format!("plugin_dir = 'plugins'\n{entries}"))
}

fn assert_bundle_is_untouched(scrape: &Scrape) {
    assert_eq!(scrape.value("container_spec_cpu_quota"), 25_000.0);
    assert_eq!(scrape.value(r#"gaugelet_plugin_restarts_total{plugin="containers"}"#), 0.0);
}

#[test]
fn a_file_is_added_replaced_and_removed_with_no_failed_scrape() {
    let tree = Tree::empty();
    let daemon = serve(&tree, "plugins.site.settings.act = 'count'");
    meanwhile(
        || assert_bundle_is_untouched(&daemon.scrape()),
        || {
            tree.write("plugins/site.wasm", rogue_version(1));
            daemon.scrape_until("it is loaded", |scrape| scrape.get(COUNT).is_some());

            // Its series and its route never lapse, and its total never falls.
            let mut highest = 0.0;
            let ask = || {
                let count = daemon.scrape().value(COUNT);
                assert!(count >= std::mem::replace(&mut highest, count));
                daemon.get("/rogue");
            };
            meanwhile(ask, || {
                for number in [2, 1, 2] {
                    let earlier = daemon.log().matches(": replaced").count();
                    tree.write("plugins/site.wasm", rogue_version(number));
                    daemon.wait_for_log(": replaced", earlier + 1);
                    assert_eq!(
                        daemon.json("/api/v1/plugins")[6]["version"],
                        format!("0.0.{number}")
                    );
                }
            });

            fs::remove_file(tree.path("plugins/site.wasm")).unwrap();
            daemon.wait_for_log("plugin site 0.0.2: removed", 1);
            assert!(daemon.scrape().select(r#"{plugin="site"}"#).is_empty());
            assert_eq!(daemon.request("/rogue", &[]).status, 404);
            // Its names are free again.
            tree.write("plugins/heir.wasm", rogue_version(1));
            daemon.wait_for_log("plugin heir 0.0.1: loaded", 1);
        },
    );
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let names: Vec<_> = threads
        .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("comm")).ok())
        .collect();
    assert!(
        names.contains(&"heir\n".to_owned()) && !names.contains(&"site\n".to_owned()),
        "{names:?}"
    );
}

#[test]
fn a_replacement_that_fails_leaves_the_old_one_running_and_says_why() {
    let tree = Tree::empty();
    let whole = fs::read(&*ROGUE).unwrap();
    tree.write("plugins/site.wasm", &whole);
    let daemon = serve(&tree, "");
    meanwhile(
        || assert_eq!(daemon.scrape().value("rogue_value"), 1.0),
        || {
            for (bytes, cause) in [
                (whole[..whole.len() / 2].to_vec(), "cut short"),
                (
                    patched(&ROGUE, "@1.0.0", "@1.7.0"),
                    "it wants gaugelet:plugin@1.7.0, and this host offers 1.0.0",
                ),
                (patched(&ROGUE, "at start: rest", "at start: spin"), "over its time limit"),
                (broken_rogue(), "site 0.0.9: its first collection failed: "),
                (patched(&ROGUE, "\"rogue_value\"", "\"rogue value\""), "not a valid metric name"),
                (
                    patched(&ROGUE, r#""/rogue", "/healthy""#, r#""/monitor/history"  "#),
                    "belongs to plugin mesos-stats",
                ),
            ] {
                tree.write("plugins/site.wasm", bytes);
                daemon.wait_for_log(cause, 1);
                assert!(
                    daemon.log().ends_with("; the one loaded before goes on\n"),
                    "{}",
                    daemon.log()
                );
                assert!(
                    daemon.json("/api/v1/plugins")[6]["load_error"]
                        .as_str()
                        .unwrap()
                        .contains(cause)
                );
                daemon.scrape_until("it shows", |scrape| {
                    scrape.get(r#"gaugelet_plugin_refused{plugin="site"}"#) == Some(1.0)
                });
            }
        },
    );
    tree.write("plugins/site.wasm", &whole);
    daemon.scrape_until("the refusal is over", |scrape| {
        scrape.get("gaugelet_plugin_refused").is_none()
    });
    assert!(!daemon.log().contains("replaced"));
}

#[test]
fn sighup_applies_the_config_and_leaves_untouched_plugins_their_memory() {
    let tree = Tree::empty();
    tree.write("plugins/site.wasm", fs::read(&*ROGUE).unwrap());
    // Its labels count up in its own memory, so a new instance would begin again at 0.
    let site = "plugins.site.settings.act = 'new-labels'\n";
    let daemon = serve(&tree, site);
    let is_first_instance = || daemon.fresh_scrape().get(r#"rogue_value{got="0"}"#).is_none();
    assert!(is_first_instance());

    configure(
        &tree,
        &format!(
            "interval = '1m'\n{site}plugins.mesos-stats.enabled = false\nplugins.containers.metric_prefix = 'my_'"
        ),
    );
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("INFO  reloaded", 1);
    let scrape = daemon.scrape();
    assert!(
        scrape.get("my_container_spec_cpu_quota").is_some()
            && scrape.get("mesos_cpus_limit").is_none()
    );
    assert!(daemon.log().contains("the other changes need a restart"));
    assert!(is_first_instance() && !daemon.log().contains("site 0.0.1: replaced"));

    configure(&tree, "plugins.site.setings.act = 'loop'");
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("nothing is reloaded: config file", 1);
    let scrape = daemon.fresh_scrape();
    assert_eq!(scrape.value("gaugelet_reload_failed"), 1.0);
    assert!(
        scrape.get("my_container_spec_cpu_quota").is_some()
            && daemon.get("/").contains("did you mean `settings`")
    );
}

#[test]
fn a_bad_file_in_the_directory_blocks_no_other_and_takes_no_name() {
    let tree = Tree::empty();
    for name in ["good", "pai", "twin", "not plain", ".hidden"] {
        tree.write(&format!("plugins/{name}.wasm"), fs::read(&*ROGUE).unwrap());
    }
    tree.write("plugins/empty.wasm", "");
    let daemon = serve(&tree, "");
    let scrape = daemon.scrape();
    let refused: Vec<_> = scrape
        .select("gaugelet_plugin_refused")
        .iter()
        .map(|series| series.labels["plugin"].clone())
        .collect();
    assert_eq!(refused, ["empty", "not plain.wasm", "pai.wasm", "twin"]);
    assert_eq!(scrape.value("rogue_value"), 1.0);
    assert_eq!(daemon.json("/api/v1/plugins")[3]["origin"], "bundled");
    assert!(daemon.log().contains("belongs to plugin good; it is not loaded"));
}

#[test]
fn scrapes_are_answered_while_a_plugin_compiles() {
    let tree = Tree::empty();
    fs::create_dir(tree.path("plugins")).unwrap();
    let directory = tree.path("plugins").display().to_string();
    let daemon = Daemon::start(&[
        "--root",
        &fixture("hybrid"),
        "--plugin",
        "containers",
        "--plugin-dir",
        &directory,
        "--cache-dir",
        "none",
    ]);
    tree.write("plugins/site.wasm", rogue_version(1));
    // The compiler is caught and held, so it takes as long as this test likes.
    let compiler = loop {
        let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
        let children: String = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok())
            .collect();
        match children.trim().parse().ok().and_then(rustix::process::Pid::from_raw) {
            Some(pid) => break pid,
            None => assert!(!daemon.log().contains("site"), "{}", daemon.log()),
        }
    };
    rustix::process::kill_process(compiler, Signal::STOP).unwrap();
    for _ in 0..2 {
        assert_bundle_is_untouched(&daemon.fresh_scrape());
    }
    assert!(!daemon.log().contains("site"));
    rustix::process::kill_process(compiler, Signal::CONT).unwrap();
    daemon.wait_for_log("plugin site 0.0.1: loaded", 1);
}

#[test]
fn an_entry_that_names_no_plugin_is_warned_of_and_refuses_none() {
    let tree = Tree::empty();
    let file = tree.write("plugins/site.wasm", rogue_version(1));
    let again = format!(
        "plugins.again = {{ file = {file:?}, metric_prefix = 'again_', route_prefix = '/again' }}"
    );
    let daemon = serve(&tree, &format!("plugins.site.settings.act = 'count'\n{again}"));
    assert!(
        daemon.scrape().get(COUNT).is_some() && daemon.scrape().get("again_rogue_value").is_some()
    );

    // The file of `cpu`, one letter from a bundled plugin, has been removed.
    let strays = "plugins.sitee.settings.act = 'count'\nplugins.cpu.settings.act = 'count'";
    let config = configure(&tree, strays);
    let hint = "[plugins.sitee] has no `file`, and names no known plugin; did you mean `site`?";
    ran(&mut gaugelet(&["plugin", "list", "--config", &config])).expect(0, hint);
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("INFO  reloaded", 1);
    for daemon in [daemon, serve(&tree, strays)] {
        assert!(daemon.log().contains(hint) && daemon.log().contains("did you mean `gpu`?"));
        let scrape = daemon.scrape_until("both report", |scrape| {
            scrape.get(r#"gaugelet_plugin_up{plugin="gpu"}"#) == Some(1.0)
                && scrape.get("rogue_value") == Some(1.0)
        });
        assert!(scrape.select("gaugelet_plugin_refused").is_empty());
    }
}

/// Waits until `owner` runs, and `loser` is refused for a name of its.
#[track_caller]
fn wait_for_owner(daemon: &Daemon, owner: &str, loser: &str) {
    daemon.scrape_until("the name has its owner", |scrape| {
        let of = |family: &str, plugin: &str| {
            scrape.get(&format!("gaugelet_plugin_{family}{{plugin={plugin:?}}}"))
        };
        [of("up", owner), of("up", loser), of("refused", loser)] == [Some(1.0), None, Some(1.0)]
    });
    daemon.wait_for_log(&format!("belongs to plugin {owner}; it is not loaded"), 1);
}

#[test]
fn a_plugin_with_an_entry_outranks_one_that_only_lies_in_the_directory() {
    let tree = Tree::empty();
    for name in ["acme", "site"] {
        tree.write(&format!("plugins/{name}.wasm"), rogue_version(1));
    }
    let entry = "plugins.site.settings.act = 'count'";
    let daemon = serve(&tree, entry);
    wait_for_owner(&daemon, "site", "acme");
    let listing = ran(&mut gaugelet(&["plugin", "list", "--config", &configure(&tree, entry)]));
    let listing = listing.expect(1, "refused: 1").stdout;
    assert!(listing.contains("\nsite 0.0.1 ("), "{listing}");
    assert!(listing.contains("acme is refused: ") && listing.contains("belongs to plugin site"));

    // The entry moves to the other, and then the first file comes anew beside a running stranger.
    configure(&tree, "plugins.acme.settings.act = 'count'\nplugins.late.settings.act = 'count'");
    daemon.signal(Signal::HUP);
    wait_for_owner(&daemon, "acme", "site");
    fs::remove_file(tree.path("plugins/acme.wasm")).unwrap();
    daemon.wait_for_log("plugin site 0.0.1: loaded", 2);
    tree.write("plugins/late.wasm", rogue_version(1));
    wait_for_owner(&daemon, "late", "site");
}

#[test]
fn plugin_list_fails_on_a_clash_with_the_bundle() {
    let tree = Tree::empty();
    tree.write("plugins/site.wasm", rogue_version(1));
    let list =
        |entry: &str| ran(&mut gaugelet(&["plugin", "list", "--config", &configure(&tree, entry)]));
    list("").expect(0, "");
    let listing =
        list("plugins.site.settings.family = 'container_threads'").expect(1, "refused: 1");
    assert!(listing.stdout.contains("`container_threads` belongs to plugin containers"));
}

#[test]
fn one_added_during_a_scrape_is_not_said_to_be_down() {
    let tree = Tree::v2(&[("a/memory.current", "1\n")]);
    fs::create_dir_all(tree.path("plugins")).unwrap();
    // The scrape waits for this one's first collection.
    tree.write("slow.wasm", patched(&ROGUE, r#""/rogue", "/healthy""#, r#""/other", "/another""#));
    let config = configure(
        &tree,
        "request_deadline = '1m'\nplugins.site.settings.act = 'count'\n[plugins.slow]\nfile = 'slow.wasm'\n\
         settings = { act = 'sleep', family = 'slow_value' }\nlimits.time = '6s'",
    );
    let daemon = Daemon::start(&["--root", tree.root(), "--config", &config]);
    let scrape = std::thread::scope(|scope| {
        let blocked = scope.spawn(|| daemon.scrape());
        let_collection_age();
        tree.write("plugins/site.wasm", rogue_version(1));
        eventually("it is loaded", || daemon.json("/api/v1/plugins").get(7).map(drop));
        blocked.join().unwrap()
    });
    let up = r#"gaugelet_plugin_up{plugin="site"}"#;
    assert_ne!(scrape.get(up), Some(0.0));
    assert_eq!(daemon.fresh_scrape().value(up), 1.0);
}
