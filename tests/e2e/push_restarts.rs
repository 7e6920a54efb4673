//! The push queue across restarts, and on a disk that fails.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::push_faults::dropped;
use crate::support::binary::{Daemon, collecting};
use crate::support::prometheus::Prometheus;
use crate::support::receiver_double::ReceiverDouble;
use crate::support::tree::Tree;
use crate::support::{eventually, in_namespaces, needs, own_address, repository, stdout_of};

const QUEUED: &str = "gaugelet_push_queued_samples";
const STORED: &str = "gaugelet_push_queue_stored";
const FILE: &str = "state/queue.sqlite";

/// A daemon whose samples have the label `life`, and whose state is in the tree.
fn serve(tree: &Tree, entry: &str, life: &str) -> Command {
    let config = format!(
        "state_dir = 'state'\nhistory = false\n[push]\ninterval = '100ms'\nflush_deadline = '100ms'\nlabels.life = '{life}'\n[push.to.it]\n{entry}"
    );
    let config = tree.write("config.toml", config);
    let flags = ["--root", tree.root(), "--config", &config, "--plugin", "containers"];
    collecting(&["serve", "--listen", "127.0.0.1:0"], &flags)
}

/// Waits until several more pushes are queued, and returns how many samples are.
fn queue_more(daemon: &Daemon) -> f64 {
    let mut queued = daemon.scrape().value(QUEUED);
    for _ in 0..3 {
        queued =
            daemon.scrape_until("more is queued", |now| now.value(QUEUED) > queued).value(QUEUED);
    }
    queued
}

/// Accepts requests up to the first of `life`, and returns how many samples came before it.
fn samples_before(receiver: &ReceiverDouble, life: &str) -> f64 {
    let requests = std::iter::repeat_with(|| receiver.next().answer("204", b"").samples());
    let earlier = requests.take_while(|samples| samples.iter().all(|it| it.labels["life"] != life));
    earlier.flatten().count() as f64
}

/// Runs SQL on the queue file with Python's own SQLite, and returns the one number that it gives.
fn query(tree: &Tree, sql: &str) -> f64 {
    let script = "import sqlite3, sys
with sqlite3.connect(sys.argv[1]) as file: print(file.execute(sys.argv[2]).fetchall()[0][0])";
    let mut python = Command::new("python3");
    stdout_of(python.args(["-c", script]).arg(tree.path(FILE)).arg(sql)).trim().parse().unwrap()
}

#[test]
fn prometheus_gets_what_was_queued_before_a_kill_and_a_stop_in_its_outage() {
    let Some(mut prometheus) = Prometheus::with_config("") else { return };
    let tree = Tree::v2(&[("job/memory.current", "1000\n"), ("brief/memory.current", "7\n")]);
    let entry = format!("remote_write = 'http://{}'", prometheus.address);
    let first = Daemon::spawn(serve(&tree, &entry, ""));
    prometheus.query("container_memory_usage_bytes{id='/job'} == 1000");
    prometheus.stop();
    first.wait_for_log("it is tried again", 1);
    first.stop(Signal::KILL);

    for (bytes, signal) in [("2000\n", Signal::KILL), ("3000\n", Signal::TERM)] {
        tree.cgroup_files(&[("job/memory.current", bytes)]);
        let daemon = Daemon::spawn(serve(&tree, &entry, ""));
        queue_more(&daemon);
        let (_, log) = daemon.stop(signal);
        assert_eq!(log.contains("are kept for the next start"), signal == Signal::TERM, "{log}");
    }
    tree.cgroup_files(&[("job/memory.current", "4000\n")]);
    tree.remove_cgroup("brief");
    let last = Daemon::spawn(serve(&tree, &entry, ""));
    prometheus.start();
    eventually("every value has arrived, in order", || {
        let mut values = prometheus.samples("container_memory_usage_bytes{id='/job'}");
        values.dedup();
        (values == [1000.0, 2000.0, 3000.0, 4000.0]).then_some(())
    });
    // The stop's stale markers waited in the queue too.
    assert!(prometheus.ask("container_memory_usage_bytes{id='/brief'}").is_empty());
    assert_eq!(dropped(&last.scrape(), "queue_full"), 0.0);
}

