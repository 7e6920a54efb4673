//! The daemon keeps serving when what it needs runs out, and whatever its clients do.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::support::binary::{Daemon, collecting};
use crate::support::cgroups::Cgroup;
use crate::support::tree::{Tree, fixture};
use crate::support::{in_namespaces, needs};

fn serve(arguments: &[&str]) -> Command {
    collecting(&["serve", "--listen", "127.0.0.1:0"], arguments)
}

#[test]
fn with_no_inotify_watch_or_instance_left_it_reports_and_names_the_limit() {
    if !needs::root() {
        return;
    }
    for limit in ["watches", "instances"] {
        // The limit of a user namespace of its own.
        let script = format!("echo 0 >/proc/sys/user/max_inotify_{limit}");
        let daemon = Daemon::spawn(in_namespaces(
            &["--map-root-user"],
            &script,
            &serve(&["--plugin", "containers"]),
        ));
        daemon.wait_for_log(&format!("fs.inotify.max_user_{limit} is too low"), 1);
        let cgroup = Cgroup::new();
        let series = format!("container_last_seen{{id=\"{}\"}}", cgroup.path);
        daemon.scrape_until("a new cgroup is found", |scrape| scrape.get(&series).is_some());
    }
}

#[test]
fn a_full_or_read_only_cache_costs_only_a_compilation() {
    if !needs::root() {
        return;
    }
    let tree = Tree::v2(&[("a/memory.current", "1\n")]);
    fs::create_dir(tree.path("cache")).unwrap();
    let cache = format!("{}/cache", tree.root());
    for (option, cause) in [("size=4k", "No space left on device"), ("ro", "Read-only file system")]
    {
        let command =
            serve(&["--root", tree.root(), "--cache-dir", &cache, "--plugin", "containers"]);
        let daemon = Daemon::spawn(in_namespaces(
            &["--mount"],
            &format!("mount -t tmpfs -o mode=700,{option} none {cache}"),
            &command,
        ));
        assert_eq!(daemon.scrape().value("container_memory_usage_bytes"), 1.0);
        daemon.wait_for_log(cause, 1);
    }
}

#[test]
fn a_crowd_of_idle_and_stalled_clients_locks_no_scraper_out() {
    let daemon =
        Daemon::spawn(in_namespaces(&[], "ulimit -n 128", &serve(&["--root", &fixture("v2")])));
    let starts: [&[u8]; 3] =
        [b"", b"GET /metrics HTTP/1.1\r\nX-Slow: ", &b"GET /metrics HTTP/1.1\r\n\r\n".repeat(200)];
    let mut crowd = Vec::new();
    for _ in 0..3 {
        for start in starts.iter().cycle().take(100) {
            let mut client = TcpStream::connect(&daemon.address).unwrap();
            _ = client.write_all(start);
            crowd.push(client);
        }
        assert_eq!(daemon.fresh_scrape().value("container_spec_cpu_quota"), 10_000.0);
    }
    assert!(!daemon.log().contains("open files"), "{}", daemon.log());
}

#[test]
fn an_oversized_request_is_refused_unread() {
    let daemon = Daemon::start(&["--root", &fixture("v2")]);
    let (before, piece) = (daemon.peak_memory(), vec![b'a'; 1 << 20]);
    for start in [
        "GET /",
        "GET /metrics HTTP/1.1\r\nX-Long: ",
        "POST /metrics HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n",
    ] {
        let mut client = TcpStream::connect(&daemon.address).unwrap();
        client.write_all(start.as_bytes()).unwrap();
        assert!((0..500).any(|_| client.write_all(&piece).is_err()), "{start}");
        let mut reply = Vec::new();
        _ = client.read_to_end(&mut reply);
        assert!(reply.is_empty() || reply.starts_with(b"HTTP/1.1 4"), "{start}");
    }
    assert_eq!(daemon.fresh_scrape().value("container_spec_cpu_quota"), 10_000.0);
    assert!(daemon.peak_memory() < before + 16);
}
