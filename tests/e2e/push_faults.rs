//! What is pushed, byte by byte, and what happens when a receiver refuses it or is gone.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::binary::{Daemon, collecting};
use crate::support::guests::PROBE;
use crate::support::jobs::{Anywhere, ran};
use crate::support::receiver_double::ReceiverDouble;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{eventually, needs, own_address, repository, stdout_of};

pub fn pushing(tree: &Tree, entry: &str, more: &[&str]) -> Daemon {
    let config = tree.write(
        "config.toml",
        format!("[push]\ninterval = '200ms'\nflush_deadline = '200ms'\n[push.to.it]\n{entry}"),
    );
    let flags = [
        "--root",
        tree.root(),
        "--config",
        &config,
        "--plugin",
        "containers",
        "--log-level",
        "debug",
    ];
    Daemon::start(&[&flags, more].concat())
}

pub fn dropped(scrape: &Scrape, reason: &str) -> f64 {
    scrape.value(&format!("gaugelet_push_dropped_samples_total{{reason=\"{reason}\"}}"))
}

#[test]
fn each_protocol_tries_again_only_where_its_specification_says() {
    for (key, path, retried, refused) in [
        (
            "remote_write",
            "/api/v1/write",
            &["500", "429"][..],
            &["400", "404", "302\r\nlocation: /other"][..],
        ),
        ("otlp", "/v1/metrics", &["429", "502", "503", "504"], &["400", "500"]),
    ] {
        let receiver = ReceiverDouble::new();
        let tree = Tree::v2(&[("a/memory.current", "1\n")]);
        let daemon = pushing(&tree, &format!("{key} = '{}'\nbatch = 10\n", receiver.url), &[]);
        for status in retried {
            let first = receiver.next().answer(status, b"");
            assert!(receiver.next().answer("200", b"").body == first.body, "{key} {status}");
        }
        for status in refused {
            let first = receiver.next().answer(status, b"");
            let next = receiver.next().answer("204", b"");
            assert!(next.body != first.body && next.target == path, "{key} {status}");
        }
        let asked = receiver.next().answer("503\r\nretry-after: 2", b"");
        assert!(receiver.next().answer("200", b"").at - asked.at >= Duration::from_secs(2));
        let _unanswered = receiver.next();
        let scrape = daemon.scrape();
        assert_eq!(scrape.value("gaugelet_push_retries_total"), retried.len() as f64 + 1.0);
        assert!(
            (refused.len() as f64..=10.0 * refused.len() as f64)
                .contains(&dropped(&scrape, "rejected"))
        );
    }
}

