//! Labels that one plugin sets on workloads, on other plugins' series.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use crate::support::binary::{Daemon, collecting, once};
use crate::support::guests::{OWNERS, ROGUE};
use crate::support::jobs::ran;
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, card, holder};
use crate::support::prometheus::Prometheus;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{eventually, meanwhile};

const CPU: &str = "container_cpu_usage_seconds_total";
const TABLE: &str = "etc/gaugelet/owners.txt";

fn entry(name: &str, targets: &[&str]) -> String {
    let grant = format!("grants.files = ['/{TABLE}']");
    format!("[plugins.{name}]\nfile = {:?}\n{grant}\nadds_labels_to = {targets:?}\n", *OWNERS)
}

/// The cgroups have used 1, 2, 4 and 8 seconds.
fn machine() -> Tree {
    let tree = Tree::v2(&[]);
    for (index, name) in ["web-1", "web-2", "db", "stray"].iter().enumerate() {
        tree.add_cgroup(name, &[("cpu.stat", &format!("usage_usec {}\n", 1_000_000 << index))]);
    }
    tree.write(TABLE, "/web-* shop\n/db plat\"form\\\n");
    tree
}

fn serve(tree: &Tree, config: &str) -> Daemon {
    let config = tree.write("config.toml", config);
    let plugins = ["--plugin", "containers", "--plugin", "owners"];
    Daemon::start(&[&["--root", tree.root(), "--config", &config], &plugins[..]].concat())
}

fn team_of(scrape: &Scrape, path: &str) -> Option<String> {
    scrape.select(&format!("{CPU}{{id={path:?}}}"))[0].labels.get("team").cloned()
}

#[test]
fn a_real_prometheus_sums_cpu_time_by_a_team_that_only_the_labeller_knows() {
    let tree = machine();
    let daemon = serve(&tree, &entry("owners", &["containers"]));
    let Some(prometheus) = Prometheus::scraping(&daemon) else { return };
    assert_eq!(
        prometheus.query(&format!("sort(sum by (team) ({CPU}))")),
        [(json!({"team": "shop"}), 3.0), (json!({"team": "plat\"form\\"}), 4.0), (json!({}), 8.0)]
    );
}

