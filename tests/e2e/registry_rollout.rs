//! Daemons that follow a tag in a real registry.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::binary::{Daemon, gaugelet};
use crate::support::guests::{PROBE, broken_rogue, rogue_version};
use crate::support::jobs::ran;
use crate::support::prometheus::Prometheus;
use crate::support::registry::{FORMS, HOST, Registry};
use crate::support::tree::{Tree, fixture};
use crate::support::{eventually, meanwhile};

const ROLLOUT: &str = r#"count by (version) (gaugelet_plugin_info{plugin="site"})"#;
const REFUSED: &str = r#"gaugelet_plugin_refused{plugin="site"}"#;

/// As the manual says: a version is signed under a tag of its own, and only then does `stable` move to it.
fn release(registry: &Registry, plugin: &[u8], key: &str) {
    let pinned = registry.push(plugin, "site:next");
    registry.sign(&pinned, key, FORMS[0]);
    registry.client("oras", &["tag", "--plain-http", &pinned, "stable"]);
}

fn configure(node: &Tree, keys: &[&str], more: &str) -> String {
    let entry = format!("plugins.site.file = 'oci://{HOST}/site:stable'");
    node.write("config.toml", format!("registries.trusted_keys = {keys:?}\n{entry}\n{more}"))
}

fn serve(node: &Tree) -> Daemon {
    let [config, state] =
        ["config.toml", "state"].map(|name| node.path(name).display().to_string());
    let flags =
        ["--plugin", "containers", "--plugin", "site", "--no-history", "--state-dir", &state];
    Daemon::start(&[&["--root", &fixture("hybrid"), "--config", &config], &flags[..]].concat())
}