#[test]
fn otlp_is_as_its_own_definitions_say() {
    let Some(python) = needs::client("grpc/bin/python") else { return };
    let receiver = ReceiverDouble::new();
    let tree = Tree::v2(&[("a/cpu.stat", "usage_usec 5000000\n")]);
    let daemon = pushing(
        &tree,
        &format!("otlp = '{}'", receiver.url),
        &["--plugin", &PROBE, "--push-label", "instance=n1"],
    );
    let rig = |arguments: &[&str]| {
        let mut command = Command::new(&python);
        stdout_of(command.arg(repository().join("tests/rigs/otlp.py")).args(arguments))
    };
    let next = || {
        let pushed = receiver.next().answer("200", b"");
        assert_eq!(
            [&pushed.headers["content-type"], &pushed.headers["content-encoding"]],
            ["application/x-protobuf", "gzip"]
        );
        serde_json::from_str::<Value>(&rig(&["decode", &tree.write("request", &pushed.body)]))
            .unwrap()
    };
    let cpu = |metrics: &Value| {
        metrics["container_cpu_usage_seconds_total"]["sum"]["dataPoints"][0].clone()
    };

    let first = next();
    let second = next();
    let host = stdout_of(Command::new("uname").arg("-n"));
    assert_eq!(
        first["resource"],
        json!({"service.name": "gaugelet", "service.instance.id": "n1", "host.name": host.trim()})
    );
    let sum = &first["container_cpu_usage_seconds_total"]["sum"];
    assert_eq!(
        [&sum["isMonotonic"], &sum["aggregationTemporality"]],
        [&json!(true), &json!("AGGREGATION_TEMPORALITY_CUMULATIVE")]
    );
    assert_eq!(
        [&cpu(&first)["asDouble"], &cpu(&first)["attributes"]],
        [&json!(5.0), &json!({"cpu": "total", "id": "/a"})]
    );
    assert_eq!(cpu(&second)["startTimeUnixNano"], cpu(&first)["timeUnixNano"]);
    assert_eq!(first["container_scrape_error"]["gauge"]["dataPoints"][0]["asDouble"], 0.0);
    let sizes = &first["probe_sizes"]["histogram"]["dataPoints"][0];
    assert_eq!(
        json!([sizes["bucketCounts"], sizes["explicitBounds"], sizes["count"], sizes["sum"]]),
        json!([["1", "2", "4"], [0.5, 10.0], "7", 99.5])
    );

    tree.write("sys/fs/cgroup/a/cpu.stat", "usage_usec 1000000\n");
    let reset = eventually("the counter is reset", || {
        Some(cpu(&next())).filter(|point| point["asDouble"] == 1.0)
    });
    assert!(reset["startTimeUnixNano"].as_str() > cpu(&first)["timeUnixNano"].as_str());
    tree.remove_cgroup("a");
    let gone =
        eventually("it is gone", || Some(cpu(&next())).filter(|point| point["asDouble"].is_null()));
    assert_eq!(gone["flags"], 1);

    rig(&["reject", tree.path("answer").to_str().unwrap(), "3", "too old"]);
    receiver.next().answer("200", &std::fs::read(tree.path("answer")).unwrap());
    daemon.scrape_until("three are counted", |scrape| dropped(scrape, "rejected") == 3.0);
    daemon.wait_for_log("turned down 3 samples: too old", 1);

    rig(&["reject", tree.path("answer").to_str().unwrap(), "0", "use the new port"]);
    for _ in 0..2 {
        receiver.next().answer("200", &std::fs::read(tree.path("answer")).unwrap());
    }
    let _unanswered = receiver.next();
    assert_eq!(daemon.log().matches("warns: use the new port").count(), 1);
    let scrape = daemon.scrape();
    assert_eq!([dropped(&scrape, "rejected"), scrape.value("gaugelet_push_up")], [3.0, 1.0]);
}

#[test]
fn a_full_queue_drops_the_oldest_and_counts_them_and_a_hung_receiver_holds_up_nothing() {
    let receiver = ReceiverDouble::new();
    let tree = Tree::v2(&[("old/memory.current", "1\n")]);
    let daemon = pushing(
        &tree,
        &format!("remote_write = '{}'\nqueue = '8K'\ntimeout = '5m'", receiver.url),
        &[],
    );
    let hung = receiver.next();
    tree.remove_cgroup("old");
    tree.add_cgroup("new", &[("memory.current", "1\n")]);
    let before = dropped(&daemon.fresh_scrape(), "queue_full");
    let scrape = daemon.scrape_until("the queue has turned over", |scrape| {
        dropped(scrape, "queue_full") > before + 2.0 * scrape.value("gaugelet_push_queued_samples")
    });
    assert!(scrape.value("gaugelet_push_queued_bytes") <= 8192.0);
    hung.answer("200", b"");
    let next = receiver.next();
    assert_eq!(
        [&next.headers["x-prometheus-remote-write-version"], &next.headers["content-encoding"]],
        ["0.1.0", "snappy"]
    );
    assert!(
        String::from_utf8_lossy(&snap::raw::Decoder::new().decompress_vec(&next.body).unwrap())
            .contains("/new")
    );

    let (status, log) = daemon.stop(Signal::TERM);
    assert!(status.success() && log.contains("samples were not delivered within 200ms"), "{log}");
    assert_eq!(log.matches("the queue is full").count(), 1, "{log}");
}

#[test]
fn a_batch_that_is_never_taken_goes_when_the_queue_is_full() {
    let receiver = ReceiverDouble::new();
    let tree = Tree::v2(&[]);
    let _daemon = pushing(&tree, &format!("remote_write = '{}'\nqueue = '4K'", receiver.url), &[]);
    let poisoned = receiver.next().answer("500", b"").body;
    eventually("another is sent", || {
        (receiver.next().answer("500", b"").body != poisoned).then_some(())
    });
}

