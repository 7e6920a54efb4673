//! The daemon's own routes, and its life.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::binary::{Daemon, collecting, gaugelet, once};
use crate::support::guests::{PROBE, ROGUE};
use crate::support::jobs::ran;
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{assert_has_lines, stdout_of};

#[test]
fn the_format_and_the_compression_follow_the_request() {
    let daemon = Daemon::start(&["--root", &fixture("hybrid")]);
    let plain = daemon.request("/metrics", &[]);
    assert_eq!(plain.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    assert!(!plain.headers.contains_key("content-encoding"));
    assert_has_lines(
        str::from_utf8(&plain.body).unwrap(),
        &["# TYPE container_memory_failcnt counter", "# TYPE container_fs_reads_total counter"],
    );

    let open = daemon.request(
        "/metrics",
        &[("accept", "application/openmetrics-text"), ("accept-encoding", "gzip")],
    );
    assert_eq!(
        open.headers["content-type"],
        "application/openmetrics-text; version=1.0.0; charset=utf-8"
    );
    assert_eq!(open.headers["content-encoding"], "gzip");
    let mut text = String::new();
    flate2::read::GzDecoder::new(&open.body[..]).read_to_string(&mut text).unwrap();
    assert!(text.ends_with("\n# EOF\n"));
    assert_has_lines(
        &text,
        &["# TYPE container_memory_failcnt unknown", "# TYPE container_fs_reads counter"],
    );

    let zstd = daemon.request("/metrics", &[("accept-encoding", "gzip, zstd")]);
    assert_eq!(zstd.headers["content-encoding"], "zstd");
    let text = String::from_utf8(zstd::decode_all(&zstd.body[..]).unwrap()).unwrap();
    assert_eq!(Scrape::parse(&text).value("container_spec_cpu_quota"), 25_000.0);
}

/// Enough to be read on two threads, and for a family to span pieces of the text.
#[test]
fn a_crowd_has_each_value_once_in_gzip_as_in_plain_text() {
    let (tree, count) = (Tree::v2(&[]), 600);
    let id = |number: usize| format!("{number:0200}.service");
    let files = [
        ("pids.current", "container_threads"),
        ("pids.max", "container_threads_max"),
        ("memory.current", "container_memory_usage_bytes"),
        ("memory.peak", "container_memory_max_usage_bytes"),
    ];
    let value = |number: usize, file: usize| 1 + number * files.len() + file;
    for number in 0..count {
        for (file, (name, _)) in files.iter().enumerate() {
            tree.write(
                &format!("sys/fs/cgroup/{}/{name}", id(number)),
                format!("{}\n", value(number, file)),
            );
        }
    }
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", "containers"]);
    let (packed, mut text) =
        (daemon.request("/metrics", &[("accept-encoding", "gzip")]), String::new());
    flate2::read::GzDecoder::new(&packed.body[..]).read_to_string(&mut text).unwrap();
    for scrape in [Scrape::parse(&text), daemon.fresh_scrape()] {
        for (file, (_, family)) in files.iter().enumerate() {
            let mut found: Vec<_> = scrape
                .select(family)
                .iter()
                .map(|series| (series.labels["id"].clone(), series.value))
                .collect();
            found.sort_by(|one, other| one.0.cmp(&other.0));
            let written =
                (0..count).map(|number| (format!("/{}", id(number)), value(number, file) as f64));
            assert!(found.into_iter().eq(written), "{family}");
        }
    }
}

#[test]
fn each_plugin_has_a_route_of_its_own() {
    let daemon = Daemon::start(&["--root", &fixture("hybrid")]);
    let mesos = Scrape::parse(&daemon.get("/metrics/mesos-stats"));
    assert_eq!((mesos.value("mesos_cpus_limit"), mesos.value("gaugelet_plugin_up")), (0.25, 1.0));
    assert!(!mesos.text.contains("container_cpu"));

    let unknown = daemon.request("/metrics/mesos-stat", &[]);
    assert_eq!(unknown.status, 404);
    assert!(str::from_utf8(&unknown.body).unwrap().contains("did you mean `mesos-stats`?"));
    assert_eq!(daemon.request("/nothing", &[]).status, 404);
    assert_eq!(daemon.get("/healthz"), "ok\n");
}

#[test]
fn own_metrics_count_what_was_published() {
    let daemon = Daemon::start(&["--root", &fixture("hybrid")]);
    let scrape = daemon.scrape();
    let published = scrape.text.lines().filter(|line| line.starts_with("mesos_")).count();
    assert_eq!(scrape.value(r#"gaugelet_plugin_series{plugin="mesos-stats"}"#), published as f64);
    assert_eq!(scrape.value("gaugelet_workloads"), 3.0);
    for source in ["cgroup", "network", "machine"] {
        scrape.expect(
            &format!("source=\"{source}\""),
            &[("gaugelet_source_up", Some(1.0)), ("gaugelet_source_errors_total", Some(0.0))],
        );
        assert!(
            scrape.value(&format!("gaugelet_source_duration_seconds{{source=\"{source}\"}}")) > 0.0
        );
    }
}

#[test]
fn json_holds_the_same_series() {
    let tree = Tree::v2(&[]);
    let arguments =
        ["--root", tree.root(), "--plugin", &PROBE, "--set", r#"probe.texts=["a\"\n\\b"]"#];
    let daemon = Daemon::start(&arguments);
    let printed: Value =
        serde_json::from_str(&once(&[&arguments[..], &["--format", "json"]].concat())).unwrap();
    for document in [daemon.json("/api/v1/metrics"), daemon.json("/api/v1/metrics/probe"), printed]
    {
        let families = &document["plugins"][0]["families"];
        assert_eq!(families[0]["series"], json!([{"labels": {"text": "a\"\n\\b"}, "value": 0}]));
        let buckets =
            json!([{"le": 0.5, "count": 1}, {"le": 10, "count": 3}, {"le": "+Inf", "count": 7}]);
        assert_eq!(
            families[2]["series"],
            json!([{"labels": {}, "buckets": buckets, "sum": 99.5, "count": 7}])
        );
    }
    assert_has_lines(
        &daemon.get("/metrics"),
        &["probe_sizes_bucket{le=\"10.0\"} 3", "probe_sizes_sum 99.5", "probe_sizes_count 7"],
    );
    let plugin = &daemon.json("/api/v1/plugins")[0];
    assert_eq!(
        [&plugin["version"], &plugin["up"], &plugin["routes"]],
        [&json!("1.2.3"), &json!(true), &json!(["/probe"])]
    );
    assert_eq!(daemon.json("/api/v1/sources")[0]["name"], "cgroup");
}

#[test]
fn the_page_and_the_api_show_text_as_text_and_no_secrets() {
    let tree =
        Tree::v2(&[("<img src=x>/cgroup.procs", "7\n"), ("<img src=x>/memory.current", "<b>\n")]);
    tree.write("proc/7/environ", "MESOS_DIRECTORY=secret\0");
    let daemon = Daemon::start(&["--root", tree.root()]);
    let page = daemon.get("/");
    assert!(
        page.contains("<bdi>/&lt;img src=x&gt;")
            && !page.contains("<img")
            && !page.contains("`<b>"),
        "{page}"
    );
    let workloads = daemon.json("/api/v1/workloads");
    assert_eq!(workloads[1]["attributes"]["path"], "/<img src=x>");
    assert!(
        !workloads.to_string().contains("secret")
            && !page.replace("no secrets", "").contains("secret")
    );
}

#[test]
fn many_clients_cause_at_most_two_collections_a_second() {
    // With several plugins, each could be found stale by a different request.
    let flags = ["--root", &fixture("hybrid"), "--interval", "1h", "--plugin", "mesos-stats"];
    let daemon = Daemon::start(&flags);
    let started = Instant::now();
    let before = daemon.scrape().value("gaugelet_collections_total");
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                while started.elapsed() < Duration::from_secs(3) {
                    assert_eq!(daemon.scrape().value("mesos_cpus_limit"), 0.25);
                }
            });
        }
    });
    let collections = daemon.fresh_scrape().value("gaugelet_collections_total") - before;
    let seconds = started.elapsed().as_secs_f64();
    assert!((1.0..=2.0 * seconds + 1.0).contains(&collections), "{collections} in {seconds} s");
}

