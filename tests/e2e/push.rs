//! Pushing to real receivers: Prometheus, VictoriaMetrics and node_exporter.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::support::binary::{Daemon, Running, once, request};
use crate::support::certificates::{Authority, PASSWORD, PASSWORD_HASH};
use crate::support::guests::PROBE;
use crate::support::jobs::{Anywhere, KernelAccount, Reports, accounted_burner_and_sleeper, ran};
use crate::support::prometheus::Prometheus;
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{eventually, needs, own_address, stdout_of};

const MEMORY: &str = "container_memory_usage_bytes";
const AWKWARD: &str = "a \"b\"\\\né";

struct Node {
    daemon: Daemon,
    tree: Tree,
}

impl Node {
    fn start(number: usize, flag: &str, url: &str, interval: &str) -> Node {
        let tree = Tree::v2(&[("job/memory.current", "1000\n"), ("brief/memory.current", "7\n")]);
        let labels = [format!("instance=node{number}"), format!("rack=r{number}")];
        let push = [
            flag,
            url,
            "--push-interval",
            interval,
            "--push-label",
            &labels[0],
            "--push-label",
            &labels[1],
        ];
        let plugins = [
            "--plugin",
            "containers",
            "--plugin",
            &PROBE,
            "--set",
            &format!("probe.texts={}", json!([AWKWARD])),
        ];
        Node {
            daemon: Daemon::start(&[&["--root", tree.root()], &push[..], &plugins].concat()),
            tree,
        }
    }

    fn set_memory(&self, bytes: u32) {
        // In place and at one length, so that no read finds it empty.
        let file = fs::OpenOptions::new()
            .write(true)
            .open(self.tree.path("sys/fs/cgroup/job/memory.current"));
        std::io::Write::write_all(&mut file.unwrap(), format!("{bytes}\n").as_bytes()).unwrap();
    }

    /// Returns once a collection that began after this call has been queued whole.
    fn wait_for_queueing(&self) {
        let queued = |scrape: &Scrape| scrape.value("gaugelet_push_queued_samples");
        let mut last = queued(&self.daemon.fresh_scrape());
        // A slow collection that was under way can serve two pushes.
        for _ in 0..3 {
            last =
                queued(&self.daemon.scrape_until("more is queued", |scrape| queued(scrape) > last));
        }
    }
}

fn three_daemons_lose_nothing_in_an_outage(
    mut receiver: Prometheus,
    flag: &str,
    path: &str,
) -> Prometheus {
    let url = format!("http://{}{path}", receiver.address);
    let nodes = [0, 1, 2].map(|number| Node::start(number, flag, &url, "700ms"));
    receiver.query(&format!("count({MEMORY}{{id='/brief'}}) == 3"));

    receiver.stop();
    for bytes in [2000, 3000, 4000] {
        nodes.iter().for_each(|node| node.set_memory(bytes));
        std::thread::scope(|scope| {
            nodes.iter().for_each(|node| drop(scope.spawn(|| node.wait_for_queueing())))
        });
    }
    assert_eq!(nodes[0].daemon.scrape().value("gaugelet_push_up"), 0.0);
    nodes[0].tree.remove_cgroup("brief");
    nodes.iter().for_each(|node| node.set_memory(5000));
    receiver.start();

    for (number, node) in nodes.iter().enumerate() {
        eventually("every value has arrived, in order", || {
            let mut values = receiver.samples(&format!("{MEMORY}{{id='/job',rack='r{number}'}}"));
            values.dedup();
            (values == [1000.0, 2000.0, 3000.0, 4000.0, 5000.0]).then_some(())
        });
        let scrape = node.daemon.scrape();
        assert!(
            scrape
                .select("gaugelet_push_dropped_samples_total")
                .iter()
                .all(|series| series.value == 0.0)
        );
        assert!(scrape.value("gaugelet_push_retries_total") > 0.0);
        assert_eq!(node.daemon.log().matches("WARN  push to").count(), 1, "{}", node.daemon.log());
    }
    // Without a stale marker it would count for five minutes more.
    receiver.query(&format!("count({MEMORY}{{id='/brief'}}) == 2"));
    assert_eq!(receiver.query("probe_text")[0].0["text"], AWKWARD);
    for (series, value) in [
        ("bucket{le='0.5'}", 1.0),
        ("bucket{le=~'10(.0)?'}", 3.0),
        ("bucket{le='+Inf'}", 7.0),
        ("sum", 99.5),
        ("count", 7.0),
    ] {
        assert_eq!(receiver.query(&format!("probe_sizes_{series}"))[0].1, value, "{series}");
    }

    // Its only pushes are at its start and its end.
    let last = Node::start(3, flag, &url, "1h");
    receiver.query(&format!("{MEMORY}{{id='/job',rack='r3'}} == 1000"));
    receiver.query("up{rack='r3'} == 1");
    last.set_memory(6000);
    crate::support::binary::let_collection_age();
    assert!(last.daemon.stop(Signal::TERM).0.success());
    receiver.query(&format!("max_over_time({MEMORY}{{id='/job',rack='r3'}}[1h]) == 6000"));
    eventually("all its series are stale", || receiver.ask("{rack='r3'}").is_empty().then_some(()));
    receiver
}