#[test]
fn a_job_keeps_its_status_when_nothing_can_be_delivered() {
    let config = Tree::empty();
    let flags = [
        "run",
        "--config",
        &config.write("config.toml", "push.flush_deadline = '100ms'"),
        "--otlp",
        &format!("http://{}", own_address()),
    ];
    ran(&mut Anywhere::new().gaugelet(&[&flags[..], &["--", "sh", "-c", "exit 4"]].concat()))
        .expect(4, "were not delivered");
}

#[test]
fn no_secret_is_told_even_by_a_receiver_that_echoes_it() {
    let receiver = ReceiverDouble::new();
    let tree = Tree::v2(&[]);
    tree.write("token", "hunter2-token\n");
    let entry = format!(
        "remote_write = '{}/api/hunter2-path/write?key=hunter2-query'\nbearer_token_file = 'token'\nheaders.X-Key = 'id=hunter2-id, sig=hunter2-header'",
        receiver.url
    );
    let daemon = pushing(&tree, &entry, &[]);
    let pushed = receiver.next();
    let echo = format!(
        "\x1b[2J<b> {} {} {}",
        pushed.target, pushed.headers["authorization"], pushed.headers["x-key"]
    );
    assert_eq!(echo.matches("hunter2").count(), 5);
    pushed.answer("400", echo.as_bytes());
    daemon.wait_for_log("answers 400 Bad Request: \\x1b[2J<b> /api/.../write", 1);
    let said = ["/", "/metrics", "/api/v1/plugins", "/api/v1/sources"]
        .map(|path| daemon.get(path))
        .concat();
    assert!(said.contains("&lt;b&gt;") && !(said + &daemon.log()).contains("hunter2"));
}

#[test]
fn a_wrong_destination_is_refused_at_start() {
    let tree = Tree::v2(&[]);
    for (entry, flags, cause) in [
        (
            "",
            &["--remote-write", "localhost:9090"][..],
            "push to remote_write: expected a URL that begins with http://",
        ),
        ("", &["--otlp", "http://me:hunter2@127.0.0.1"], "a URL cannot hold a password"),
        ("", &["--otlp", "http://127.0.0.1:99999"], "port is not a number"),
        ("", &["--textfile", "metrics.txt"], "only files that end in .prom"),
        ("", &["--textfile", "/dev/null/a.prom"], "cannot write /dev/null/a.prom"),
        ("", &["--push-label", "a=b"], "need --remote-write, --otlp or --textfile"),
        (
            "otlp = 'http://127.0.0.1'",
            &["--push-label", "a-b=c"],
            "`a-b` is not a valid label name",
        ),
        ("batch = 5", &[], "push to it: it needs exactly one of"),
        ("remote_wrte = ''", &[], "did you mean `remote_write`?"),
        ("textfile = 'a.prom'\nbatch = 5", &[], "takes no other key"),
        (
            "otlp = 'http://127.0.0.1'\nheaders = 'Key: hunter2'",
            &[],
            "line 3: `headers`: invalid type: string, expected a map",
        ),
        ("otlp = 'http://127.0.0.1'\nheaders.Key = \"hunter2\\n\"", &[], "the header `key`"),
        ("otlp = 'http://127.0.0.1'\nusername = 'a'", &[], "need each other"),
        ("otlp = 'http://127.0.0.1'\nbearer_token_file = 'gone'", &[], "gone: No such file"),
        ("otlp = 'http://127.0.0.1'\nca_file = 'ca'", &[], "needs an https:// URL"),
        ("otlp = 'http://127.0.0.1'\nbatch_bytes = '1K'", &[], "must be at least 4KiB"),
        ("otlp = 'http://127.0.0.1'\nproxy = '127.0.0.1:1'", &[], "expected http://HOST:PORT"),
        (
            "otlp = 'http://127.0.0.1'\nproxy = 'http://me:hunter2@127.0.0.1:1'",
            &[],
            "give `proxy_username` and `proxy_password_file`",
        ),
    ] {
        let config = tree.write(
            "config.toml",
            if entry.is_empty() { String::new() } else { format!("[push.to.it]\n{entry}") },
        );
        let mut command =
            collecting(&["serve", "--listen", "127.0.0.1:0", "--config", &config], flags);
        assert!(!ran(&mut command).expect(1, cause).stderr.contains("hunter2"));
    }
}
