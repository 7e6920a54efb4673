//! Plugins' lines, sent to a file or a webhook.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;

use crate::support::binary::{Daemon, collecting};
use crate::support::guests::PROBE;
use crate::support::jobs::ran;
use crate::support::receiver_double::ReceiverDouble;
use crate::support::tree::Tree;
use crate::support::{eventually, in_namespaces, needs, stdout_of};

const SENT: &str = "gaugelet_push_sent_lines_total";

/// At each tick the probe emits a line for each attribute of each cgroup, such as `/job path=/job`.
fn serve(tree: &Tree, entry: &str) -> Command {
    let config = format!(
        "state_dir = 'state'\nhistory = false\ninterval = '50ms'\npush.flush_deadline = '100ms'\n[push.to.it]\n{entry}"
    );
    let config = tree.write("config.toml", config);
    let flags = ["--root", tree.root(), "--config", &config, "--plugin", &PROBE];
    collecting(&["serve", "--listen", "127.0.0.1:0", "--plugin", "crunchstat"], &flags)
}

fn machine() -> Tree {
    Tree::v2(&[("job/memory.current", "1\n")])
}

fn wait_for_line(tree: &Tree, file: &str, line: &str) {
    eventually(line, || {
        fs::read_to_string(tree.path(file)).ok()?.lines().any(|found| found == line).then_some(())
    });
}

#[test]
fn a_file_gets_whole_private_lines_of_the_chosen_plugin_through_a_rotation() {
    let tree = machine();
    tree.write("out", "cut short by a cra");
    let entries = "file = 'out'\nplugins = ['probe', 'crunchstta']\n[push.to.notices]\nfile = 'notices'\nplugins = ['probe']\nstreams = ['notice']";
    let daemon = Daemon::spawn(serve(&tree, entries));
    daemon.wait_for_log("no plugin `crunchstta` is loaded; did you mean `crunchstat`?", 1);
    wait_for_line(&tree, "out", "cut short by a cra");
    wait_for_line(&tree, "out", "/job path=/job");

    fs::rename(tree.path("out"), tree.path("out.1")).unwrap();
    tree.add_cgroup("a\rb\u{2028}", &[("memory.current", "1\n")]);
    wait_for_line(&tree, "out", "/a\\u000db\\u2028 path=/a\\u000db\\u2028");
    assert_eq!(fs::metadata(tree.path("out")).unwrap().permissions().mode() & 0o777, 0o600);

    assert!(daemon.stop(Signal::TERM).0.success());
    let all = ["out.1", "out"].map(|file| fs::read_to_string(tree.path(file)).unwrap()).concat();
    assert!(all.lines().skip(1).all(|line| line.starts_with('/')), "{all}");
    assert!(!tree.path("notices").exists());
}

#[test]
fn a_file_keeps_to_its_size() {
    let tree = machine();
    let daemon = Daemon::spawn(serve(&tree, "file = 'out'\nplugins = ['probe']\nfile_size = '2K'"));
    daemon.scrape_until("several files' worth is written", |scrape| scrape.value(SENT) > 400.0);
    daemon.stop(Signal::TERM);
    for file in ["out", "out.old"] {
        let text = fs::read_to_string(tree.path(file)).unwrap();
        assert!(text.len() <= 2048 && text.starts_with('/') && text.ends_with('\n'), "{text}");
    }
}

#[test]
fn a_full_disk_leaves_no_part_of_a_line_and_loses_none() {
    if !needs::root() {
        return;
    }
    let tree = machine();
    let command = serve(&tree, "file = 'disk/out'\nplugins = ['probe']");
    let disk = tree.path("disk").display().to_string();
    let mount = format!("mkdir {disk}; mount -t tmpfs -o size=4K none {disk}");
    let daemon = Daemon::spawn(in_namespaces(&["--mount"], &mount, &command));
    let read = || fs::read_to_string(format!("/proc/{}/root{disk}/out", daemon.pid())).unwrap();
    daemon.wait_for_log("No space left on device", 1);
    let sent = daemon.scrape().value(SENT);
    // A retry writes its part again for a moment.
    eventually("the file has just what was sent", || {
        Some(read()).filter(|text| text.ends_with('\n') && text.lines().count() as f64 == sent)
    });

    let mut inside = Command::new("nsenter");
    inside.arg(format!("--mount=/proc/{}/ns/mnt", daemon.pid()));
    stdout_of(inside.args(["mount", "-o", "remount,size=64M", &disk]));
    let scrape = daemon.scrape_until("it goes on", |scrape| scrape.value(SENT) > sent);
    assert!(scrape.select("gaugelet_push_dropped_lines_total").iter().all(|it| it.value == 0.0));
    assert_eq!(daemon.log().matches("No space left").count(), 1);
}