#[test]
fn a_late_plugin_costs_its_own_series_and_not_the_scrape() {
    let tree = Tree::v2(&[("a/memory.current", "1\n")]);
    let config =
        "request_deadline = '2s'\n[plugins.rogue]\nsettings.act = 'sleep'\nlimits.time = '5m'";
    let config = tree.write("config.toml", config);
    let plugins = ["--plugin", "containers", "--plugin", &ROGUE];
    let daemon =
        Daemon::start(&[&["--root", tree.root(), "--config", &config], &plugins[..]].concat());
    let late = r#"gaugelet_plugin_errors_total{plugin="rogue",reason="late"}"#;
    let scrape = daemon.scrape_until("the other reports", |scrape| {
        scrape.get("container_memory_usage_bytes") == Some(1.0)
    });
    assert_eq!(scrape.get("rogue_value"), None);
    assert_eq!(scrape.value(late), 1.0);
    assert_eq!(daemon.request("/rogue", &[]).status, 503);
    assert_eq!(daemon.scrape().value(late), 1.0);
}

#[test]
fn a_signal_stops_it_cleanly_even_with_a_stalled_client() {
    for signal in [Signal::TERM, Signal::INT] {
        let daemon = Daemon::start(&["--root", &fixture("v2")]);
        let mut stalled = TcpStream::connect(&daemon.address).unwrap();
        stalled.write_all(b"GET /metr").unwrap();
        daemon.get("/healthz");
        let (status, log) = daemon.stop(signal);
        assert!(status.success() && log.ends_with("stopped\n"), "{status}: {log}");
    }
}

