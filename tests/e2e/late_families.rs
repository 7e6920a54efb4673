//! Families that are declared as they are found, and the types summary and untyped.

use crate::support::binary::{Daemon, collecting};
use crate::support::jobs::ran;
use crate::support::prometheus::Prometheus;
use crate::support::reader::entry;
use crate::support::tree::Tree;
use crate::support::{assert_has_lines, eventually};

const FAMILIES: &str = "settings.prefixes = ['site_']\n\
    settings.late = ['summary site_wait 0.5 0.99', 'untyped site_level']\n\
    settings.series = ['site_wait 1,2,10,15 queue=a', 'site_level -3']\n";

fn start(tree: &Tree, flags: &[&str]) -> Daemon {
    let config = tree.write("config.toml", entry("site", &[], &[]) + FAMILIES);
    Daemon::start(
        &[&["--root", tree.root(), "--config", &config, "--plugin", "site"], flags].concat(),
    )
}

fn assert_received(receiver: &Prometheus) {
    for (series, value) in [
        ("site_wait{quantile='0.99'}", 2.0),
        ("site_wait_count", 10.0),
        ("site_wait_sum{queue='a'}", 15.0),
        ("site_level", -3.0),
    ] {
        assert_eq!(receiver.query(series)[0].1, value, "{series}");
    }
}

#[test]
fn prometheus_scrapes_them_and_each_format_has_their_types() {
    let tree = Tree::v2(&[]);
    let daemon = start(&tree, &[]);
    assert_has_lines(
        &daemon.scrape().text,
        &["# TYPE site_wait summary", "# TYPE site_level untyped"],
    );
    let series = &daemon.json("/api/v1/metrics")["plugins"][0]["families"][0]["series"][0];
    assert_eq!(series["quantiles"][1], serde_json::json!({"quantile": 0.99, "value": 2}));
    if let Some(prometheus) = Prometheus::scraping(&daemon) {
        assert_received(&prometheus);
    }
}

#[test]
fn they_arrive_by_remote_write_and_by_otlp() {
    let tree = Tree::v2(&[]);
    for (receiver, flag, path) in [
        (Prometheus::with_config(""), "--remote-write", "/api/v1/write"),
        (Prometheus::victoria_metrics(), "--otlp", "/opentelemetry/v1/metrics"),
    ] {
        let Some(receiver) = receiver else { return };
        let url = format!("http://{}{path}", receiver.address);
        let _daemon = start(&tree, &[flag, &url, "--push-interval", "300ms"]);
        assert_received(&receiver);
    }
}

#[test]
fn a_prefix_cannot_cover_another_plugins_names_nor_a_name_stand_under_its_prefix() {
    let tree = Tree::v2(&[]);
    let first = entry("first", &[], &[]) + "settings.prefixes = ['site_']\n";
    for (settings, expected) in [
        ("prefixes = ['container_']", "the metric `container_"),
        ("families = ['gauge site_a']", "the prefix `site_` belongs to plugin first"),
    ] {
        let config = format!("{first}{}settings.{settings}", entry("second", &[], &[]));
        let config = tree.write("config.toml", config);
        ran(&mut collecting(&["once"], &["--root", tree.root(), "--config", &config]))
            .expect(1, expected);
    }
}

#[test]
fn a_textfile_cannot_take_another_plugins_family() {
    let tree = Tree::v2(&[("job/memory.current", "7\n")]);
    tree.write("prom/a.prom", "container_memory_usage_bytes{id=\"/job\"} 1\nbackup_age 5\n");
    let flags =
        ["--plugin", "containers", "--plugin", "node", "--set", "node.textfile_directories=/prom"];
    let daemon = Daemon::start(&[&["--root", tree.root()], &flags[..]].concat());
    let scrape = daemon.scrape();
    assert_eq!(scrape.value(r#"container_memory_usage_bytes{id="/job"}"#), 7.0);
    assert_eq!(
        [scrape.value("backup_age"), scrape.value("node_textfile_scrape_error")],
        [5.0, 1.0]
    );
    eventually("it is logged", || {
        daemon.log().contains("belongs to plugin containers").then_some(())
    });
}