#[test]
fn stored_samples_go_only_to_their_own_receiver_and_the_file_has_no_credential() {
    let tree = Tree::v2(&[]);
    tree.write("token", "hunter2-token");
    let address = own_address();
    let entry = |protocol: &str, path: &str, tenant: &str| {
        format!(
            "{protocol} = 'http://{address}/{path}'\nbearer_token_file = 'token'\nheaders.X-Scope-OrgID = '{tenant}'"
        )
    };
    let original = entry("remote_write", "hunter2-path", "hunter2-tenant");
    let daemon = Daemon::spawn(serve(&tree, &original, "old"));
    let queued = queue_more(&daemon);
    daemon.stop(Signal::KILL);
    for file in fs::read_dir(tree.path("state")).unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains("hunter2"));
    }

    for changed in [
        entry("otlp", "hunter2-path", "hunter2-tenant"),
        entry("remote_write", "other", "hunter2-tenant"),
        entry("remote_write", "hunter2-path", "other"),
    ] {
        let daemon = Daemon::spawn(serve(&tree, &changed, "other"));
        daemon.wait_for_log("wait for a destination that was changed or removed", 1);
        assert!(!daemon.log().contains("still wait from before"), "{changed}");
    }

    let receiver = ReceiverDouble::at(&address);
    tree.write("token", "rotated-token");
    let _daemon = Daemon::spawn(serve(&tree, &original, "new"));
    let first = receiver.next().answer("204", b"").samples();
    assert_eq!(first[0].labels["life"], "old");
    assert!(first.len() as f64 + samples_before(&receiver, "new") >= queued);
}

#[test]
fn the_bound_holds_in_the_file_and_for_what_is_restored() {
    let tree = Tree::v2(&[]);
    let address = own_address();
    let entry = |size| format!("remote_write = 'http://{address}'\nqueue = '{size}'");
    let daemon = Daemon::spawn(serve(&tree, &entry("16K"), "old"));
    daemon.scrape_until("the queue has turned over", |scrape| {
        dropped(scrape, "queue_full") > 2.0 * scrape.value(QUEUED) && scrape.value(QUEUED) > 0.0
    });
    daemon.stop(Signal::KILL);
    let stored_bytes = query(&tree, "SELECT sum(length(body)) FROM batches");
    assert!((6144.0..=16384.0).contains(&stored_bytes), "{stored_bytes}");

    let daemon = Daemon::spawn(serve(&tree, &entry("6K"), "new"));
    daemon.wait_for_log("still wait from before", 1);
    daemon.scrape_until("the lower bound holds", |scrape| {
        dropped(scrape, "queue_full") > 0.0 && scrape.value("gaugelet_push_queued_bytes") <= 6144.0
    });
}

#[test]
fn a_damaged_file_is_set_aside_and_its_intact_batches_are_sent() {
    let tree = Tree::v2(&[]);
    let address = own_address();
    let entry = format!("remote_write = 'http://{address}'");
    tree.write(FILE, [0xa5; 8192]);
    let daemon = Daemon::spawn(serve(&tree, &entry, "old"));
    let queued = queue_more(&daemon);
    let (_, log) = daemon.stop(Signal::KILL);
    assert_eq!(log.matches("queue file").count(), 1, "{log}");

    // Only its checksum can show this change to the first batch.
    let lost = query(&tree, "UPDATE batches SET body = x'00' WHERE id = 1 RETURNING items");
    let receiver = ReceiverDouble::at(&address);
    let daemon = Daemon::spawn(serve(&tree, &entry, "new"));
    assert!(samples_before(&receiver, "new") >= queued - lost);
    daemon.wait_for_log("is damaged (a batch has a wrong checksum); it is kept as", 1);

    let files = fs::read_dir(tree.path("state")).unwrap().map(|file| file.unwrap().path());
    let is_aside = |path: &PathBuf| {
        let extension = path.extension().unwrap().to_str().unwrap();
        extension.strip_prefix("damaged-").is_some_and(|time| time.parse::<u64>().is_ok())
    };
    let aside: Vec<_> = files.filter(is_aside).map(|path| fs::read(path).unwrap()).collect();
    assert!(aside.len() == 2 && aside.contains(&vec![0xa5; 8192]));
}