#[test]
fn no_series_changes_its_identity_as_workloads_come_and_the_labeller_fails() {
    let tree = machine();
    let daemon = serve(&tree, &entry("owners", &["containers"]));
    let mut paths = ["/metrics", "/metrics/containers"].into_iter().cycle();
    let each_has_its_team = || {
        let scrape = Scrape::parse(&daemon.get(paths.next().unwrap()));
        let of_web = |line: &&str| line.contains("id=\"/web-");
        assert!(scrape.text.lines().filter(of_web).count() >= 2);
        let lacking =
            scrape.text.lines().filter(of_web).find(|line| !line.contains("team=\"shop\""));
        assert_eq!(lacking, None);
        std::thread::sleep(std::time::Duration::from_millis(20));
    };
    meanwhile(each_has_its_team, || {
        for name in ["web-3", "web-4", "web-5"] {
            tree.add_cgroup(name, &[("cpu.stat", "usage_usec 1\n")]);
            eventually(name, || daemon.get("/metrics/containers").contains(name).then_some(()));
        }
        tree.remove_cgroup("web-5");
        tree.write(TABLE, "/web-* too many words");
        daemon.scrape_until("it fails", |scrape| {
            scrape.value(r#"gaugelet_plugin_up{plugin="owners"}"#) == 0.0
        });
        // A new workload is not lost for want of its labels.
        tree.add_cgroup("new", &[("cpu.stat", "usage_usec 1\n")]);
        assert_eq!(team_of(&daemon.fresh_scrape(), "/new"), None);
    });
    tree.write(TABLE, "/web-1 search");
    let scrape = daemon.scrape_until("the edit shows", |scrape| scrape.text.contains("search"));
    assert_eq!(
        ["/web-1", "/web-2"].map(|path| team_of(&scrape, path)),
        [Some("search".into()), None]
    );
}

#[test]
fn it_is_off_until_the_operator_turns_it_on_and_a_label_has_one_owner() {
    let tree = machine();
    let daemon = serve(&tree, &entry("owners", &[]));
    assert_eq!(team_of(&daemon.scrape(), "/web-1"), None);
    for (reloads, targets, team) in [(1, &["containers"][..], Some("shop")), (2, &["gpu"], None)] {
        tree.write("config.toml", entry("owners", targets));
        daemon.signal(Signal::HUP);
        daemon.wait_for_log("INFO  reloaded", reloads);
        assert_eq!(team_of(&daemon.scrape(), "/web-1").as_deref(), team);
    }

    let rogue = format!("[plugins.rogue]\nfile = {:?}\nadds_labels_to = '*'", *ROGUE);
    for (config, status, said) in [
        (
            entry("one", &["*"]) + &entry("two", &["gpu"]),
            1,
            "the label `team` belongs to plugin one",
        ),
        (entry("one", &["*"]) + &entry("two", &[]), 0, ""),
        (entry("one", &["container"]), 1, "names no known plugin; did you mean `containers`?"),
        (rogue, 0, "it sets no labels, so `adds_labels_to` does nothing"),
    ] {
        let config = tree.write("other.toml", config);
        let flags = ["--root", tree.root(), "--config", &config];
        ran(&mut collecting(&["once", "--count", "1"], &flags)).expect(status, said);
    }
}

#[test]
fn a_card_has_the_labels_of_its_one_holder_and_pai_offers_its_jobs() {
    let mut job = holder("/train", &["GPU-a"]);
    job["Config"] =
        json!({"Env": ["PAI_JOB_NAME=resnet", "PAI_USER_NAME=ann", "PAI_VIRTUAL_CLUSTER=vision"]});
    let machine =
        Machine::with_containers(vec![job, holder("/one", &["GPU-b"]), holder("/two", &["GPU-b"])]);
    let driver = Driver::with_cards(&[card("GPU-a", 0, json!({})), card("GPU-b", 1, json!({}))]);
    machine.tree.write(TABLE, "train ml\none web\ntwo web\n");
    let config = entry("owners", &["*"]) + "[plugins.pai]\nadds_labels_to = ['containers', 'gpu']";
    let config = machine.tree.write("config.toml", config);
    let scrape = driver.once(&machine.arguments(&["--config", &config]));

    let all = r#"team="ml",job_name="resnet",username="ann",virtual_cluster="vision""#;
    assert_eq!(scrape.value(&format!("DCGM_FI_DEV_GPU_TEMP{{UUID=\"GPU-a\",{all}}}")), 30.0);
    let shared = scrape.select(r#"DCGM_FI_DEV_GPU_TEMP{UUID="GPU-b"}"#);
    assert!(!shared[0].labels.contains_key("team"));
    let of_job = scrape.select(r#"{name="train"}"#);
    assert!(of_job.len() > 3 && of_job.iter().all(|series| series.labels["team"] == "ml"));
    scrape.value(&format!("container_last_seen{{{all}}}"));
    let labelled = scrape.text.lines().filter(|line| line.contains("team=\"ml\""));
    let prefixes: BTreeSet<_> = labelled.map(|line| line.split('_').next().unwrap()).collect();
    assert!(prefixes.is_superset(&["DCGM", "container", "mesos"].into()), "{prefixes:?}");
    assert!(!scrape.text.contains("__id"));
}

#[test]
fn a_plugin_of_the_first_release_gets_labels_without_a_rebuild() {
    let tree = machine();
    tree.add_cgroup(&format!("docker/{}", "a".repeat(64)), &[("cpu.stat", "usage_usec 1\n")]);
    tree.write(TABLE, "/docker/* shop");
    let witness = crate::support::repository().join("tests/frozen/1.0/witness.wasm");
    let config = tree.write(
        "config.toml",
        format!("{}[plugins.witness]\nfile = {witness:?}", entry("owners", &["witness"])),
    );
    let text = once(&[
        "--root",
        tree.root(),
        "--config",
        &config,
        "--plugin",
        "owners",
        "--plugin",
        "witness",
    ]);
    assert_eq!(Scrape::parse(&text).select(r#"{team="shop"}"#).len(), 1, "{text}");
}