#[test]
fn remote_write_to_prometheus() {
    let Some(receiver) = Prometheus::with_config("") else { return };
    let receiver = three_daemons_lose_nothing_in_an_outage(receiver, "--remote-write", "");
    let labels = json!({"__name__": MEMORY, "id": "/job", "job": "gaugelet", "instance": "node3", "rack": "r3"});
    assert_eq!(receiver.ask(&format!("{MEMORY}{{id='/job',rack='r3'}}[1h]"))[0]["metric"], labels);
}

#[test]
fn otlp_to_victoria_metrics() {
    let Some(receiver) = Prometheus::victoria_metrics() else { return };
    let receiver =
        three_daemons_lose_nothing_in_an_outage(receiver, "--otlp", "/opentelemetry/v1/metrics");
    let host = stdout_of(Command::new("uname").arg("-n"));
    let labels = json!({"__name__": MEMORY, "id": "/job", "host.name": host.trim(), "service.name": "gaugelet", "service.instance.id": "node3", "rack": "r3"});
    assert_eq!(receiver.ask(&format!("{MEMORY}{{id='/job',rack='r3'}}[1h]"))[0]["metric"], labels);
}

#[test]
fn a_short_job_pushes_its_totals_before_it_exits() {
    let (Some(prometheus), Some(victoria)) =
        (Prometheus::with_config(""), Prometheus::victoria_metrics())
    else {
        return;
    };
    let reports = Reports::new();
    let place = Anywhere::new();
    let remote_write = format!("http://{}", prometheus.address);
    let otlp = format!("http://{}/opentelemetry/v1/metrics", victoria.address);
    let textfile = format!("{}/job.prom", reports.tree.root());
    let script = accounted_burner_and_sleeper() + "; exit 3";
    let daemons = reports.tree.write("config.toml", "push.to.machine.textfile = 'machine.prom'");
    let flags = [
        "--config",
        &daemons,
        "--name",
        "build",
        "--remote-write",
        &remote_write,
        "--otlp",
        &otlp,
        "--textfile",
        &textfile,
        "--push-label",
        "name=ci",
    ];
    let said = ran(&mut place.gaugelet(&reports.run(&flags, &script))).expect(3, "");

    let used = reports.figure("cpu_seconds");
    let series = "summary_cpu_seconds_total{name=\"ci\",exported_name=\"build\"}";
    assert!(!reports.tree.path("machine.prom").exists());
    crate::support::assert_near(used, KernelAccount::parse(&said.stdout).cpu_seconds, 0.12);
    let written = Scrape::parse(&fs::read_to_string(textfile).unwrap()).value(series);
    // serde_json, which read the summary, may round a number's last digit.
    crate::support::assert_near(written, used, 1e-15);
    assert_eq!(prometheus.samples(series).last(), Some(&written));
    assert_eq!(prometheus.query(series)[0].0["job"], "gaugelet-run");
    assert_eq!(prometheus.query("gaugelet_run_exit_status{exported_name='build'}")[0].1, 3.0);
    let [wall_seconds] = prometheus.samples("gaugelet_run_wall_seconds")[..] else {
        panic!("the wall time was not pushed once")
    };
    crate::support::assert_near(wall_seconds, reports.figure("wall_seconds"), 1e-15);
    assert_eq!(prometheus.ask("{__name__=~'gaugelet_.*|up'}").len(), 2);
    victoria.query(&format!("abs({series} - {used}) < 1e-6"));
}