#[test]
fn a_wrong_address_is_refused_with_the_right_form() {
    for (address, advice) in [
        ("9733", "`127.0.0.1:9733`, or `:9733` for every address"),
        ("http://127.0.0.1:9733", "not a URL, as in `127.0.0.1:9733`"),
        ("https://[::1]:443/metrics", "as in `[::1]:443`; --web-config turns TLS on"),
        ("localhost", "as in `localhost:9733`"),
        ("::1", "as in `[::1]:9733`"),
        ("127.0.0.1:97330", "a port up to 65535, as in `127.0.0.1:9733`"),
        ("*:9733", "write `:9733` for every address"),
    ] {
        ran(&mut collecting(&["serve", "--listen", address], &[])).expect(1, advice);
    }
}

#[test]
fn flags_win_over_the_config_file() {
    let tree = Tree::v2(&[("mesos/c1/cpu.weight", "100\n")]);
    std::fs::copy(&*PROBE, tree.path("site.wasm")).unwrap();
    let config = tree.write(
        "config.toml",
        [
            "\u{feff}listen = '127.0.0.1:0'",
            "root = '.'",
            "docker = 'none'",
            "nvml = 'none'",
            "plugins.pai.enabled = false",
            "plugins.gpu.enabled = false",
            "plugins.crunchstat.enabled = false",
            "[plugins.containers]",
            "enabled = false",
            "[plugins.mesos-stats.settings]",
            "dialect = 'current'",
            "[plugins.site]",
            "file = 'site.wasm'",
            "settings.texts = ['from the file']",
            "limits = { time = '1m30s', memory = '1.5g' }",
        ]
        .join("\r\n"),
    );
    let scrape =
        Daemon::spawn(gaugelet(&["serve", "--config", &config, "--set", "site.texts=from a flag"]))
            .scrape();
    let loaded: Vec<_> =
        scrape.select("gaugelet_plugin_up").iter().map(|series| &series.labels["plugin"]).collect();
    assert_eq!(loaded, ["mesos-stats", "report", "site"]);
    assert_eq!(scrape.select("probe_text")[0].labels["text"], "from a flag");
    assert_eq!(scrape.value("mesos_cpus_soft_limit"), 1.0);

    let listing = stdout_of(&mut gaugelet(&["plugin", "list", "--config", &config]));
    assert_has_lines(
        &listing,
        &["  setting  dialect = \"current\"", "  setting  texts = [\"from the file\"]"],
    );
    assert!(stdout_of(&mut gaugelet(&["plugin", "list"])).contains("keep_last_seen = 300"));
}