#[track_caller]
fn wait_for_version(daemon: &Daemon, version: &str) {
    let info = format!("gaugelet_plugin_info{{plugin=\"site\",version=\"{version}\"}}");
    daemon.scrape_until(&info, |scrape| {
        scrape.get(&info).is_some()
            && scrape.get(r#"gaugelet_plugin_up{plugin="site"}"#) == Some(1.0)
    });
}

#[test]
fn three_daemons_follow_a_tag_meet_a_broken_version_and_restart_with_the_registry_down() {
    let (first, second, broken) = (rogue_version(1), rogue_version(2), broken_rogue());
    let unsigned = rogue_version(4);
    let Some(mut registry) = Registry::new(false) else { return };
    let key = registry.make_key("ours");
    registry.make_key("theirs");
    release(&registry, &first, "ours");
    let nodes = [(); 3].map(|()| Tree::empty());
    nodes.iter().for_each(|node| _ = configure(node, &[&key], "registries.check_interval = '1s'"));
    let daemons = nodes.each_ref().map(serve);
    daemons.iter().for_each(|daemon| wait_for_version(daemon, "0.0.1"));
    let targets = daemons.each_ref().map(|daemon| &daemon.address);
    let jobs = format!(
        "scrape_configs: [{{job_name: nodes, static_configs: [{{targets: {targets:?}}}]}}]"
    );
    let Some(prometheus) = Prometheus::with_config(&jobs) else { return };
    let wait_for_rollout = |version: &str| {
        let expected = [(json!({"version": version}), 3.0)];
        eventually(version, || (prometheus.query(ROLLOUT) == expected).then_some(()));
    };
    wait_for_rollout("0.0.1");

    let scrape_all = || {
        for daemon in &daemons {
            daemon.scrape().expect(
                "",
                &[("rogue_value", Some(1.0)), ("container_spec_cpu_quota", Some(25_000.0))],
            );
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    };
    meanwhile(scrape_all, || {
        release(&registry, &second, "ours");
        wait_for_rollout("0.0.2");
        for (plugin, signer, cause) in [
            (&unsigned, "theirs", "wrongly signed"),
            (&broken, "ours", "site 0.0.9: its first collection failed"),
        ] {
            release(&registry, plugin, signer);
            for daemon in &daemons {
                daemon.wait_for_log(cause, 1);
                assert_eq!(daemon.scrape().value(REFUSED), 1.0);
            }
        }
        wait_for_rollout("0.0.2");
    });
    assert!(prometheus.samples("up").iter().all(|up| *up == 1.0));
    assert!(prometheus.samples("gaugelet_plugin_up").iter().all(|up| *up == 1.0));

    // The broken version is the last that each has pulled.
    daemons.into_iter().for_each(|daemon| assert!(daemon.stop(Signal::TERM).0.success()));
    registry.process = None;
    let daemons = nodes.each_ref().map(serve);
    for daemon in &daemons {
        let scrape = daemon.scrape();
        scrape.value(r#"gaugelet_plugin_info{plugin="site",version="0.0.2"}"#);
        assert_eq!(scrape.value("rogue_value"), 1.0);
        daemon.wait_for_log("the registry cannot be reached", 1);
    }
    registry.start();
    release(&registry, &rogue_version(3), "ours");
    for (daemon, node) in daemons.iter().zip(&nodes) {
        wait_for_version(daemon, "0.0.3");
        daemon.scrape_until("the refusal is over", |scrape| scrape.get(REFUSED).is_none());
        // One record, and the running version alone.
        eventually("the old copy goes", || {
            (fs::read_dir(node.path("state/pulled")).unwrap().count() == 2).then_some(())
        });
    }
}

#[test]
fn a_registry_that_hangs_delays_no_start_scrape_or_reload() {
    let plugin = rogue_version(1);
    let Some(registry) = Registry::new(false) else { return };
    let key = registry.make_key("ours");
    release(&registry, &plugin, "ours");
    let server = registry.process.as_ref().unwrap();
    server.signal(Signal::STOP);

    // A pull gives up after 30 s and says so. All of this comes before that.
    let node = Tree::empty();
    configure(&node, &[&key], "");
    let daemon = serve(&node);
    assert_eq!(daemon.fresh_scrape().value("container_spec_cpu_quota"), 25_000.0);
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("INFO  reloaded", 1);
    assert!(daemon.scrape().get(REFUSED).is_none(), "{}", daemon.log());
    server.signal(Signal::CONT);
    wait_for_version(&daemon, "0.0.1");
}

#[test]
fn a_reload_resolves_the_tag_and_applies_grants_and_keys_even_with_the_registry_down() {
    let (first, second) = (rogue_version(1), fs::read(&*PROBE).unwrap());
    let Some(mut registry) = Registry::new(false) else { return };
    let (key, other_key) = (registry.make_key("ours"), registry.make_key("other"));
    release(&registry, &first, "ours");
    let node = Tree::empty();
    configure(&node, &[&key], "");
    let daemon = serve(&node);
    wait_for_version(&daemon, "0.0.1");
    let grants = || daemon.json("/api/v1/plugins")[1]["grants"].clone();

    // The update asks for logs, commands and more, and gets none of it.
    let before = grants();
    release(&registry, &second, "ours");
    daemon.signal(Signal::HUP);
    wait_for_version(&daemon, "1.2.3");
    assert_eq!((grants(), &before["logs"]), (before.clone(), &json!(false)));
    eventually("it is kept", || {
        let mut kept = fs::read_dir(node.path("state/pulled")).unwrap().flatten();
        kept.any(|file| fs::read(file.path()).is_ok_and(|bytes| bytes == second)).then_some(())
    });

    registry.process = None;
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("the registry cannot be reached", 1);
    configure(&node, &[&key], "plugins.site.grants.logs = true");
    daemon.signal(Signal::HUP);
    eventually("the grant applies", || (grants()["logs"] == true).then_some(()));

    configure(&node, &[&other_key], "");
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("plugin site 1.2.3: removed", 1);
    daemon.scrape_until("it is refused", |scrape| scrape.get(REFUSED).is_some());
}

#[test]
fn a_daemon_does_not_start_on_a_reference_that_is_wrong_or_not_pinned() {
    let node = Tree::empty();
    for (reference, cause) in [
        ("oci://127.0.0.1:1/site:1", "needs a trusted key or a digest"),
        ("oci://site:1", "is not a reference such as"),
    ] {
        let config = node.write("config.toml", format!("plugins.site.file = '{reference}'"));
        ran(&mut gaugelet(&["serve", "--listen", "127.0.0.1:0", "--config", &config]))
            .expect(1, cause);
    }
}
