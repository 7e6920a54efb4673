//! Real clients read what we write: Prometheus, a strict OpenMetrics parser and Mesos's schema.

use std::fs::File;
use std::process::Command;

use serde_json::Value;

use crate::support::binary::{Daemon, once};
use crate::support::docker::{Image, engine_url};
use crate::support::guests::PROBE;
use crate::support::prometheus::Prometheus;
use crate::support::tree::{Tree, fixture};
use crate::support::{needs, repository, stdout_of};

fn python(script: &str, input: impl AsRef<[u8]>) -> Option<String> {
    let tree = Tree::empty();
    let mut command = Command::new(needs::client("python/bin/python")?);
    Some(stdout_of(
        command
            .arg(repository().join("tests/rigs").join(script))
            .stdin(File::open(tree.write("input", input)).unwrap()),
    ))
}

/// Seeded label values made of the characters that formats trip on, and a daemon that reports them.
fn awkward_texts() -> (Vec<String>, Daemon) {
    let alphabet = [
        '\\', '"', '\n', 'n', '\r', '\t', ' ', '{', '}', ',', '=', '#', '\u{1b}', 'é', '\u{2028}',
        '😀',
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let mut texts: Vec<String> = (0..300)
        .map(|_| {
            (0..random.usize(1..8)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
        })
        .collect();
    texts.sort();
    texts.dedup();
    let setting = format!("probe.texts={}", serde_json::to_string(&texts).unwrap());
    let daemon = Daemon::start(&[
        "--root",
        &fixture("hybrid"),
        "--plugin",
        "containers",
        "--plugin",
        "mesos-stats",
        "--plugin",
        &PROBE,
        "--set",
        &setting,
    ]);
    (texts, daemon)
}

#[test]
fn prometheus_gets_the_kernels_cpu_rate_from_rate() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    // With these shares its rate stays steady while other tests load the machine.
    let burner = image.run(&["--cpus", "0.25", "--cpu-shares", "20480"], "while :; do :; done");
    let daemon = Daemon::start(&["--docker", &engine_url()]);
    let Some(prometheus) = Prometheus::scraping(&daemon) else { return };
    let kernel = burner.trace_cpu();
    let usage = burner.series("container_cpu_usage_seconds_total");
    prometheus.query(&format!("count_over_time({usage}[1m]) > 12"));

    kernel.assert_had_rate(prometheus.query(&format!("rate({usage}[10s])"))[0].1);
    let mesos = |kind| {
        format!(
            "rate(mesos_cpus_{kind}_time_seconds_total{{executor_name=\"{}\"}}[10s])",
            burner.name
        )
    };
    kernel.assert_had_rate(
        prometheus.query(&format!("{} + {}", mesos("user"), mesos("system")))[0].1,
    );
    assert_eq!(
        prometheus.query(&format!(
            "{} / container_spec_cpu_period",
            burner.series("container_spec_cpu_quota")
        ))[0]
            .1,
        0.25
    );
}

#[test]
fn prometheus_takes_every_series_and_any_label_text() {
    let (texts, daemon) = awkward_texts();
    let Some(prometheus) = Prometheus::scraping(&daemon) else { return };
    let mut received = prometheus.query("probe_text");
    received.sort_by(|first, second| first.1.total_cmp(&second.1));
    assert_eq!(
        received.iter().map(|(labels, _)| labels["text"].as_str().unwrap()).collect::<Vec<_>>(),
        texts
    );
    assert_eq!(
        prometheus.query("scrape_samples_scraped")[0].1,
        daemon.scrape().select("{}").len() as f64
    );
    assert_eq!(prometheus.query("histogram_quantile(3 / 7, probe_sizes_bucket)")[0].1, 10.0);
}

#[test]
fn promtool_parses_the_text_format() {
    let Some(promtool) = needs::client("prometheus/usr/bin/promtool") else { return };
    let (tree, (_, daemon)) = (Tree::empty(), awkward_texts());
    let input = File::open(tree.write("scrape", daemon.get("/metrics"))).unwrap();
    let output = Command::new(promtool).args(["check", "metrics"]).stdin(input).output().unwrap();
    let remarks = String::from_utf8(output.stderr).unwrap();
    // 3 is for remarks on style, and 1 for text that does not parse. cAdvisor's names draw some.
    assert_eq!(output.status.code(), Some(3), "{remarks}");
    assert!(
        !remarks.lines().any(|line| line.starts_with("gaugelet_") || line.starts_with("mesos_")),
        "{remarks}"
    );
}

#[test]
fn a_strict_parser_takes_our_openmetrics() {
    let (texts, daemon) = awkward_texts();
    let body = daemon.request("/metrics", &[("accept", "application/openmetrics-text")]).body;
    let Some(samples) = python("parse_openmetrics.py", body) else { return };
    let samples: Vec<Value> = serde_json::from_str(&samples).unwrap();
    let of_probe = samples.iter().filter(|sample| sample["name"] == "probe_text");
    assert_eq!(
        of_probe.map(|sample| sample["labels"]["text"].as_str().unwrap()).collect::<Vec<_>>(),
        texts
    );
    assert!(samples.iter().any(|sample| sample["name"] == "container_cpu_usage_seconds_total"
        && sample["type"] == "counter"));
}

#[test]
fn the_classic_json_fits_the_mesos_schema() {
    for (layout, count) in [("v1", "1"), ("v2", "2"), ("hybrid", "1")] {
        let Some(checked) = python(
            "check_mesos.py",
            once(&["--root", &fixture(layout), "--route", "/monitor/statistics.json"]),
        ) else {
            return;
        };
        assert_eq!(checked.trim(), count);
    }
}

#[test]
fn the_classic_json_of_a_real_container_fits_the_mesos_schema() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let container = image.run(&["--cpus", "1"], "exec sleep 600");
    let body = Daemon::start(&["--docker", &engine_url()])
        .get(&format!("/monitor/statistics.json?container_id={}", container.id));
    let Some(checked) = python("check_mesos.py", body) else { return };
    assert_eq!(checked.trim(), "1");
}

/// The newest schema that pip can install predates some of the dialect's fields.
#[test]
fn the_rest_of_the_current_json_fits_it_too() {
    let body = once(&[
        "--root",
        &fixture("hybrid"),
        "--route",
        "/monitor/statistics",
        "--set",
        "mesos-stats.dialect=current",
    ]);
    let mut elements: Value = serde_json::from_str(&body).unwrap();
    for newer in ["cpus_soft_limit", "mem_kmem_usage_bytes"] {
        elements[0]["statistics"].as_object_mut().unwrap().remove(newer).unwrap();
    }
    assert!(elements[0]["statistics"]["blkio_statistics"].is_object());
    let Some(checked) = python("check_mesos.py", elements.to_string()) else { return };
    assert_eq!(checked.trim(), "1");
}