#[test]
fn a_full_or_read_only_disk_is_said_once_and_what_waited_is_stored_when_it_mends() {
    if !needs::root() {
        return;
    }
    for (fault, mending) in [
        ("fallocate -l 4M state/filler", "rm state/filler"),
        ("mount -o remount,ro state", "mount -o remount,rw state"),
    ] {
        let tree = Tree::v2(&[]);
        let address = own_address();
        let command = serve(&tree, &format!("remote_write = 'http://{address}'"), "only");
        let enter = format!("cd {}", tree.root());
        let mount = format!("{enter}; mkdir state; mount -t tmpfs -o size=4M none state; {fault}");
        let daemon = Daemon::spawn(in_namespaces(&["--mount"], &mount, &command));
        daemon.scrape_until("the fault shows", |scrape| scrape.value(STORED) == 0.0);
        let in_memory = queue_more(&daemon);

        let mut inside = Command::new("nsenter");
        inside.arg(format!("--mount=/proc/{}/ns/mnt", daemon.pid()));
        stdout_of(inside.args(["sh", "-ec", &format!("{enter}; {mending}")]));
        daemon.scrape_until("all is stored", |scrape| {
            scrape.value(STORED) == 1.0 && scrape.value(QUEUED) >= in_memory
        });
        let log = daemon.log();
        let said: Vec<_> = log.lines().filter(|line| line.contains("queue file")).collect();
        let [fault, recovery] = said[..] else { panic!("{log}") };
        assert!(fault.ends_with("a restart loses what is queued"), "{fault}");
        assert!(recovery.ends_with("it is written again"), "{recovery}");
    }
}

#[test]
fn a_limit_on_the_size_of_files_does_not_kill_the_daemon() {
    let tree = Tree::v2(&[]);
    let entry = format!("remote_write = 'http://{}'", own_address());
    let daemon = Daemon::spawn(serve(&tree, &entry, "only"));
    let limit = Rlimit { current: Some(64 << 10), maximum: Some(64 << 10) };
    prlimit(Pid::from_raw(daemon.pid() as i32), Resource::Fsize, limit).unwrap();
    daemon.wait_for_log("a restart loses what is queued", 1);
    queue_more(&daemon);
}

#[test]
fn a_hung_disk_stops_neither_pushes_nor_scrapes_nor_the_exit() {
    let tree = Tree::v2(&[]);
    tree.fifo("state/queue.sqlite.lock");
    let receiver = ReceiverDouble::new();
    let daemon = Daemon::spawn(serve(&tree, &format!("remote_write = '{}'", receiver.url), "only"));
    for _ in 0..5 {
        receiver.next().answer("204", b"");
    }
    daemon.scrape_until("the hang shows", |scrape| scrape.value(STORED) == 0.0);
    let (status, log) = daemon.stop(Signal::TERM);
    assert!(status.success() && log.contains("and are lost"), "{log}");
    assert_eq!(log.matches("the disk has not answered").count(), 1, "{log}");
}

/// The sample was left by a daemon with this config, whose proxy and whose stdout took nothing.
#[test]
fn a_queue_file_of_format_1_is_still_delivered() {
    let frozen = repository().join("tests/frozen/queue-1");
    stdout_of(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(&frozen));
    let tree = Tree::v2(&[]);
    tree.write(FILE, fs::read(frozen.join("queue.sqlite")).unwrap());
    // No request gets past this proxy, so the samples' fixed address is never used.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = fs::read_to_string(frozen.join("config.toml")).unwrap();
    let config = config.replace("PROXY", &proxy.local_addr().unwrap().to_string());
    let flags = ["--root", tree.root(), "--config", &tree.write("config.toml", config)];
    let mut command = collecting(&["serve", "--listen", "127.0.0.1:0"], &flags);
    command.args(["--plugin", "containers"]).stdout(fs::File::create(tree.path("out")).unwrap());
    let daemon = Daemon::spawn(command);

    daemon.wait_for_log("push to central: 816 samples still wait", 1);
    let expected = fs::read_to_string(frozen.join("lines.txt")).unwrap();
    eventually("the lines are written", || {
        (fs::read_to_string(tree.path("out")).unwrap() == expected).then_some(())
    });
}