#[test]
fn a_fifo_that_nobody_reads_delays_no_plugin_and_its_losses_are_counted() {
    let tree = machine();
    (0..100).for_each(|number| tree.add_cgroup(&format!("{number:0100}"), &[("cpu.stat", "")]));
    let fifo = tree.fifo("fifo");
    let daemon = Daemon::spawn(serve(&tree, "file = 'fifo'\nplugins = ['probe']\nqueue = '256K'"));
    daemon.wait_for_log("fifo: nothing reads it", 1);

    // This reader takes one line, and then leaves the pipe to fill.
    let mut reader = BufReader::new(File::open(fifo).unwrap()).lines();
    assert!(reader.next().unwrap().unwrap().starts_with('/'));
    let lost = "gaugelet_push_dropped_lines_total{reason=\"queue_full\"}";
    let before = daemon.scrape().value(lost);
    let scrape = daemon.scrape_until("more is lost", |scrape| scrape.value(lost) > before + 5000.0);
    assert!(scrape.value("gaugelet_push_queued_bytes") <= 262_144.0);
    assert!(daemon.stop(Signal::TERM).0.success());
}

#[test]
fn a_webhook_gets_a_batch_again_under_one_key_even_after_a_kill() {
    let tree = machine();
    tree.write("token", "hunter2-token\n");
    let receiver = ReceiverDouble::new();
    let entry = format!(
        "webhook = '{}/hook'\nplugins = ['probe']\nbearer_token_file = 'token'\nbatch = 3",
        receiver.url
    );
    let daemon = Daemon::spawn(serve(&tree, &entry));
    let first = receiver.next().answer("503\r\nretry-after: 600", b"no hunter2-token here");
    daemon.wait_for_log("answers 503 Service Unavailable: no ... here", 1);
    daemon.scrape_until("it is stored", |scrape| scrape.value("gaugelet_push_queued_lines") > 0.0);
    daemon.stop(Signal::KILL);
    let host = stdout_of(Command::new("uname").arg("-n"));
    assert_eq!(
        ["content-type", "authorization", "gaugelet-host"].map(|name| &first.headers[name]),
        ["text/plain; charset=utf-8", "Bearer hunter2-token", host.trim()]
    );
    let text = str::from_utf8(&first.body).unwrap();
    assert!(first.target == "/hook" && text.lines().count() == 3 && text.ends_with('\n'), "{text}");

    let daemon = Daemon::spawn(serve(&tree, &entry));
    let [again, next] = ["200", "400"].map(|status| receiver.next().answer(status, b""));
    let key = "idempotency-key";
    assert!(again.body == first.body && again.headers[key] == first.headers[key]);
    assert_ne!(next.headers[key], first.headers[key]);
    let _unanswered = receiver.next();
    let scrape = daemon.scrape();
    assert_eq!(scrape.value(SENT), 3.0);
    let refused = str::from_utf8(&next.body).unwrap().lines().count() as f64;
    assert_eq!(scrape.value("gaugelet_push_dropped_lines_total{reason=\"rejected\"}"), refused);
}

#[test]
fn a_webhooks_lines_outlast_an_expired_token() {
    let tree = machine();
    tree.write("token", "expired");
    let receiver = ReceiverDouble::new();
    let entry = "plugins = ['probe']\nbearer_token_file = 'token'";
    let _daemon = Daemon::spawn(serve(&tree, &format!("webhook = '{}'\n{entry}", receiver.url)));
    let refused = receiver.next();
    tree.write("token", "renewed");
    let (refused, again) = (refused.answer("401", b""), receiver.next());
    assert_eq!(again.headers["idempotency-key"], refused.headers["idempotency-key"]);
    assert_eq!(again.headers["authorization"], "Bearer renewed");
}

#[test]
fn the_config_can_name_the_type_of_a_webhooks_body() {
    let receiver = ReceiverDouble::new();
    let entry = "plugins = ['probe']\nheaders.Content-Type = 'application/x-ndjson'";
    let tree = machine();
    let _daemon = Daemon::spawn(serve(&tree, &format!("webhook = '{}'\n{entry}", receiver.url)));
    assert_eq!(receiver.next().headers["content-type"], "application/x-ndjson");
}

#[test]
fn a_replay_sends_no_line() {
    let tree = Tree::empty();
    let config = tree.write("config.toml", "[push.to.it]\nfile = 'out'\nplugins = ['probe']");
    let daemon = Daemon::start(&["--replay", "demo", "--config", &config, "--plugin", &PROBE]);
    assert!(daemon.scrape().value("probe_calls_total{reason=\"request\"}") > 0.0);
    assert!(daemon.stop(Signal::TERM).0.success());
    assert!(!tree.path("out").exists());
}

#[test]
fn a_wrong_destination_of_lines_is_refused_at_start() {
    let tree = machine();
    for (entry, cause) in [
        ("file = 'out'", "push to it: say whose lines it gets"),
        ("file = 'out'\nplugins = ['a']\nstreams = []", "`streams` is empty"),
        ("file = 'gone/out'\nplugins = ['a']", "gone/: there is no such directory"),
        ("file = 'sys'\nplugins = ['a']", "sys: it is a directory"),
        ("file = 'out'\nplugins = ['a']\nusername = 'me'", "`file` takes only"),
        ("file = 'out'\nplugins = ['a']\n[push.to.b]\nfile = 'out'", "has the same `file`"),
        ("webhook = 'hooks.example'\nplugins = ['a']", "expected a URL"),
        ("webhook = 'http://127.1.0.0:1'\nplugins = ['a']\nfile_size = 1", "needs `file`"),
        ("otlp = 'http://127.1.0.0:1'\nplugins = ['a']", "they need `webhook` or `file`"),
    ] {
        ran(&mut serve(&tree, entry)).expect(1, cause);
    }
}