#[test]
fn it_pushes_over_tls_with_a_certificate_and_a_password() {
    let Some(program) = needs::client("prometheus/usr/bin/prometheus") else { return };
    let authority = Authority::new();
    let address = own_address();
    let tree = &authority.tree;
    authority.issue("server", &format!("IP:{}", address.split(':').next().unwrap()));
    authority.issue("client", "DNS:node.test");
    let web_config = authority.web_config(&format!(
        "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\nbasic_auth_users: {{alice: {PASSWORD_HASH}}}\n"
    ));
    let mut command = Command::new(program);
    command.args([
        "--config.file",
        &tree.write("empty.yml", ""),
        "--storage.tsdb.path",
        tree.root(),
    ]);
    command.args([
        "--web.config.file",
        &web_config,
        "--web.listen-address",
        &address,
        "--web.enable-remote-write-receiver",
    ]);
    let _prometheus = Running(command.stderr(Stdio::null()).spawn().unwrap());

    tree.write("password", "wrong-one\n");
    let entry = |name, ca: &str| {
        format!(
            "[push.to.{name}]\nremote_write = 'https://{address}'\nca_file = '{ca}'\ncert_file = 'client.crt'\nkey_file = 'client.key'\nusername = 'alice'\npassword_file = 'password'\n"
        )
    };
    let stranger = Authority::new();
    let config = format!(
        "push.interval = '500ms'\n{}{}",
        entry("central", "ca.crt"),
        entry("impostor", &stranger.certificate)
    );
    let daemon =
        Daemon::start(&["--root", &fixture("v2"), "--config", &tree.write("config.toml", config)]);
    daemon.wait_for_log("answers 401 Unauthorized", 1);
    tree.write("password", format!("{PASSWORD}\r\n"));
    let scrape = daemon.scrape_until("the new password is used", |scrape| {
        scrape.get("gaugelet_push_up{destination=\"central\"}") == Some(1.0)
    });
    assert_eq!(scrape.value("gaugelet_push_sent_samples_total{destination=\"impostor\"}"), 0.0);
    eventually("the page says why", || {
        daemon.get("/").contains("invalid peer certificate").then_some(())
    });
}

#[test]
fn node_exporter_serves_the_textfile_and_never_finds_it_half_written() {
    let Some(program) = needs::client("prometheus-node-exporter/usr/bin/prometheus-node-exporter")
    else {
        return;
    };
    let tree = Tree::empty();
    let address = own_address();
    let root = fixture("hybrid");
    let file = format!("{}/gaugelet.prom", tree.root());
    let mut command = Command::new(program);
    command.args([
        "--web.listen-address",
        &address,
        "--collector.disable-defaults",
        "--collector.textfile",
    ]);
    let _exporter = Running(
        command
            .args(["--collector.textfile.directory", tree.root()])
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let scrape = || {
        Some(Scrape::parse(
            str::from_utf8(&request(&format!("http://{address}/metrics"), &[]).ok()?.body).unwrap(),
        ))
    };

    assert_eq!(once(&["--root", &root, "--textfile", &file]), "");
    assert_eq!(
        eventually("node_exporter listens", scrape).value("container_spec_cpu_quota"),
        25_000.0
    );

    let daemon = Daemon::start(&[
        "--root",
        &root,
        "--textfile",
        &file,
        "--push-interval",
        "5ms",
        "--push-label",
        "rack=r1",
        "--no-history",
    ]);
    let served = eventually("the daemon writes", || {
        scrape().filter(|all| all.get("gaugelet_build_info{rack=\"r1\"}").is_some())
    });
    assert_eq!(served.value("node_textfile_scrape_error"), 0.0);
    assert_eq!(served.value("container_spec_cpu_quota{rack=\"r1\"}"), 25_000.0);
    assert!(!served.text.contains("job=\"gaugelet\"") && served.select("up").is_empty());
    let mut versions = std::collections::HashSet::new();
    while versions.len() < 20 {
        let text = fs::read_to_string(&file).unwrap();
        assert!(
            text.ends_with('\n')
                && text.lines().last().unwrap().starts_with("gaugelet_push_queued_bytes")
        );
        versions.insert(text);
    }
    assert!(daemon.stop(Signal::TERM).0.success());
    assert_eq!(stdout_of(Command::new("ls").args(["-A", tree.root()])), "gaugelet.prom\n");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o644);
}
