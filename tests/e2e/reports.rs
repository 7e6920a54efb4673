//! Reports: what they say of real containers and of GPUs, and the ways to read them.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::binary::{Daemon, collecting, gaugelet};
use crate::support::docker::{Image, docker, engine_url, is_v1};
use crate::support::guests::PROBE;
use crate::support::history::let_timer_tick;
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, MIB, card, holder};
use crate::support::tree::Tree;
use crate::support::{assert_near, eventually, needs, repository, stdout_of};

const ROUTE: &str = "/api/v1/reports";

fn reports(daemon: &Daemon, query: &str) -> Vec<Value> {
    daemon.json(&format!("{ROUTE}?{query}"))["reports"].as_array().unwrap().clone()
}

#[track_caller]
fn wait_for(daemon: &Daemon, query: &str, count: usize) -> Vec<Value> {
    let found = eventually(query, || Some(reports(daemon, query)).filter(|all| all.len() >= count));
    assert_eq!(found.len(), count, "{found:?}");
    found
}

#[track_caller]
fn assert_has(report: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(report.get(key), Some(value), "{key} in {report}");
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The stdout and stderr of `gaugelet report`, which must succeed.
#[track_caller]
fn report_command(arguments: &[&str]) -> (String, String) {
    let output = gaugelet(&["report"]).args(arguments).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{stderr}");
    (stdout, stderr)
}

fn wait_until_saved(state: &Tree, text: &str) {
    eventually("the plugin has saved it", || {
        let saved = fs::read(state.path("report.state")).ok()?;
        String::from_utf8_lossy(&saved).contains(text).then_some(())
    });
}

#[test]
fn real_containers_are_reported_with_their_exits_limits_and_the_kernels_counts() {
    if !needs::docker() || !needs::programs(&["/usr/bin/sqlite3"]) {
        return;
    }
    let (image, state, engine) = (Image::new(), Tree::empty(), engine_url());
    let config = state.write("config.toml", "workloads.include = [{ kind = 'container' }]");
    let daemon = Daemon::start(&[
        "--docker",
        &engine,
        "--plugin",
        "report",
        "--state-dir",
        state.root(),
        "--config",
        &config,
        "--interval",
        "500ms",
    ]);
    let limits = ["--cpus=1.5", "--cpu-shares=512", "--memory=64m", "--memory-reservation=32m"];
    let labels = ["--label=team=shop", "--label=password=secret"];
    let work = "dd if=/dev/zero of=/dev/null bs=20M count=20; echo done >&2; exec sleep 600";
    let worker = image.run(&[&limits[..], &labels, &["--network=none"]].concat(), work);
    let failing = image.run(&["--network=none", "--restart=on-failure:1"], "sleep 0.3; exit 3");
    let greedy = image.run(
        &["--network=none", "--memory=16m", "--memory-swap=16m"],
        "sleep 0.3; exec dd if=/dev/zero of=/dev/null bs=64M count=1",
    );

    eventually("the work is done", || worker.log().contains("done").then_some(()));
    let cpu_seconds = worker.kernel(("cpuacct.usage", "cpu.stat"), ("", "usage_usec"))
        / if is_v1("cpuacct") { 1e9 } else { 1e6 };
    let peak = worker.kernel(("memory.max_usage_in_bytes", "memory.peak"), ("", ""));
    let sent_bytes = send_through_a_link(worker.pid());
    let_timer_tick(&daemon);
    docker(&["kill", &worker.id]);

    let report = &wait_for(&daemon, &format!("name={}", &worker.id[..12]), 1)[0];
    let expected = json!({
        "name": worker.name, "kind": "container", "container_id": worker.id, "image": image.0,
        "labels": {"team": "shop"}, "exit_status": 137, "signal": 9, "exit_reason": "signal", "oom_kills": 0,
        "cpu_limit_cpus": 1.5, "cpu_request_cpus": 0.5, "memory_limit_bytes": 64 * MIB,
        "memory_request_bytes": 32 * MIB, "memory_peak_bytes": peak as u64, "memory_peak_sampled": false,
        "network_sent_bytes": sent_bytes, "gpu_busy_seconds": null,
    });
    assert_has(report, expected);
    // Dying takes a little CPU time too.
    let dying = report["cpu_seconds"].as_f64().unwrap() - cpu_seconds;
    assert!((-1e-6..0.05).contains(&dying), "{dying}");
    assert_near(
        report["memory_limit_used_ratio"].as_f64().unwrap(),
        peak / (64 * MIB) as f64,
        0.001,
    );

    let runs = wait_for(&daemon, &format!("name={}", failing.name), 2);
    runs.iter().for_each(|run| assert_has(run, json!({"exit_status": 3, "exit_reason": "error"})));
    let killed = &wait_for(&daemon, &format!("name={}", greedy.name), 1)[0];
    assert_has(
        killed,
        json!({"exit_reason": "oom", "oom_kills": 1, "memory_limit_bytes": 16 * MIB}),
    );
    let (detail, _) = report_command(&[&greedy.name, "--state-dir", state.root()]);
    assert!(detail.contains("137, OOM-killed") && detail.contains("limit 16.0 MiB"), "{detail}");

    let manual = fs::read_to_string(repository().join("docs/reports.md")).unwrap();
    let (queries, _) = manual.split_once("```sql\n").unwrap().1.split_once("```").unwrap();
    let mut sqlite = Command::new("sqlite3");
    sqlite.arg("-readonly").arg(state.path("history.sqlite")).arg(format!("\n{queries}"));
    let rows = stdout_of(&mut sqlite);
    assert!(
        rows.contains("shop|") && rows.contains(&format!("|{}|16777216", greedy.name)),
        "{rows}"
    );
}

/// Sends packets over a link that has both its ends in a process's namespace. Returns the kernel's count of them.
fn send_through_a_link(pid: u32) -> u64 {
    let script = "echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6 || true
        ip link add near type veth peer name far
        ip address add 192.0.2.1/24 dev near
        ip neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev near
        ip link set near up; ip link set far up
        head -c 5000 /dev/zero >/dev/udp/192.0.2.2/9
        cat /proc/net/dev";
    let mut inside = Command::new("nsenter");
    let counts =
        stdout_of(inside.args(["--net", "--target", &pid.to_string(), "bash", "-ec", script]));
    let near = counts.lines().find(|line| line.trim_start().starts_with("near:")).unwrap();
    let sent = near.split_whitespace().nth(9).unwrap().parse().unwrap();
    assert!(sent > 5000, "{counts}");
    sent
}

#[test]
fn gpu_sums_outlast_a_restart_and_what_ended_meanwhile_is_not_final() {
    let machine = Machine::with_containers(vec![holder("train", &["0"]), holder("unseen", &[])]);
    let state = Tree::empty();
    let card_at = |joules: u64| {
        let processes = json!([{"pid": 100, "memory": 900 * MIB, "percent": 50}]);
        card(
            "GPU-a",
            0,
            json!({"utilization": [50, 0], "processes": processes, "energy": joules * 1000}),
        )
    };
    let driver = Driver::with_cards(&[card_at(1000)]);
    let arguments = ["--plugin", "gpu", "--plugin", "report", "--state-dir", state.root()];
    let run_until = |joules_on_card, joules_charged| {
        let daemon = driver.serve(&machine.arguments(&arguments));
        let charged = r#"container_gpu_energy_joules_total{name="train"}"#;
        daemon.scrape_until("it is charged", |scrape| scrape.get(charged) == Some(0.0));
        driver.set_cards(&[card_at(joules_on_card)]);
        daemon.scrape_until("the energy is read", |scrape| {
            scrape.get(charged) == Some(joules_charged)
        });
        daemon
    };
    run_until(1300, 300.0).stop(Signal::TERM);
    machine.tree.remove_cgroup(&format!("docker/{}", "1".repeat(64)));
    let daemon = run_until(1420, 120.0);
    machine.tree.remove_cgroup(&format!("docker/{}", "0".repeat(64)));

    let train = &wait_for(&daemon, "name=train", 1)[0];
    assert_has(
        train,
        json!({"gpu_energy_joules": 420.0, "gpu_memory_peak_bytes": 900 * MIB, "gpus_allocated": 1}),
    );
    assert!((0.0..=0.501).contains(&train["gpu_used_ratio"].as_f64().unwrap()), "{train}");
    let unseen = &wait_for(&daemon, "name=unseen", 1)[0];
    assert_has(
        unseen,
        json!({"final": false, "memory_limit_bytes": 1000, "gpu_held_seconds": null}),
    );
    assert!(unseen["last_seen"].as_str().unwrap() < unseen["ended"].as_str().unwrap());
}

#[test]
fn the_route_the_command_and_a_replay_give_the_same_reports() {
    let (tree, state) = (Tree::v2(&[]), Tree::empty());
    let units = ["a.scope", "b.service", "\u{1b}[2J\u{9b}.scope"];
    for unit in units {
        tree.add_cgroup(unit, &[("cpu.stat", "usage_usec 4040000\n")]);
    }
    let token = state.write("token", "0123456789abcdef0123456789abcdef\n");
    let flags = ["--root", tree.root(), "--state-dir", state.root(), "--interval", "200ms"];
    let daemon = Daemon::start(&flags);
    wait_until_saved(&state, "b.service");
    for (index, unit) in units.iter().enumerate() {
        tree.remove_cgroup(unit);
        wait_for(&daemon, "since=1h", index + 1);
    }
    let all = reports(&daemon, "order=oldest");
    assert_eq!(all.iter().map(|report| &report["name"]).collect::<Vec<_>>(), units);
    assert_has(&all[0], json!({"cpu_seconds": 4.04, "final": false, "exit_status": null}));

    let first = daemon.json(&format!("{ROUTE}?limit=2"));
    assert_eq!(first["reports"], json!([all[2], all[1]]));
    let rest = daemon.json(&format!("{ROUTE}?limit=2&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(rest, json!({"reports": [all[0]], "next": null}));
    assert!(reports(&daemon, "until=-1h").is_empty());
    for (query, fault) in [
        ("limit=0", "from 1 to 10000"),
        ("since=soon", "soon"),
        ("cursor=1", "`cursor`"),
        ("order=up", "`newest` or `oldest`"),
        ("nmae=a", "did you mean `name`?"),
        ("name=a&name=b", "twice"),
    ] {
        let reply = daemon.request(&format!("{ROUTE}?{query}"), &[]);
        let body = String::from_utf8(reply.body).unwrap();
        assert!(reply.status == 400 && body.contains(fault), "{query}: {body}");
    }
    daemon.stop(Signal::TERM);

    let alone = ["--state-dir", state.root()];
    let (table, notice) = report_command(&[&alone[..], &["--limit", "2"]].concat());
    assert!(table.contains("4.04s") && table.contains("  b.service *\n"), "{table}");
    assert!(table.contains(r"\u{1b}[2J\u{9b}.scope") && !table.contains("a.scope"), "{table}");
    assert!(notice.contains("the newest 2"), "{notice}");
    let (nothing, notice) = report_command(&[&alone[..], &["c.scope", "--since", "1d"]].concat());
    assert!(
        nothing.is_empty() && notice.contains("no report for `c.scope` from that time"),
        "{notice}"
    );
    let (lines, _) = report_command(&[&alone[..], &["--format=json"]].concat());
    assert_eq!(json_lines(&lines), all);
    assert!(!lines.lines().any(|line| line.contains(char::is_control)), "{lines:?}");
    let mut anew = collecting(&["once", "--replay", "history", "--plugin", "report"], &alone);
    assert_eq!(json_lines(&stdout_of(&mut anew)), all);

    let guarded = ["--plugin", "containers", "--bearer-token-file", &token];
    let daemon = Daemon::start(&[&flags[..], &guarded].concat());
    assert_eq!(daemon.request(ROUTE, &[]).status, 401);
    let remote = ["--daemon", &daemon.address, "--bearer-token-file", &token, "--since=1d"];
    let (lines, notice) = report_command(&[&remote[..], &["--format=json"]].concat());
    assert_eq!(json_lines(&lines), all);
    for said in [notice, daemon.log()] {
        assert!(said.contains("the plugin `report` is not loaded"), "{said}");
    }
}

#[test]
fn a_report_has_every_key_of_runs_summary_with_the_same_figures() {
    let tree = Tree::v2(&[]);
    let files = [
        ("cgroup.procs", "1\n"),
        ("cpu.stat", "usage_usec 0\nuser_usec 0\nsystem_usec 0\nnr_periods 0\nnr_throttled 0\n"),
        ("cpu.max", "50000 100000\n"),
        ("memory.current", "9000\n"),
        ("memory.max", "10000\n"),
        ("memory.stat", "anon 8000\nfile 1000\n"),
    ];
    tree.add_cgroup("job.scope", &files);
    let summary = tree.path("summary.json");
    let mut run =
        collecting(&["run", "--cgroup=/job.scope", "--count=1"], &["--root", tree.root()]);
    stdout_of(run.arg("--summary").arg(&summary));
    let mut summary = json_lines(&fs::read_to_string(summary).unwrap()).remove(0);

    let state = Tree::empty();
    let flags = ["--root", tree.root(), "--state-dir", state.root(), "--plugin", "report"];
    let daemon = Daemon::start(&[&flags[..], &["--interval=200ms"]].concat());
    tree.remove_cgroup("job.scope");
    let report = &wait_for(&daemon, "", 1)[0];
    for key in ["name", "started", "wall_seconds"] {
        summary[key] = report.get(key).expect(key).clone();
    }
    assert_eq!(summary["memory_peak_without_cache_bytes"], 8000);
    assert_has(report, summary);
}

#[test]
fn without_a_history_the_route_and_the_command_say_why() {
    let tree = Tree::v2(&[]);
    let live = ["--root", tree.root(), "--state-dir", tree.root(), "--no-history"];
    for (flags, cause) in [(&live[..], "history is off"), (&["--replay", "demo"], "a replay")] {
        let daemon = Daemon::start(&[flags, &["--plugin", "report"]].concat());
        assert_eq!(daemon.request(ROUTE, &[]).status, 404);
        let output = gaugelet(&["report", "--daemon", &daemon.address]).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }
    let output = gaugelet(&["report", "--state-dir", tree.root()]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains("no history"), "{said}");
}

#[test]
fn only_the_report_plugins_lines_are_taken_and_those_that_are_no_reports_are_counted() {
    for (name, is_refused) in [("probe", false), ("report", true)] {
        let tree = Tree::v2(&[]);
        let config = tree.write("config.toml", format!("plugins.{name}.file = '{}'", *PROBE));
        let flags = ["--root", tree.root(), "--state-dir", tree.root(), "--config", &config];
        let daemon = Daemon::start(&[&flags[..], &["--plugin", name]].concat());
        let refused = daemon.scrape().value("gaugelet_reports_refused_total");
        assert_eq!(refused > 0.0, is_refused, "{name}");
        assert!(reports(&daemon, "").is_empty());
        let (_, log) = daemon.stop(Signal::TERM);
        assert_eq!(log.matches("is no report").count(), usize::from(is_refused), "{log}");
    }
}
